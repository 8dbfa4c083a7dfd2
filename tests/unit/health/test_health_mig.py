"""NVML during a MIG change."""

from gpunode.module_utils.mig import pause


def test_nvml_is_closed_before_the_change_goes_ahead_and_no_other_gpu_ever_turns_unhealthy(
    boot, watch, state_dir
):
    machine = boot("a100")
    watched, uuid = watch(machine), machine.gpus[1].uuid

    for _ in range(2):
        with pause.requested(state_dir, [uuid]) as closed:
            assert closed
            watched.until_unhealthy(uuid)
            assert watched.nvml_starts() == 0
        watched.until_unhealthy()

    assert (watched.ever_unhealthy(), watched.nvml_starts()) == ({uuid}, 1)
