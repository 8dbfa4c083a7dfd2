"""The specs that cdi_specs would write, as cdi_info reads them. `auto` is nvidia-ctk where that is usable."""

import json
import os
import platform
import re
import subprocess
from pathlib import Path

import pytest

from gpunode.module_utils.cdi.names import FILE_NAMES, PLUGIN_KIND


@pytest.mark.parametrize("generator", ["builtin", "auto"])
def test_each_name_gives_its_own_gpu_and_nothing_is_missing(module, specs, truth, generator):
    directory, nodes_to_come = specs(generator)

    info = module("cdi_info", spec_dirs=[str(directory)])

    assert (info["invalid"], info["conflicts"], info["gpus_checked"]) == ([], [], True)
    reasons = {reason for spec in info["stale"] for reason in spec["reasons"]}
    assert reasons <= {f"{node} does not exist" for node in nodes_to_come}
    given = {device["name"]: device["nodes"] for device in info["devices"]}
    for gpu in truth.gpus:
        for name in (gpu.index, gpu.uuid, *gpu.mig_profiles):
            nodes = given.get(f"{PLUGIN_KIND}={name}", [])
            assert [it for it in nodes if re.fullmatch(r"/dev/nvidia\d+", it)] == [f"/dev/nvidia{gpu.minor}"]
            cards = [Path("/sys/class/drm", Path(it).name) for it in nodes if it.startswith("/dev/dri/")]
            for card in cards:
                assert (card / "device").resolve().name.upper().zfill(
                    len(gpu.pci_bus_id)
                ) == gpu.pci_bus_id.upper()
    # The driver numbers MIG's config and monitor nodes 1 and 2.
    assert not re.findall(
        r'/dev/nvidia-caps/nvidia-cap[12]"', "".join(map(Path.read_text, directory.iterdir()))
    )


def test_a_container_gets_this_drivers_files_and_its_nvidia_smi_works(specs, truth, tmp_path):
    spec = json.loads((specs("builtin")[0] / FILE_NAMES[PLUGIN_KIND]).read_text())
    for mount in spec["containerEdits"]["mounts"]:
        link = tmp_path / mount["containerPath"].lstrip("/")
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(mount["hostPath"])
    libraries = tmp_path / f"usr/lib/{platform.machine()}-linux-gnu"

    for name in ("libcuda.so", "libnvidia-ml.so"):
        assert Path(libraries, f"{name}.1").resolve().name == f"{name}.{truth.driver_version}"
    listing = subprocess.check_output(
        [tmp_path / "usr/bin/nvidia-smi", "-L"], env={**os.environ, "LD_LIBRARY_PATH": libraries}, text=True
    )
    assert re.findall(r"UUID: (GPU-[^)]+)", listing) == [gpu.uuid for gpu in truth.gpus]
