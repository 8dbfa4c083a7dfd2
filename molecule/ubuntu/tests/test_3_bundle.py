"""The bundle for a target that names only its OS and kernel."""

import json

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.packages.repository import Mirror
from ansible_collections.gpunode.k8s.plugins.plugin_utils.artifacts.bundle import packages
from ansible_collections.gpunode.k8s.plugins.plugin_utils.artifacts.fetching import targets
from lab import bundles, vendor
from lab.layout import MIRROR, MIRROR_URL
from lab.plays import ansible
from lab.sim import mirror
from lab.sim.packages.ubuntu_drivers import NVIDIAS
from lab.sim.packages.ubuntu_kernels import HWE

ARCHIVE = {"url": f"{MIRROR_URL}/{mirror.UBUNTU_REPOSITORY}", "key": f"{MIRROR}/{mirror.UBUNTU_KEY}"}
TARGET = {"os": "ubuntu-22.04", "kernel": HWE.release, "repositories": [ARCHIVE]}


def test_the_default_bundle_resolves(tmp_path, monkeypatch):
    # Resolving points this process's apt at its own sources.
    monkeypatch.setenv("APT_CONFIG", "/dev/null")
    origin = Mirror.parse(MIRROR_URL, vendor.fingerprints())
    _, parts = packages.collect(targets.parse([TARGET], origin), tmp_path, [])
    versions = {part.name: part.version for part in parts.values() if part.name}
    assert {"gcc-12", "g++-12", f"linux-headers-{HWE.release}", "nvlsm"} < set(versions)
    assert {version for name, version in versions.items() if name.endswith("-580")} == {f"{NVIDIAS}-1ubuntu1"}


@pytest.mark.slow
def test_a_node_builds_its_driver_from_the_default_bundle(bare, driver, tmp_path):
    bundle = str(tmp_path / "site.tar")
    recipe = {
        "bundle_dest": bundle,
        # The node's Python is Debian's.
        "bundle_targets": [{**TARGET, "python": "3.13"}],
        "bundle_plugin_image": False,
        "gpunode_mirror_url": MIRROR_URL,
        "gpunode_mirror_fingerprints": vendor.fingerprints(),
    }
    built = ansible("ansible-playbook", "playbooks/bundle.yml", "-e", json.dumps(recipe))
    assert built.code == 0, built.output
    node = bare()
    node.run("rm /etc/apt/sources.list")
    use = {"gpunode_bundle": bundle, "gpunode_bundle_sha256": bundles.printed_sha256(built.output)}
    driver(**use, gpunode_mirror_url=None, node_tools_cache_dir=str(tmp_path / "cache"))
    assert node.read("/sys/module/nvidia/version").strip() == NVIDIAS
