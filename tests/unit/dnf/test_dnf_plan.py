import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.packages.dnf import commands, transaction
from ansible_collections.gpunode.k8s.plugins.module_utils.packages.dnf.commands import DnfPlan
from ansible_collections.gpunode.k8s.plugins.module_utils.packages.dnf.rpm import Rpm

TABLE = """\
Updating Subscription Management repositories.
Last metadata expiration check: 0:00:04 ago on Fri Dec 25 17:59:30 2026.
Dependencies resolved.
================================================================================
 Package                 Arch    Version                Repository         Size
================================================================================
Installing:
 kmod-nvidia-latest-dkms x86_64  3:595.71.05-1.el9      cuda               70 M
     replacing  kmod-old.x86_64 3:1-1.el9
Upgrading:
 glibc                   x86_64  2.34-168.el9_6.14      baseos            1.9 M
Installing dependencies:
 a-package-with-a-name-that-is-too-long
                         noarch  1.0-1.el9              rhel-9-for-x86_64-appstream-rpms
                                                                           10 k
Removing dependent packages:
 kmod-nvidia-open-dkms   noarch  3:610.57.04-1.el9      @cuda               0\x20\x20
Downgrading:
 libnvidia-ml            x86_64  3:595.71.05-1.el9      cuda              600 k
Enabling module streams:
 nvidia-driver                   open-dkms

Transaction Summary
================================================================================
Install    2 Packages
Upgrade    1 Package
Remove     1 Package
Downgrade  1 Package

Total download size: 73 M
"""
KERNEL = Rpm("kernel-64k-core", "5.14.0-2.el9", "aarch64")
DKMS = Rpm("dkms", "3.2.2-1.el9", "noarch")


class Solver:
    """Gives these answers in turn."""

    def __init__(self, *answers):
        self.answers = list(answers)

    def plan(self, arguments):
        answer = self.answers.pop(0)
        if isinstance(answer, Exception):
            raise answer
        return answer


def test_the_table_is_read_with_wrapped_rows_and_replacements():
    found = commands.parse(TABLE)
    assert list(map(str, found.incoming)) == [
        "kmod-nvidia-latest-dkms-3:595.71.05-1.el9.x86_64",
        "glibc-2.34-168.el9_6.14.x86_64",
        "a-package-with-a-name-that-is-too-long-1.0-1.el9.noarch",
        "libnvidia-ml-3:595.71.05-1.el9.x86_64",
    ]
    assert found.removed == ("kmod-nvidia-open-dkms", "kmod-old")
    assert found.modules == ("nvidia-driver",)


@pytest.mark.parametrize("text", ["", TABLE.replace("Removing dependent", "Erasing dependent")])
def test_a_table_that_does_not_add_up_is_refused(text):
    with pytest.raises(GpunodeError, match="cannot be checked"):
        commands.parse(text)


def test_headers_are_no_kernel():
    names = ["kernel", "kernel-rt-core", "kernel-devel", "kernel-64k-devel-matched", "kernel-headers"]
    found = DnfPlan(tuple(Rpm(name, "1-1", "x86_64") for name in names))
    assert [build.name for build in found.kernels] == names[:2]


def test_a_kernel_is_kept_out_where_dnf_can_do_without():
    found = transaction.resolve(Solver(DnfPlan((DKMS, KERNEL)), DnfPlan((DKMS,))), ["dkms"], (), ())
    assert found.arguments == ("--exclude=kernel-64k-core", "dkms")


def test_a_kernel_that_dnf_needs_is_refused():
    with pytest.raises(GpunodeError, match=f"would also install {KERNEL}"):
        transaction.resolve(Solver(DnfPlan((DKMS, KERNEL)), GpunodeError("filtered")), ["dkms"], (), ())


def test_only_what_is_removable_may_go():
    swap = DnfPlan((DKMS,), ("rival", "cuda-drivers"))
    with pytest.raises(GpunodeError, match="`dnf remove --noautoremove cuda-drivers`"):
        transaction.resolve(Solver(swap), ["dkms"], (), {"rival"})
    assert "--allowerasing" in transaction.resolve(Solver(swap), ["dkms"], (), swap.removed).arguments
