from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import pytest
from unit.tasks import make_task

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.driver import install
from ansible_collections.gpunode.k8s.plugins.module_utils.driver.context import DriverOutcome
from ansible_collections.gpunode.k8s.plugins.module_utils.gpu.pci import Bus, PciGpu
from ansible_collections.gpunode.k8s.plugins.module_utils.host.system import System
from ansible_collections.gpunode.k8s.plugins.plugin_utils.components import nvidia_driver
from ansible_collections.gpunode.k8s.plugins.plugin_utils.framework.batch import Batch
from ansible_collections.gpunode.k8s.plugins.plugin_utils.framework.host_state import Operation
from ansible_collections.gpunode.k8s.plugins.plugin_utils.framework.task import Task

SYSTEM = System("debian", "13", "x86_64", "6.12", True, "python3", "3.13")
BUS = Bus((PciGpu("0000:18:00.0", 0x2330, None),), nvswitches=4)
REBOOT = DriverOutcome(reboot="nouveau is in use.", reloads=True)
ALLOWED = {"gpunode_allow_reboot": True}


@pytest.fixture
def role(monkeypatch):
    """Makes a task whose node gives these outcomes in turn. `events` has what happened, in order."""
    role = SimpleNamespace(events=[])

    def make(*outcomes, variables=None, in_pod=False, check_mode=False):
        answers = iter(outcomes)

        def ensure(changes, request, supply, key, socket, unit):
            role.events.append("dry run" if changes.check_mode else "run")
            role.request, role.supply, role.unit = request, supply, unit
            return next(answers)

        facts = SimpleNamespace(system=SYSTEM, bus=BUS, runtime=None, plugin_in_pod=in_pod)
        return make_task(variables, facts=facts, check_mode=check_mode, stand_ins={install.ensure: ensure})

    @contextmanager
    def paused(task):
        role.events.append("pause")
        yield
        role.events.append("resume")

    def reboot(task, reason, then, advice, awaits_gpus):
        role.events.append("drainable?" if task.check_mode else "reboot")
        assert task.check_mode or then() is None

    monkeypatch.setattr(nvidia_driver.plugin_pod, "paused", paused)
    monkeypatch.setattr(nvidia_driver, "reboot", reboot)
    monkeypatch.setattr(Task, "say", lambda task, text: role.events.append(text))
    role.task = make
    return role


def try_out(task):
    trial = task.dry_run(Batch(task.channel))
    trial.batch.run({"nvidia_driver": lambda: nvidia_driver.apply(trial)})
    return trial


def test_the_unit_loads_what_the_node_needs(role):
    nvidia_driver.apply(role.task(DriverOutcome(), variables={"nvidia_driver_peermem": True}))
    assert "\nWants=nvidia-persistenced.service nvidia-fabricmanager.service\n" in role.unit
    assert "\nExecStart=modprobe --all nvidia nvidia-uvm nvidia-peermem\n" in role.unit


def test_the_plugins_pod_is_away_for_a_reload_and_its_reboot(role):
    nvidia_driver.apply(role.task(REBOOT, REBOOT, DriverOutcome(), variables=ALLOWED, in_pod=True))
    assert role.events == ["dry run", "pause", "run", "reboot", "run", "resume"]


def test_the_plugins_pod_stays_if_the_modules_do(role):
    nvidia_driver.apply(role.task(DriverOutcome(), DriverOutcome(), in_pod=True))
    assert role.events == ["dry run", "run"]


def test_a_reboot_that_is_not_allowed_stops_a_real_run_and_is_foreseen_by_a_dry_one(role):
    with pytest.raises(GpunodeError, match=r"nouveau is in use\. Set gpunode_allow_reboot"):
        nvidia_driver.apply(role.task(REBOOT))
    assert "Set gpunode_allow_reboot" in try_out(role.task(REBOOT)).stops[0]
    nvidia_driver.apply(role.task(REBOOT, check_mode=True))
    assert role.events[:3] == ["run", "dry run", "dry run"]
    assert [it.partition(".")[0] for it in role.events[3:]] == ["A real run would stop here"]


def test_problems_and_stops_come_together(role):
    with pytest.raises(GpunodeError) as caught:
        try_out(role.task(replace(REBOOT, problems=["No room."], stops=["Enrol the key."])))
    assert [it.partition(".")[0] for it in caught.value.problems] == [
        "No room",
        "Enrol the key",
        "nouveau is in use",
    ]


@pytest.mark.parametrize(("kind", "events"), [("site", ["dry run", "drainable?"]), ("upgrade", ["dry run"])])
def test_preflight_checks_that_a_node_which_has_to_reboot_can_be_drained(role, kind, events):
    task = role.task(REBOOT, variables=ALLOWED)
    task.state.operation = Operation(kind)
    try_out(task)
    assert role.events == events


@pytest.mark.parametrize(
    ("roles", "check", "shown"),
    [([], False, True), (["nvidia_driver"], True, True), (["nvidia_driver"], False, False)],
)
def test_preflight_shows_the_driver_unless_it_is_about_to_be_installed(role, roles, check, shown):
    variables = {"ansible_play_role_names": roles, "ansible_check_mode": check}
    try_out(role.task(DriverOutcome(description="595, open", packages=["a", "b"]), variables=variables))
    assert ("Driver: 595, open. Packages: a, b." in role.events) == shown


def test_staging_takes_the_gpus_for_idle_and_goes_through_the_proxy(role):
    nvidia_driver.stage(role.task(DriverOutcome(), variables={"gpunode_proxy": "http://proxy.test:3128"}))
    assert (role.request.drained, role.supply.proxy["https_proxy"]) == (True, "http://proxy.test:3128")
