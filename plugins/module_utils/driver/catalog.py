"""The names of the driver's packages, for each OS and source. Pure functions."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from ..gpu.pci import Bus
from ..host.system import DEBIAN, UBUNTU, System
from .request import DISTRIBUTION, DKMS, OPEN

PATTERNS = ("*nvidia*", "*cuda*", "libnv*")
"""They cover every package of the driver, and others, which the version tells apart."""

# The branches from which on NVIDIA leaves the branch out of these names, and splits the fabric's daemons.
_PLAIN_FABRIC, _PLAIN_UBUNTU, _DIRECT_FABRIC = 580, 590, 620

_MODULES = re.compile(
    r"nvidia-(tesla-(\d+-)?)?(open-)?kernel-(open-)?dkms|nvidia-dkms(-\d+)?(-server)?(-open)?"
    r"|kmod(-64k)?-nvidia(-open|-latest)?(-dkms|-\d.*)?|nvidia-open-kmod|linux-modules-nvidia-\d{3}-.*"
)
_MODULE_PARTS = re.compile(
    r".*(kernel-source|kernel-support|headless).*|linux-(objects|signatures)-nvidia-\d.*"
)
_USER_SPACE = re.compile(
    r"libnvidia-ml1?|libcuda1|nvidia-driver-cuda(-libs)?|(libnvidia-compute|nvidia-utils)(-\d+)?(-server)?"
    r"|nvidia-fabric-?manager(-\d+)?"
)


@dataclass(frozen=True)
class Kind:
    """What tells one driver from another of the same version."""

    source: str
    modules: str
    build: str


@dataclass(frozen=True)
class PackageNames:
    exact: tuple[str, ...] = ()
    """They have the driver's version."""
    loose: tuple[str, ...] = ()
    """They have versions of their own."""

    def __add__(self, other: PackageNames) -> PackageNames:
        return PackageNames(self.exact + other.exact, self.loose + other.loose)


def holds_modules(name: str) -> bool:
    """Whether a package brings the kernel modules, built or as a DKMS source."""
    return _MODULES.fullmatch(name) is not None


def follows_modules(name: str) -> bool:
    """Whether a package belongs to one kind of kernel modules, and comes as their dependency."""
    return holds_modules(name) or _MODULE_PARTS.fullmatch(name) is not None


def in_user_space(name: str) -> bool:
    """Whether a package is of no use beside kernel modules of another version."""
    return _USER_SPACE.fullmatch(name) is not None


def driver(system: System, kind: Kind, branch: int, kernels: Sequence[str]) -> PackageNames:
    """`kernels` are releases, and flavours such as `generic` that the node's upgrades follow."""
    is_open = kind.modules == OPEN
    suffix = "-open" if is_open else ""
    if system.enterprise and kind.source == DISTRIBUTION:
        signed = ("nvidia-open-kmod",) if system.distribution == "almalinux" else ()
        return PackageNames((*signed, "nvidia-driver-cuda"))
    if system.enterprise:
        return PackageNames((f"kmod-nvidia-{'open' if is_open else 'latest'}-dkms", "nvidia-driver-cuda"))
    if system.base == DEBIAN and kind.source == DISTRIBUTION:
        modules = "nvidia-open-kernel-dkms" if is_open else "nvidia-kernel-dkms"
        return PackageNames((modules, "firmware-nvidia-gsp", "libcuda1", "libnvidia-ml1", "nvidia-smi"))
    if system.base == DEBIAN:
        return PackageNames((f"nvidia-kernel{suffix}-dkms", "nvidia-driver-cuda"))
    if kind.source == DISTRIBUTION:
        server, tools = f"{branch}-server{suffix}", f"nvidia-utils-{branch}-server"
        if kind.build == DKMS:
            return PackageNames((f"nvidia-dkms-{server}", f"nvidia-headless-{server}", tools))
        built = tuple(f"linux-modules-nvidia-{server}-{kernel}" for kernel in kernels)
        return PackageNames((f"nvidia-headless-no-dkms-{server}", tools), built)
    if branch >= _PLAIN_UBUNTU:
        return PackageNames((f"nvidia-dkms{suffix}", "libnvidia-compute"))
    return PackageNames((f"nvidia-dkms-{branch}{suffix}", f"libnvidia-compute-{branch}"))


def named_by_version(system: System, kind: Kind, version: str, kernels: Sequence[str]) -> tuple[str, ...]:
    """The packages that `driver` cannot name before the version is chosen: Red Hat's modules."""
    if (system.distribution, kind.source) != ("rhel", DISTRIBUTION):
        return ()
    return tuple(
        f"kmod{'-64k' * kernel.endswith('+64k')}-nvidia-open-{version}-{in_names(kernel)}"
        for kernel in kernels
    )


def version_in(name: str) -> str | None:
    """The driver's, if the name is one of `named_by_version`."""
    found = re.match(r"kmod(?:-64k)?-nvidia-open-(\d[\d.]*)-", name)
    return found[1] if found else None


def in_names(kernel: str) -> str:
    """A kernel's release, as it ends the name of its precompiled modules."""
    return kernel.partition(".el")[0]


def cxx_compiler(system: System, kind: Kind) -> str | None:
    """NVIDIA's open modules are partly C++. The distributions ship that part compiled."""
    if kind.modules != OPEN or kind.source == DISTRIBUTION:
        return None
    return "gcc-c++" if system.enterprise else "g++"


def persistenced(system: System, source: str, branch: int) -> PackageNames:
    if system.base == UBUNTU and source == DISTRIBUTION:
        return PackageNames((f"nvidia-compute-utils-{branch}-server",))
    if system.base == UBUNTU and branch < _PLAIN_UBUNTU:
        return PackageNames()
    name = ("nvidia-persistenced",)
    # Debian builds it from a source of its own.
    return PackageNames(loose=name) if source == DISTRIBUTION else PackageNames(name)


def fallbacks(system: System, source: str, branch: int) -> dict[str, str]:
    """For each program, the package to add if the others have not brought it. NVIDIA has moved them."""
    if system.base != UBUNTU or source == DISTRIBUTION or branch >= _PLAIN_UBUNTU:
        return {}
    return {"nvidia-smi": f"nvidia-utils-{branch}", "nvidia-persistenced": f"nvidia-compute-utils-{branch}"}


def fallback_packages(
    fallbacks: Mapping[str, str], version: str, offered: Mapping[str, Collection[str]]
) -> dict[str, str]:
    """Of each fallback and the package named after its program, the first that is available at the version.

    Ubuntu has packages of the same names, which go only with its own build of the driver.
    """
    usable = {
        program: [name for name in (package, program) if version in offered[name]]
        for program, package in fallbacks.items()
    }
    return {program: names[0] for program, names in usable.items() if names}


def fabric_manager(system: System, source: str, branch: int) -> PackageNames:
    if system.enterprise and branch < _PLAIN_FABRIC:
        return PackageNames(("nvidia-fabric-manager",))
    return _fabric_daemon(system, source, branch, "nvidia-fabricmanager", "libnvidia-fmdrv")


def imex(system: System, source: str, branch: int) -> PackageNames:
    return _fabric_daemon(system, source, branch, "nvidia-imex", "libnvidia-imex")


def subnet_manager() -> PackageNames:
    """What the fabric manager starts on a board whose switches are reached through InfiniBand."""
    return PackageNames(loose=("nvlsm", "infiniband-diags"))


def switch_libraries(system: System, source: str, branch: int, bus: Bus) -> tuple[str, ...]:
    """DCGM and NVSM read the NVSwitches through these: NSCQ up to Hopper, and NVSDM from Blackwell on."""
    names = ["libnvidia-nscq"] if bus.nvswitches else []
    if bus.switch_ports and system.architecture == "x86_64":
        names.append("libnvsdm")
    return tuple(f"{name}-{branch}" if _named_by_branch(system, source, branch) else name for name in names)


def _named_by_branch(system: System, source: str, branch: int) -> bool:
    return branch < _PLAIN_FABRIC or (system.base, source) == (UBUNTU, DISTRIBUTION)


def _fabric_daemon(system: System, source: str, branch: int, daemon: str, library: str) -> PackageNames:
    if _named_by_branch(system, source, branch):
        return PackageNames((f"{daemon}-{branch}",))
    if branch < _DIRECT_FABRIC:
        return PackageNames((daemon,))
    return PackageNames((library if system.enterprise else f"{library}1",), (f"{daemon}-direct",))
