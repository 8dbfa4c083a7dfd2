"""The InfiniBand modules through which the fabric manager reaches the switches of a B200 or B300 board."""

from __future__ import annotations

from collections.abc import Sequence

from ..base.errors import GpunodeError
from ..base.process import run
from ..host.changes import Changes
from ..host.system import UBUNTU
from ..packages.apt import kernels as apt_kernels
from ..packages.dnf import headers as dnf_headers
from ..packages.model import PackageManager
from . import modules
from .survey import DriverSurvey

MODULES = ("mlx5_ib", "ib_umad")


def packages(changes: Changes, node: DriverSurvey, kernels: Sequence[str], *, fresh: bool) -> list[str]:
    """What has to be added for these kernels to have the modules. It refuses where nothing would help."""
    bare = kernels_without(node, kernels)
    if not bare:
        return []
    if node.system.enterprise:
        return [dnf_headers.subpackage(kernel, "modules") for kernel in bare]
    if node.system.base != UBUNTU:
        raise _refusal(node, bare[0], "Boot a kernel that has them, such as the distribution's standard one.")
    for kernel in bare:
        name = apt_kernels.extra_modules(kernel)
        if name in node.packages:
            raise _refusal(node, kernel, f"{name} does not have them: boot another kernel, or install DOCA.")
        if apt_kernels.unobtainable(name, kernel, fresh=fresh):
            fix = f"They are in {name}, which is not on offer. Upgrade the kernel and reboot"
            raise _refusal(node, kernel, f"{fix}, or add that package to your mirror or bundle.")
    return [*map(apt_kernels.extra_modules, bare), *apt_kernels.extra_tracking(changes, bare, fresh=fresh)]


def install(changes: Changes, manager: PackageManager, names: Sequence[str]) -> None:
    """Add the `packages`, and say what they are for if that fails."""
    try:
        manager.add(changes, names)
    except GpunodeError as error:
        raise GpunodeError(
            f"{error}\nThe fabric manager needs {' and '.join(MODULES)} to reach this board's NVSwitches. "
            f"Upgrade the kernel and reboot, or add {names[0]} to your mirror or bundle."
        ) from error


def require(node: DriverSurvey, kernels: Sequence[str]) -> None:
    if bare := kernels_without(node, kernels):
        fix = "Install the package with that kernel's extra modules, or boot a kernel that has them."
        raise _refusal(node, bare[0], fix)


def kernels_without(node: DriverSurvey, kernels: Sequence[str]) -> list[str]:
    return [kernel for kernel in kernels if node.bus.switch_ports and _missing(node, kernel)]


def _missing(node: DriverSurvey, kernel: str) -> list[str]:
    names = modules.absent(MODULES) if kernel == node.system.kernel else MODULES
    return [name for name in names if run(["modinfo", "-k", kernel, name], check=False).returncode != 0]


def _refusal(node: DriverSurvey, kernel: str, fix: str) -> GpunodeError:
    return GpunodeError(
        f"Kernel {kernel} has no {' or '.join(_missing(node, kernel))}, and the fabric manager needs these "
        f"modules to reach this board's NVSwitches. {fix}"
    )
