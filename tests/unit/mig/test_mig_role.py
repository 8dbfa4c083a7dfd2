"""The controller's part of the role mig. The node's part is a stand-in."""

import pytest
from unit.node_facts import FACTS
from unit.tasks import make_task

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.base.report import Report
from ansible_collections.gpunode.k8s.plugins.module_utils.driver import modules
from ansible_collections.gpunode.k8s.plugins.module_utils.mig import traces, unit
from ansible_collections.gpunode.k8s.plugins.module_utils.mig.install import MigResult
from ansible_collections.gpunode.k8s.plugins.plugin_utils.components import mig
from ansible_collections.gpunode.k8s.plugins.plugin_utils.framework.host_state import Trial

LAYOUT = {"mig_layout": "all-balanced"}


@pytest.mark.parametrize(
    ("found", "called"), [(False, [traces.found]), (True, [traces.found, unit.undeclare])]
)
def test_without_a_layout_only_a_node_with_traces_is_asked_more(found, called):
    task = make_task(stand_ins={traces.found: lambda: found, unit.undeclare: lambda changes: MigResult()})
    assert (mig.apply(task), task.runner.called) == (MigResult(), called)


def test_preflights_look_spares_the_node_a_second_one_until_the_role_has_run():
    task = make_task(stand_ins={traces.found: lambda: False})
    task.state.trials["mig"] = Trial(MigResult(), Report(), [], [], complete=True)
    task.state.outcomes["mig"] = mig.apply(task)
    assert task.runner.called == []
    mig.apply(task)
    assert task.runner.called == [traces.found]


def test_the_unit_stops_further_services_and_is_ordered_before_them():
    texts = []
    values = {**LAYOUT, "mig_stop_units": ["a.service", "nvidia-persistenced", "b"]}
    mig.apply(
        make_task(values, stand_ins={unit.ensure: lambda _, __, text: texts.append(text) or MigResult()})
    )
    (text,) = texts
    assert "dcgm.service\nBefore=a.service\nBefore=b.service\nBefore=containerd.service\n" in text
    assert "mig apply --stop-unit=a.service --stop-unit=nvidia-persistenced --stop-unit=b\nTimeout" in text


def test_a_layout_that_the_coming_plugin_cannot_offer_is_refused_before_the_node_is_asked():
    task = make_task({**LAYOUT, "ansible_play_role_names": ["mig", "device_plugin"]}, facts=FACTS)
    with pytest.raises(GpunodeError, match="turns MIG on, but"):
        mig.apply(task)
    assert task.runner.called == []


@pytest.mark.parametrize(("busy", "bare"), [(["In use."], None), ([], "No driver."), ([], None)])
def test_a_pending_mode_reboots_unless_that_would_do_harm(monkeypatch, busy, bare):
    results, left = [MigResult(reboot_reason="Pending.", reboot_objections=busy), MigResult()], []
    monkeypatch.setattr(mig, "reboot", lambda task, reason, then, advice: left.append(then()))
    stand_ins = {unit.ensure: lambda *_: results.pop(0), modules.boots_without_driver: lambda: bare}
    task = make_task(LAYOUT, stand_ins=stand_ins)
    if busy or bare:
        with pytest.raises(GpunodeError, match=f"^Pending. {bare or busy[0]}$"):
            mig.apply(task)
    else:
        mig.apply(task)
    assert left == ([] if busy or bare else [None])
