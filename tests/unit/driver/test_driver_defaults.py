from dataclasses import replace

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.driver import defaults, modprobe
from ansible_collections.gpunode.k8s.plugins.module_utils.driver.defaults import Defaults, ModuleSettings
from ansible_collections.gpunode.k8s.plugins.module_utils.driver.modules import Module
from ansible_collections.gpunode.k8s.plugins.module_utils.driver.request import DriverRequest
from ansible_collections.gpunode.k8s.plugins.module_utils.driver.survey import DriverSurvey
from ansible_collections.gpunode.k8s.plugins.module_utils.gpu.pci import Bus, PciGpu
from ansible_collections.gpunode.k8s.plugins.module_utils.host.changes import Changes
from ansible_collections.gpunode.k8s.plugins.module_utils.host.system import System
from ansible_collections.gpunode.k8s.plugins.module_utils.mig.layout import MigRule, MigSpec

MODE, CHANNEL = "NVreg_CoherentGPUMemoryMode", "NVreg_CreateImexChannel0"
CDMM, NUMA = {MODE: "driver"}, {MODE: "numa"}
GH200, GB200, GB300, H100, B200, B300, GB10 = 0x2342, 0x2941, 0x31C2, 0x2330, 0x2901, 0x3182, 0x2E12
SYSTEM = System("ubuntu", "24.04", "aarch64", "6.8.0", True, "/usr/bin/python3", "3.12")
MIG_ON, MIG_OFF = MigRule(MigSpec(True)), MigRule(MigSpec(False))
MOVABLE = "online_movable"


def choose(request=None, *, gpu=GH200, version="580", running=None, onlining="offline", **settings):
    module = running and Module(running, "open")
    node = DriverSurvey(SYSTEM, Bus((PciGpu("0009:01:00.0", gpu, None),)), {"6.8.0": module}, loaded=module)
    return defaults.choose(
        node, request or DriverRequest(), version, ModuleSettings(onlining=onlining, **settings)
    )


@pytest.mark.parametrize("gpu", [GH200, 0x2348, GB200, GB300])
@pytest.mark.parametrize("version", ["580", "595.91.07", "610", None])
def test_a_grace_gpu_gets_cdmm_and_needs_no_onlining(gpu, version):
    assert choose(gpu=gpu, version=version) == Defaults(CDMM)


@pytest.mark.parametrize("gpu", [H100, B200, B300, GB10])
def test_other_gpus_get_nothing(gpu):
    assert choose(DriverRequest(mig_rules=(MIG_ON,)), gpu=gpu, version="570") == Defaults()


@pytest.mark.parametrize(
    ("asked", "version", "options", "cause"),
    [
        (DriverRequest(), "570", {}, "branch 570 has no other mode"),
        (DriverRequest(module_options={"nvidia": CDMM}), "570", {}, "branch 570 has no other mode"),
        (DriverRequest(mig_rules=(MIG_ON,)), "580", NUMA, "MIG needs"),
        (DriverRequest(mig_rules=(MIG_ON,)), "610", NUMA, "MIG needs"),
        (DriverRequest(module_options={"nvidia": NUMA}), "580", {}, "module options ask"),
    ],
)
def test_numa_mode_needs_memory_onlined_as_movable(asked, version, options, cause):
    assert choose(asked, version=version, onlining=MOVABLE) == Defaults(options)
    (problem,) = choose(asked, version=version, onlining="online").problems
    for part in (
        "0009:01:00.0",
        cause,
        "auto_online_blocks is online.",
        "memhp_default_state=online_movable",
    ):
        assert part in problem
    assert "no memory hotplug" in choose(asked, version=version, onlining=None).problems[0]


@pytest.mark.parametrize(
    ("rules", "options"),
    [
        ((MIG_OFF,), CDMM),
        ((MIG_ON, MIG_OFF), CDMM),
        ((MIG_ON, replace(MIG_OFF, gpus=("0",))), NUMA),
        ((MIG_OFF, replace(MIG_ON, gpus=("0",))), NUMA),
        ((replace(MIG_ON, models=((0x233010DE,),)),), CDMM),
        ((replace(MIG_ON, models=((0x233010DE,), (0x234210DE, 0x180910DE))),), NUMA),
    ],
)
def test_only_a_layout_that_may_partition_these_gpus_rules_cdmm_out(rules, options):
    assert choose(DriverRequest(mig_rules=rules), onlining=MOVABLE).options == options


@pytest.mark.parametrize(
    "theirs", [{**CDMM, CHANNEL: "0"}, {"NVreg_EnableUserNUMAManagement": "0", CHANNEL: "0"}]
)
def test_the_admins_option_wins_wherever_it_is_set(theirs):
    asked = DriverRequest(imex=True, mig_rules=(MIG_ON,))
    assert choose(replace(asked, module_options={"nvidia": theirs})) == Defaults()
    assert choose(asked, foreign=theirs) == Defaults()


def test_imex_gets_its_channel():
    assert choose(DriverRequest(imex=True), gpu=B200) == Defaults({CHANNEL: "1"})
    assert choose(DriverRequest(imex=True), gpu=GB200) == Defaults({CHANNEL: "1", **CDMM})


def test_a_loaded_driver_is_not_reloaded_for_the_defaults():
    asked, loaded = DriverRequest(imex=True), {MODE: "", CHANNEL: "0"}
    found = choose(asked, running="580.95.05", loaded=loaded)
    assert (found.options, found.reload, found.problems) == ({CHANNEL: "1", **CDMM}, None, ())
    assert [it.split()[5] for it in found.deferred] == [f"{CHANNEL}=1,", f"{MODE}=driver,"]
    assert not choose(asked, running="580.95.05", loaded=found.options).deferred
    assert not choose(version="610", running="610.57.04", loaded=loaded).deferred


@pytest.mark.parametrize("use", [{"mig_in_use": True}, {"gpudirect_storage": True}, {"written": NUMA}])
def test_a_node_that_relies_on_numa_mode_keeps_it(use):
    assert choose(running="580.95.05", onlining=MOVABLE, **use) == Defaults(NUMA)


def test_turning_mig_off_ends_numa_mode():
    found = choose(DriverRequest(mig_rules=(MIG_OFF,)), running="580.95.05", written=NUMA, mig_in_use=True)
    assert (found.options, found.reload) == (CDMM, None)


def test_a_new_mig_layout_reloads_a_driver_in_cdmm_unless_mig_works_there():
    asked = DriverRequest(mig_rules=(MIG_ON,))
    assert "for MIG" in choose(asked, running="580.95.05", loaded=CDMM, onlining=MOVABLE).reload
    assert choose(asked, version="610", running="610.57.04", mig_in_use=True) == Defaults(CDMM)


def test_a_preinstalled_driver_is_judged_by_the_mode_that_it_runs_in():
    asked = DriverRequest(preinstalled=True)
    found = choose(asked, version=None, running="580.95.05")
    assert "loaded in that mode" in found.problems[0]
    assert f"`options nvidia {MODE}=driver`" in found.deferred[0]
    assert choose(asked, version=None, running="580.95.05", loaded=CDMM) == Defaults(CDMM)
    assert "branch 550" in choose(asked, version=None, running="550.163.01").problems[0]


@pytest.mark.parametrize("renamed", [False, True])
def test_the_settings_are_read_from_the_node(tmp_path, renamed):
    ours = modprobe.options_text({"nvidia": {"a": "1"}}, renamed, {**CDMM, CHANNEL: "1"})
    for path, text in {
        "etc/modprobe.d/gpunode-nvidia.conf": ours,
        "proc/driver/nvidia/params": 'CreateImexChannel0: 0\nCoherentGPUMemoryMode: "driver"\nPath: ""\n',
        "proc/driver/nvidia/capabilities/gpu0/mig/gi1/access": "",
        "proc/cmdline": "ro movable_node\n",
        "sys/devices/system/memory/auto_online_blocks": "online\n",
        "sys/module/nvidia_fs/refcnt": "0\n",
    }.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    # modprobe prints a module's name with underscores.
    config = f'options nvidia_drm modeset=1\noptions nvidia {MODE}="numa"\n{ours.replace("-", "_")}'
    loaded = {CHANNEL: "0", **CDMM, "NVreg_Path": ""}
    assert defaults.read(config, tmp_path) == ModuleSettings(
        NUMA, {**CDMM, CHANNEL: "1"}, loaded, MOVABLE, True, True
    )
    assert defaults.read("", tmp_path / "bare") == ModuleSettings()


@pytest.mark.parametrize("own", [{}, {"nvidia": {"a": "1"}}])
def test_defaults_are_written_and_removed_without_counting_as_the_admins(tmp_path, monkeypatch, own):
    monkeypatch.setattr(modprobe, "OPTIONS", file := tmp_path / "options.conf")
    changes = Changes("nvidia_driver", False, tmp_path / "state.json")
    for chosen in ({}, CDMM, NUMA, {}):
        text = modprobe.options_text(own, False, chosen)
        modprobe.write(changes, text, blacklist=False)
        written = file.read_text() if file.exists() else ""
        assert [line for line in written.splitlines() if MODE in line] == [
            f"options nvidia {MODE}={mode}" for mode in chosen.values()
        ]
        assert modprobe.read_options(written) == own
        assert not modprobe.options_differ(modprobe.options_text(own, False, {CHANNEL: "1"}))
        assert modprobe.options_differ(modprobe.options_text({"nvidia": {"a": "2"}}, False, chosen))
