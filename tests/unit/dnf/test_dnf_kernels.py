"""The packages of each kind of kernel, as the real dnf finds them."""

from types import SimpleNamespace

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.driver import fabric
from ansible_collections.gpunode.k8s.plugins.module_utils.host.system import System
from ansible_collections.gpunode.k8s.plugins.module_utils.lifecycle import uninstall as removal
from ansible_collections.gpunode.k8s.plugins.module_utils.packages.dnf import headers
from ansible_collections.gpunode.k8s.plugins.module_utils.packages.dnf.commands import DnfSession
from lab.sim.packages.rpm import Package, quietly

UEK = "6.12.0-100.28.2.2.el9uek"


@pytest.mark.parametrize(
    ("kernel", "package"),
    [
        ("5.14.0-570.el9.x86_64", "kernel-modules-5.14.0-570.el9.x86_64"),
        ("5.14.0-570.el9.aarch64+64k", "kernel-64k-modules-5.14.0-570.el9.aarch64"),
        (f"{UEK}.x86_64", f"kernel-uek-modules-{UEK}.x86_64"),
        (f"{UEK}.aarch64.64k", f"kernel-uek64k-modules-{UEK}.aarch64"),
    ],
)
def test_a_kernels_modules_go_by_its_variant(kernel, package):
    assert headers.subpackage(kernel, "modules") == package


def test_uek_gets_exactly_its_own_headers(tmp_path):
    for release in (UEK.partition("-")[2], "101.1.el9uek"):
        Package("kernel-uek-devel", "6.12.0", release=release).build(tmp_path)
    quietly("createrepo_c", tmp_path)
    options = [f"--installroot={tmp_path}/root", "--releasever=9", "--noplugins", "--forcearch=x86_64"]
    dnf = DnfSession("x86_64", [*options, f"--repofrompath=uek,{tmp_path}", "--repo=uek"])
    assert headers.for_kernel(dnf, f"{UEK}.x86_64") == f"kernel-uek-devel-{UEK}.x86_64"
    with pytest.raises(GpunodeError, match="no kernel-uek-devel for kernel"):
        headers.for_kernel(dnf, "5.15.0-300.el9uek.x86_64")


def test_oracle_linux_has_its_own_epel():
    oracle = System("ol", "9.6", "x86_64", f"{UEK}.x86_64", True, "/usr/bin/python3", "3.9")
    assert "`dnf install oracle-epel-release-el9`" in str(headers.no_dkms(oracle, has_epel=False))
    assert "ol9_codeready_builder" in str(headers.no_dkms(oracle, has_epel=True))


def test_kernel_modules_that_are_not_on_offer_are_named_with_their_purpose(changes):
    def add(changes, names):
        raise GpunodeError("No match for argument")

    with pytest.raises(GpunodeError, match=r"No match.*\n.*mlx5_ib and ib_umad.*add kernel-modules-1 to"):
        fabric.install(changes, SimpleNamespace(add=add), ["kernel-modules-1"])


@pytest.mark.parametrize("kernel", ["kernel", "kernel-64k", "kernel-uek"])
def test_uninstall_keeps_a_kernels_modules_and_removes_its_headers(changes, kernel, tmp_path, monkeypatch):
    monkeypatch.setattr(removal, "_DKMS", tmp_path / "dkms")
    ours, removed = [f"{kernel}-modules", f"{kernel}-devel"], []
    changes.own("packages", ours)
    manager = SimpleNamespace(
        installed=lambda: ours,
        blocked=lambda names: set(),
        release=lambda changes, names: None,
        remove=lambda changes, names: removed.extend(names),
    )
    removal.remove_packages(changes, manager, ())
    assert removed == [f"{kernel}-devel"]
