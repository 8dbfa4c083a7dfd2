"""nvml_info through the real `ansible`, with its action plugin and module payload."""

from lab.sim import DRIVER_VERSION, faults, hardware, mig


def test_reports_and_queries_the_gpus_that_are_left(boot, ad_hoc):
    machine = boot("hgx")
    hardware.lose_gpu(machine.state, 1)
    (mig_uuid,) = mig.cut(machine.state, 2, [None, "7g.80gb"])
    faults.set_fabric(machine.state, 2, cluster="11111111-2222-3333-4444-555555555555", clique=4)
    query = "sort_by(gpus[?memory_mib > `40960` && starts_with(name, 'NVIDIA')], &minor)[].index"

    result, stderr = ad_hoc(machine, "nvml_info", {"query": query}, "--check")

    assert (result["failed"], result["changed"]) == (False, False)
    assert (result["driver_version"], result["cuda_version"].count(".")) == (DRIVER_VERSION, 1)
    assert result["result"] == [3, 2, 0, 6, 7, 5, 4]
    assert result["unreadable"] == [{"index": 1, "reason": "GPU is lost"}]
    assert "NVML cannot read GPU 1: GPU is lost" in stderr
    first = result["gpus"][0]
    del first["numa_node"]  # It comes from the sysfs of the machine that runs this test.
    assert first == {
        "index": 0,
        "uuid": machine.gpus[0].uuid,
        "name": "NVIDIA H100 80GB HBM3",
        "minor": 2,
        "pci_address": "0000:18:00.0",
        "memory": 85_520_809_984,
        "memory_mib": 81559,
        "compute_capability": "9.0",
        "mig_mode": "disabled",
        "mig_devices": [],
        "clique": None,
    }
    cut = result["gpus"][1]
    assert cut["clique"] == "11111111-2222-3333-4444-555555555555.4"
    (device,) = cut["mig_devices"]
    assert device.pop("memory_mib") // 1024 == 79
    assert device == {
        "index": "2:1",
        "uuid": mig_uuid,
        "profile": "7g.80gb",
        "gpu_instance": 0,
        "compute_instance": 0,
        "multiprocessors": 132,
    }


def test_unified_memory_is_null(boot, ad_hoc):
    result, _ = ad_hoc(boot("spark"), "nvml_info", {})

    (gpu,) = result["gpus"]
    assert (gpu["memory"], gpu["memory_mib"], gpu["mig_mode"]) == (None, None, None)
    assert "result" not in result


def test_a_bad_query_is_refused_before_the_node_is_read(boot, ad_hoc):
    machine = boot("rtx")
    hardware.unload_driver(machine.state)

    result, _ = ad_hoc(machine, "nvml_info", {"query": "gpus[?"})

    assert result["failed"]
    assert result["msg"].startswith("The query 'gpus[?' is not valid JMESPath")


def test_a_query_that_fails_on_the_data_is_one_error(boot, ad_hoc):
    result, _ = ad_hoc(boot("spark"), "nvml_info", {"query": "abs(gpus[0].memory)"})

    assert result["failed"]
    assert result["msg"].startswith("The query 'abs(gpus[0].memory)' cannot be evaluated")
