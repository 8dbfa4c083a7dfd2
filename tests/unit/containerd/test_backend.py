"""From variables and options to a plan, and from the daemon's answer to a restart."""

from dataclasses import replace

import pytest

from ansible_collections.gpunode.k8s.plugins.action.containerd_config import ActionModule
from ansible_collections.gpunode.k8s.plugins.module_utils.containerd.node import Order, survey
from ansible_collections.gpunode.k8s.plugins.module_utils.core.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.runtimes.live import Live
from ansible_collections.gpunode.k8s.plugins.plugin_utils import variables
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_options import wanted_from
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtimes import containerd
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtimes.contract import Wanted

HANDLER = {"BinaryName": "", "SystemdCgroup": False}
LIVE = Live(True, ["/var/run/cdi"], "nvidia", {"runc": HANDLER, "nvidia": HANDLER}, ["/run/nri/nri.sock"])
EVERYTHING = Wanted(cdi=True, nri=True, handler=True, handler_binary=None, default=True)


class Node:
    """Stands in for the action: real files, and a daemon that says `live`."""

    def __init__(self, etc, live):
        self.live = live
        self.runtime = {"config": str(etc.root), "executable": "containerd", "unit": "containerd"}

    def on_node_unlogged(self, module, path, imports=(), order=None, **_):
        if order is None:
            return {**survey(path, imports, None, None), "version": "1.7.24", "live": vars(self.live)}
        for change in Order.unpack(order).changes:
            change.make()
        return {"restarted": Order.unpack(order).restart}

    def ensure(self, wanted):
        return containerd.ensure(self, self.runtime, wanted)

    def observe(self):
        return containerd.observe(self, self.runtime)


@pytest.mark.parametrize(
    "stale",
    [
        {"cdi": False},
        {"spec_dirs": ["/etc/cdi"]},
        {"sockets": []},
        {"default_runtime": "runc"},
        {"handlers": {"runc": HANDLER}},
        {"handlers": {"nvidia": {**HANDLER, "SystemdCgroup": True}}},
    ],
)
def test_a_daemon_that_runs_an_older_config_is_restarted(etc, stale):
    assert Node(etc, LIVE).ensure(EVERYTHING).restarted
    assert not Node(etc, LIVE).ensure(EVERYTHING).changed
    outcome = Node(etc, replace(LIVE, **stale)).ensure(EVERYTHING)
    assert (outcome.changed, outcome.restarted, outcome.diff) == (True, True, [])


def test_the_legacy_mode_leaves_cdi_on(etc):
    node = Node(etc, LIVE)
    node.ensure(EVERYTHING)
    outcome = node.ensure(replace(EVERYTHING, cdi=False))
    assert (outcome.cdi, outcome.changed) == (True, False)


def test_only_what_both_the_config_and_the_daemon_have_is_observed(etc):
    def seen(live):
        outcome = Node(etc, live).observe()
        return outcome.cdi, outcome.nri, outcome.runtimes

    assert seen(LIVE) == (False, False, ["runc"])
    assert etc.contents() == {}
    Node(etc, LIVE).ensure(EVERYTHING)
    assert seen(LIVE) == (True, True, ["nvidia", "runc"])
    assert seen(Live(False, [], "runc", {"runc": HANDLER}, [])) == (False, False, ["runc"])


@pytest.mark.parametrize(
    ("given", "handler"),
    [
        ({}, True),
        ({"container_runtime_nvidia_handler": "false"}, False),
        ({"gpunode_nri_enabled": "true"}, None),
        ({"gpunode_nri_enabled": True, "container_runtime_nvidia_handler": True}, True),
        ({"gpunode_nri_enabled": True, "container_runtime_nvidia_default": True}, True),
    ],
)
def test_the_handler_is_added_unless_nri_takes_its_place(given, handler):
    assert Wanted.of(variables.check_values(given, variables.declared()), None).handler is handler


def from_options(**given):
    return wanted_from(
        {name: spec.get("default") for name, spec in ActionModule.argument_spec.items()} | given
    )


@pytest.mark.parametrize(("given", "cdi"), [(True, True), ("yes", True), ("false", False), ("keep", None)])
def test_the_forms_of_the_option_cdi(given, cdi):
    assert from_options(cdi=given).cdi is cdi


@pytest.mark.parametrize(
    "given", [{"cdi": "maybe"}, {"nvidia_binary": "runc"}, {"nvidia_default": True, "nvidia_runtime": False}]
)
def test_a_wrong_option_is_refused_by_name(given):
    with pytest.raises(GpunodeError, match=next(iter(given))):
        from_options(**given)
