"""What the backends of k0s and MicroK8s have a node write."""

import tomllib
from dataclasses import replace
from fnmatch import fnmatch
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from unit.runtimes import FakeContainerd

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.containerd.node import (
    ContainerdReading,
    Snapshot,
)
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.discovery import Runtime
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.distributions import k0s, microk8s
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.distributions.k0s import (
    CONFIG,
    DROP_IN,
    DROP_IN_DIRECTORY,
)
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.distributions.microk8s import MANIFEST
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config.containerd.effective import (
    CRI_V2,
    CRI_V3,
    NRI,
)
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config.contract import DesiredConfig
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config.k0s import UPGRADE
from lab.layout import FILES

BINARY = "/usr/bin/nvidia-container-runtime"
USUAL = DesiredConfig(cdi=True, nri=False, nvidia_runtime=True, nvidia_binary=BINARY, nvidia_default=False)
SITE = f"{DROP_IN_DIRECTORY}/site.toml"
SYSTEMD = f'[plugins."{CRI_V2}".containerd.runtimes.runc.options]\nSystemdCgroup = true\n'
TEMPLATE = (FILES / "microk8s/containerd-template.toml").read_text()

pytestmark = pytest.mark.usefixtures("no_turns")


class Node(FakeContainerd):
    """With its files in memory."""

    def __init__(self, distribution, files, containerd="1.7.30", kubernetes="1.34.1"):
        config, name = "/var/snap/microk8s/current/args/containerd.toml", distribution.__name__.split(".")[-1]
        super().__init__(Runtime("containerd", containerd, "x", "x", config, distribution=name))
        self.files, self.restarts = files, []
        self.facts = SimpleNamespace(kubelet=SimpleNamespace(version=kubernetes))

    def run(self, work):
        with patch.object(k0s, "read_config", lambda path: self.files.get(str(path))):
            return super().run(work)

    def read(self, at):
        matches = {
            each: sorted(name for name in self.files if fnmatch(name, each)) if "*" in each else [each]
            for each in (at.path, *at.patterns)
        }
        texts = {name: self.files.get(name) for names in matches.values() for name in names}
        return ContainerdReading(at, Snapshot(at.path, texts, matches), self.runtime.version)

    def write(self, at, update):
        self.files.update({edit.path: edit.after for edit in update.edits})
        self.files = {name: text for name, text in self.files.items() if text is not None}
        if update.restart:
            self.restarts.append(at.watched or "unit")

    def ensure(self, **changes):
        return super().ensure(replace(USUAL, **changes))

    def plugins(self, path):
        return tomllib.loads(self.files[path])["plugins"]


def test_k0s_gets_one_drop_in_and_the_handler_follows_the_admins():
    node = Node(k0s, {SITE: SYSTEMD})
    outcome = node.ensure(nri=True)
    assert (outcome.cdi, outcome.nri, outcome.files, outcome.edited) == (True, True, [DROP_IN], [])
    assert UPGRADE in outcome.warnings
    nvidia = node.plugins(DROP_IN)[CRI_V2]["containerd"]["runtimes"]["nvidia"]
    assert nvidia["options"] == {"SystemdCgroup": True, "BinaryName": BINARY}
    assert node.files[SITE] == SYSTEMD

    again = node.ensure(nri=True)
    assert (again.changed, UPGRADE in again.warnings, node.restarts) == (False, False, [DROP_IN_DIRECTORY])
    assert node.observe().runtimes == ["nvidia", "runc"]


def test_k0s_1_35_is_warned_of_the_upgrade_in_every_run():
    node = Node(k0s, {}, kubernetes="1.35.2")
    node.ensure()
    assert UPGRADE in node.ensure().warnings


def test_k0s_keeps_cdi_in_legacy_mode_and_loses_an_empty_drop_in():
    node = Node(k0s, {})
    node.ensure()
    assert node.ensure(cdi=None, nvidia_runtime=False).cdi

    node = Node(k0s, {})
    node.ensure(cdi=None, nvidia_default=True)
    outcome = node.ensure(cdi=None, nvidia_runtime=False)
    assert (node.files, outcome.files, outcome.default_runtime) == ({}, [], "runc")


def test_k0s_is_not_touched_where_all_is_on():
    node = Node(k0s, {}, "2.3.4", "1.36.1")
    outcome = node.ensure(nri=True, nvidia_runtime=None)
    assert (outcome.changed, outcome.cdi, outcome.nri, node.files) == (False, True, True, {})


def test_k0s_edits_an_admins_file_where_ours_would_lose_or_replace_it():
    late = f"{DROP_IN_DIRECTORY}/zzz.toml"
    nri = f'[plugins."{NRI}"]\nsocket_path = "/run/my.sock"\n'
    node = Node(k0s, {SITE: nri, late: f'[plugins."{CRI_V2}"]\nenable_cdi = false\n'})
    outcome = node.ensure(nri=True)
    assert (outcome.cdi, outcome.nri_socket, outcome.edited) == (True, "/run/my.sock", [SITE, late])
    assert NRI not in node.plugins(DROP_IN)
    node.ensure()
    assert node.files[SITE] == nri


@pytest.mark.parametrize("had_handler", [True, False])
def test_the_drop_in_follows_k0s_to_1_36(had_handler):
    old = Node(k0s, {})
    old.ensure(nvidia_runtime=had_handler)
    new = Node(k0s, old.files, "2.3.4", "1.36.1")
    outcome = new.ensure(nvidia_runtime=None)
    assert outcome.changed
    assert UPGRADE not in outcome.warnings
    if had_handler:
        assert tomllib.loads(new.files[DROP_IN])["version"] == 3
        assert list(new.plugins(DROP_IN)) == [CRI_V3]
        assert CRI_V2 not in new.files[DROP_IN]
    else:
        assert new.files == {}
    assert not new.ensure(nvidia_runtime=None).changed


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_containerd_toml_without_the_mark_is_edited_in_place(newline):
    own = f"version = 2{newline}# Mine.{newline}"
    node = Node(k0s, {CONFIG: own})
    assert node.ensure().edited == [CONFIG]
    assert (list(node.files), node.restarts) == ([CONFIG], ["unit"])
    assert node.files[CONFIG].startswith(own)
    assert Node(k0s, {CONFIG: f"# k0s_managed=true{newline}{own}"}).ensure().files == [DROP_IN]


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (Node(k0s, {}, "1.6.27", "1.26.9"), "k0s 1.26.9. Upgrade it to 1.27.1"),
        (Node(k0s, {SITE: "version = 2\n[x\n"}), r"site.toml is not valid TOML.*line 2"),
        (Node(k0s, {SITE: SYSTEMD}, "2.3.4", "1.36.0"), "do not start with .*site.toml"),
        (Node(microk8s, {microk8s.TEMPLATE: TEMPLATE}, "1.6.28"), "has 1.6.28.* 1.30"),
        (Node(microk8s, {microk8s.TEMPLATE: "a = 1\nb = ${X}\n"}), r"template.toml is not valid.*line 2"),
        (Node(microk8s, {}), "template.toml is missing"),
        (Node(microk8s, {microk8s.TEMPLATE: TEMPLATE, str(MANIFEST): "confinement: strict\n"}), "--classic"),
    ],
)
def test_refusals_change_nothing(node, message):
    before = dict(node.files)
    with pytest.raises(GpunodeError, match=message):
        node.ensure()
    assert (node.files, node.restarts) == (before, [])


@pytest.mark.parametrize("containerd", ["1.6.28", "1.7.29", "2.1.6"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_microk8s_gets_its_template_back_to_the_byte(containerd, newline):
    original = TEMPLATE.replace("\n", newline)
    node = Node(microk8s, {microk8s.TEMPLATE: original}, containerd)
    outcome = node.ensure(cdi=None, nvidia_default=True)
    assert outcome.default_runtime == "nvidia"
    assert outcome.runtimes == ["builder", "nvidia", "nvidia-container-runtime", "runc"]
    assert not node.ensure(cdi=None, nvidia_default=True).changed
    assert node.ensure(cdi=None, nvidia_runtime=False).default_runtime == "runc"
    assert (node.files, node.restarts) == ({microk8s.TEMPLATE: original}, ["unit", "unit"])


def test_microk8s_keeps_every_line_and_placeholder():
    options = f'[plugins."{CRI_V2}".containerd.runtimes.runc.options]\nRoot = "${{SNAP_DATA}}/runc"\n'
    node = Node(microk8s, {microk8s.TEMPLATE: TEMPLATE + options})
    assert node.ensure(nri=True).edited == [microk8s.TEMPLATE]
    edited = iter(node.files[microk8s.TEMPLATE].splitlines())
    assert all(line in edited for line in (TEMPLATE + options).splitlines())
    cri = node.plugins(microk8s.TEMPLATE)[CRI_V2]
    assert cri["enable_cdi"]
    assert cri["containerd"]["runtimes"]["nvidia"]["options"]["Root"] == "${SNAP_DATA}/runc"
