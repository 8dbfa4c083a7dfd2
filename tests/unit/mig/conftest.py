"""A node whose root is a temporary directory, with the simulated NVML and a stand-in for systemctl."""

import json
import os
import sys
from dataclasses import asdict

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.gpu.nvml import read_inventory
from ansible_collections.gpunode.k8s.plugins.module_utils.host.changes import Changes
from ansible_collections.gpunode.k8s.plugins.module_utils.mig import change, install
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.distributions.detection import Stack
from ansible_collections.gpunode.k8s.plugins.plugin_utils.settings import mig_layout
from lab.sim import hardware, nvml, profile

SYSTEMCTL = r"""#!/bin/sh
cd "$GPUSIM_STATE/units" || exit
verb=$1
for word; do
    case $word in *.service) ;; *) continue ;; esac
    case $verb in
    is-active) [ -e "$word" ] && echo active || echo inactive ;;
    is-enabled) [ -e "$word" ] && echo enabled ;;
    stop) echo "$*" >>log; rm "$word"; [ ! -e on-stop ] || sh on-stop ;;
    start) echo "$*" >>log; [ ! -e broken ] && touch "$word" ;;
    esac
done
"""


class Node:
    def __init__(self, root, name):
        self.root, self._profile = root, profile.load(name)
        self.gpus = self._profile.gpus
        self.units = root / "units"
        self.boot()

    def boot(self):
        hardware.power_on(self._profile, self.root)
        hardware.load_driver(self.root)

    def request(self, layout=None, plugin=None, **more):
        given = {"layout": layout, "config": None, "config_file": None, "selected_config": None, **more}
        rules = mig_layout.rules(given, None, mig_layout.OPTIONS)
        return install.MigRequest(rules, more.get("stop_units", ()), plugin=plugin)

    def apply(self, layout=None, check=False, **more):
        """The result and the report, in one mapping."""
        changes = self.changes(check)
        result = install.apply_once(changes, self.request(layout, **more), self.root)
        return {**asdict(changes.report), **asdict(result), "reboot_required": bool(result.reboot_reason)}

    def changes(self, check=False):
        self.last_changes = Changes("mig", check, self.root / "state.json")
        return self.last_changes

    def make(self, layout):
        return install.DeclaredChange(self.changes(), self.request(layout), self.root).make()

    def profiles(self):
        """As the device plugin reads them. None for a GPU with MIG off."""
        gpus = read_inventory().gpus
        return [
            sorted(it.profile for it in gpu.mig_devices) if gpu.mig_mode == "enabled" else None
            for gpu in gpus
        ]

    def devices(self):
        return [(gpu.mig_mode, gpu.mig_devices) for gpu in read_inventory().gpus]

    def run_units(self, *units):
        for unit in units:
            (self.units / unit).touch()

    def unit_log(self):
        log = self.units / "log"
        return log.read_text().replace(" -- ", " ").splitlines() if log.exists() else []

    def checkpoint(self, uid, device):
        path = self.root / "var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"
        path.parent.mkdir(parents=True, exist_ok=True)
        entry = {"PodUID": uid, "ResourceName": "nvidia.com/gpu", "DeviceIDs": {"0": [device]}}
        path.write_text(json.dumps({"Data": {"PodDeviceEntries": [entry]}}))

    def script(self, path, text):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        file.chmod(0o755)


@pytest.fixture(scope="session")
def smi(nvml_library, tmp_path_factory):
    return nvml.build_smi(tmp_path_factory.mktemp("smi"), nvml_library)


@pytest.fixture
def machine(api, smi, nvml_library, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pynvml", api)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{smi.parent}:{os.environ['PATH']}")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(nvml_library.parent))
    monkeypatch.setattr(change, "_BOOKING_SECONDS", 0)
    monkeypatch.setattr(install, "detect", lambda choice: Stack())

    def machine(name):
        node = Node(tmp_path, name)
        for folder in ("run/systemd/system", "units"):
            (tmp_path / folder).mkdir(parents=True)
        node.script("bin/systemctl", SYSTEMCTL)
        node.script("bin/journalctl", "#!/bin/sh\necho It is broken.")
        return node

    return machine


@pytest.fixture
def a100(machine):
    return machine("a100")
