"""Preflight's trials, and what the roles' own tasks then do. The roles here are stand-ins."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from unit import node_facts
from unit.tasks import make_task

from ansible_collections.gpunode.k8s.plugins.module_utils.base import files
from ansible_collections.gpunode.k8s.plugins.module_utils.base.components import BY_ROLE, NRI_UNIT
from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.gpu.pci import Bus, PciGpu
from ansible_collections.gpunode.k8s.plugins.module_utils.lifecycle.facts import gather
from ansible_collections.gpunode.k8s.plugins.module_utils.lifecycle.preflight import Obstacles, Survey, survey
from ansible_collections.gpunode.k8s.plugins.plugin_utils.components import cdi, node_labels
from ansible_collections.gpunode.k8s.plugins.plugin_utils.framework.host_state import Operation
from ansible_collections.gpunode.k8s.plugins.plugin_utils.lifecycle import preflight, roles

FACTS = replace(node_facts.FACTS, kubelet=replace(node_facts.FACTS.kubelet, joined=False))
SOUND = Survey([], Obstacles([], [], [], []), [], [], [], [])
SITE = ["preflight", *BY_ROLE, "verify"]


class Play:
    """`work` has what a role does besides asking the node once, and `runs` each time that it ran."""

    def __init__(self, monkeypatch):
        self.work, self.runs = {}, []
        self.modules = {role: SimpleNamespace(apply=self._role(role)) for role in BY_ROLE}
        monkeypatch.setattr(roles, "_MODULES", self.modules)

    def _role(self, role):
        def apply(task):
            self.runs.append((role, "trial" if task.is_trial else "real"))
            task.node.read(files.read_text, Path("/none"))
            return self.work.get(role, lambda task: role)(task)

        apply.__module__ = f"plugin_utils.components.{role}"
        return apply

    def preflight(self, listed=SITE, facts=FACTS, found=SOUND, operation=None, **variables):
        names = [it if "." in it else f"gpunode.k8s.{it}" for it in listed]
        stand_ins = {gather: lambda *_: facts, survey: lambda _: found}
        self.task = make_task({"ansible_play_role_names": names, **variables}, stand_ins=stand_ins)
        self.task.state.operation = operation or Operation()
        preflight.check(self.task)

    def problems(self, *arguments, **keywords):
        try:
            self.preflight(*arguments, **keywords)
        except GpunodeError as error:
            return error.problems
        return []

    def apply(self, **inputs):
        """Run every role's task, and return those that did any work."""
        for role in BY_ROLE:
            roles.apply(replace(self.task.dry_run(), check_mode=False, inputs=inputs), role)
        return self.ran("real")

    def ran(self, how):
        return [role for role, kind in self.runs if kind == how]


@pytest.fixture
def play(monkeypatch):
    return Play(monkeypatch)


def changing(subject="a unit", reloads=False):
    def work(task):
        task.report.note(subject, "", "new")
        task.report.reloads_systemd = reloads

    return work


def refusing(text):
    def work(task):
        raise GpunodeError(text)

    return work


def test_a_converged_node_is_asked_twice_in_all(play):
    play.preflight()
    assert play.apply() == []
    assert [len(it.calls) for it in play.task.runner.requests] == [1, len(BY_ROLE) + 1]
    assert play.task.outcome_of(play.modules["cdi"].apply) == "cdi"


def test_every_role_after_one_that_changed_the_node_looks_again(play):
    play.work["device_plugin"] = changing()
    play.preflight()
    assert play.apply() == ["device_plugin", "nri_plugin", "node_labels"]


def test_a_record_that_is_behind_is_brought_up_to_date(play):
    play.work["cdi"] = lambda task: setattr(task.report, "unrecorded", True)
    play.preflight()
    assert play.apply() == ["cdi"]


def test_a_trial_holds_only_for_its_own_variables(play):
    play.preflight()
    assert play.apply(cdi_generator="builtin") == list(BY_ROLE)


def test_no_trial_holds_where_a_task_of_the_users_may_follow_it(play):
    play.preflight([*SITE, "example.site.tuning"])
    assert play.apply() == list(BY_ROLE)
    assert not roles.pass_over_if_converged(play.task)


def test_the_roles_are_passed_over_only_if_none_has_anything_to_do(play):
    play.work["mig"] = lambda task: task.warn("Mind it.")
    play.preflight()
    assert roles.pass_over_if_converged(play.task)
    assert (play.task.report.warnings, play.task.state.outcomes["cdi"]) == (["Mind it."], "cdi")

    play.work["node_tools"] = changing()
    play.preflight(["cdi"])
    assert not roles.pass_over_if_converged(play.task)

    play.preflight(facts=replace(FACTS, bus=Bus(), provisioned=False))
    assert not roles.pass_over_if_converged(play.task)


@pytest.mark.parametrize(
    "tags",
    [
        {"ansible_run_tags": ["gpu"]},
        {"ansible_run_tags": ["tagged"]},
        {"ansible_run_tags": ["gpu", "cdi"]},
        {"ansible_skip_tags": ["mig"]},
    ],
)
def test_a_role_that_may_run_under_a_tag_of_the_users_is_not_passed_over(play, tags):
    play.work["mig"] = changing()
    play.preflight(**tags)
    assert not roles.pass_over_if_converged(play.task)
    assert "mig" in play.apply()


def test_a_trial_can_wait_for_an_earlier_one(play):
    play.work["node_labels"] = lambda task: task.outcome_of(play.modules["mig"].apply)
    play.work["mig"] = lambda task: task.node.read(files.read_text, Path("/none")) or "late"
    play.preflight()
    assert play.task.state.trials["node_labels"].outcome == "late"


def test_all_problems_come_together_but_for_those_that_follow_from_another(play):
    def following(task):
        task.outcome_of(play.modules["mig"].apply)
        raise GpunodeError("No layout.")

    play.work.update(nvidia_driver=refusing("No driver."), mig=refusing("No MIG."), node_labels=following)
    assert play.problems(found=replace(SOUND, operator=["Operator."])) == [
        "No driver.",
        "No MIG.",
        "Operator.",
    ]


def test_a_tentative_failure_is_left_to_the_roles_own_task(play):
    def work(task):
        with task.tentative():
            raise GpunodeError("Not yet.")

    play.work["cdi"] = work
    play.preflight()
    with pytest.raises(GpunodeError, match="Not yet"):
        play.apply()


def test_a_role_goes_as_far_as_it_can_before_a_stop(play):
    play.work["nvidia_driver"] = lambda task: task.stops.append("Enrol the key.")
    assert play.problems() == []
    assert "nvidia_driver" in play.apply()
    assert play.problems(["preflight"]) == ["Enrol the key."]


def test_a_bug_in_a_trial_is_not_hidden(play):
    play.work["mig"] = lambda task: 1 / 0
    with pytest.raises(ZeroDivisionError):
        play.preflight()


@pytest.mark.parametrize(
    ("listed", "tags", "tried"),
    [
        (SITE, ["preflight"], list(BY_ROLE)),
        (["preflight"], ["all"], list(BY_ROLE)),
        (SITE, ["preflight", "cdi"], ["node_tools", "cdi"]),
        (["nvidia_driver"], ["all"], ["nvidia_driver"]),
        (SITE, ["verify"], []),
    ],
)
def test_the_roles_that_follow_are_tried_and_all_of_them_by_preflight_alone(play, listed, tags, tried):
    play.preflight(listed, ansible_run_tags=tags)
    assert play.ran("trial") == tried
    assert bool(play.task.runner.requests[0].lock_for) == (tried not in ([], list(BY_ROLE)))


def test_a_host_without_gpus_only_cleans_up(play):
    play.modules["node_labels"].without_gpus = lambda task: play.runs.append(("node_labels", "cleaning"))
    play.preflight(facts=replace(FACTS, bus=Bus(), provisioned=False))
    play.apply()
    assert play.runs == [("node_labels", "cleaning")]


@pytest.mark.parametrize(
    ("joined", "skipped", "needed"),
    [(True, ["verify"], True), (True, ["node_labels", "verify"], False), (False, [], False)],
)
def test_a_kubeconfig_is_needed_only_for_a_joined_node_and_the_roles_that_use_it(
    play, joined, skipped, needed
):
    facts = replace(FACTS, kubelet=replace(FACTS.kubelet, joined=joined))
    problems = play.problems(["preflight"], facts, ansible_skip_tags=skipped, gpunode_kubeconfig="/none")
    assert ["/none does not exist" in it for it in problems] == [True] * needed


@pytest.mark.parametrize(
    ("role", "enabled", "refused"),
    [
        ("nri_plugin", True, True),
        ("device_plugin", True, True),
        ("nri_plugin", False, False),
        ("verify", True, False),
    ],
)
def test_annotated_pods_count_only_for_a_play_that_would_start_the_reserving(play, role, enabled, refused):
    found = replace(SOUND, annotated_pods=["named"])
    assert play.problems([role], found=found, gpunode_nri_enabled=enabled) == ["named"] * refused


@pytest.mark.parametrize(
    ("listed", "changes", "steps"),
    [
        (["device_plugin", "container_runtime"], {}, ["running"]),
        (["device_plugin"], {"device_plugin": "a stopped unit"}, ["running"]),
        (["device_plugin"], {"device_plugin": "/etc/gpunode/x"}, ["running", "units"]),
        (["node_labels"], {"node_tools": "/opt/gpunode/current"}, ["running", "program"]),
        (["container_runtime"], {"container_runtime": "/etc/containerd/config.toml"}, ["runtime"]),
        (["nvidia_driver", "verify"], {"node_tools": "/opt/gpunode/current"}, []),
        (["mig"], {"mig": "/etc/gpunode/mig.json"}, ["running", "units"]),
    ],
)
def test_a_file_system_counts_only_if_the_play_needs_it(play, listed, changes, steps):
    play.work.update({role: changing(subject) for role, subject in changes.items()})
    obstacles = Obstacles(["running"], ["program"], ["units"], ["runtime"])
    assert play.problems(listed, found=replace(SOUND, storage=obstacles)) == steps


def test_a_reload_of_systemd_is_refused_under_exposed_containers_unless_a_drain_removes_them(play):
    found = replace(SOUND, exposed=[preflight.reload_risk.Exposed("default/job/main", True)])
    assert play.problems(found=found) == []

    play.work.update(nvidia_driver=changing(reloads=True), nri_plugin=changing(f"/etc/{NRI_UNIT}", True))
    (problem,) = play.problems(found=found)
    assert problem.startswith(f"Changing the driver, {NRI_UNIT} reloads systemd")
    assert "default/job/main" in problem

    assert play.problems(found=found, operation=Operation("upgrade", will_drain=True)) == []
    assert preflight.needs_drain(play.task)


@pytest.mark.parametrize("role", [cdi, node_labels])
def test_no_trial_starts_nvml_while_that_would_load_the_driver(play, role):
    name = role.__name__.rpartition(".")[2]
    play.modules[name] = role
    play.preflight(["preflight"], replace(FACTS, bus=Bus((PciGpu("0000:01:00.0", 0x2330, None),))))
    assert not play.task.state.trials[name].complete
    assert {gather, survey, files.read_text} == set(play.task.runner.called)


def test_the_trials_of_preflight_alone_stand_in_for_no_role(play):
    play.preflight(ansible_run_tags=["preflight", "gpus"])
    assert not roles.pass_over_if_converged(play.task)
    assert play.apply() == list(BY_ROLE)
