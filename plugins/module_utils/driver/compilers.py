"""Finds the compilers that DKMS needs: for each kernel, the one that the kernel was built with."""

from __future__ import annotations

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from ..base.errors import GpunodeError
from ..base.files import HEADER, read_text
from ..base.process import search_path
from ..host.changes import Changes
from ..packages.model import PackageManager
from . import catalog
from .catalog import Kind
from .survey import DriverSurvey

ROOT = Path("/")
_SETTING = "build_environment"
_SETTINGS, _SCRIPT = "etc/dkms/framework.conf.d/gpunode-compiler.conf", "etc/dkms/gpunode-compiler.sh"
# DKMS reads this before each build, also for the kernels that come later.
_ENABLE_TOOLSET = r"""
gpunode_gcc=$(sed -n 's/^CONFIG_GCC_VERSION=\(.*\)....$/\1/p' "/lib/modules/$kernelver/build/.config")
if [ -e "/opt/rh/gcc-toolset-$gpunode_gcc/enable" ]; then
    . "/opt/rh/gcc-toolset-$gpunode_gcc/enable"
fi
"""


def lacking(
    changes: Changes,
    manager: PackageManager,
    node: DriverSurvey,
    kind: Kind,
    kernels: Sequence[str],
    *,
    fresh: bool,
) -> list[str]:
    """The packages to add. Unless the lists are `fresh`, only those that are known to be needed."""
    enterprise, cxx = node.system.enterprise, catalog.cxx_compiler(node.system, kind)
    named = compiler_rpms if enterprise else compiler_debs
    own = {
        name: kernel
        for kernel in kernels
        for name in named(_config(kernel), cxx=cxx is not None)
        if name not in node.packages
    }
    if not fresh:
        return [] if enterprise else list(own)
    # The trial build comes before the package's dependencies.
    default = (
        [cxx] if cxx and cxx not in node.packages and not shutil.which("g++", path=search_path()) else []
    )
    offered = manager.offered([*own, *default], None)
    for name, kernel in own.items():
        if not (offered[name] or enterprise):
            changes.warn(
                f"Kernel {kernel} was built with {name}, which is not on offer. The default compiler is "
                "tried in its place."
            )
    return [name for name in (*own, *default) if offered[name]]


def enable_toolset(changes: Changes, kernels: Sequence[str]) -> None:
    """Have DKMS use the GCC Toolset for a kernel that was built with one, as Oracle's UEK is."""
    toolsets = {kernel: f"gcc-toolset-{gcc_major(_config(kernel))}" for kernel in kernels}
    kernel = next((it for it in kernels if (ROOT / "opt/rh" / toolsets[it] / "enable").exists()), None)
    if kernel is None or _set_by_admin():
        return
    if _SETTING not in (read_text(ROOT / "usr/sbin/dkms") or ""):
        raise GpunodeError(
            f"Kernel {kernel} was built with {toolsets[kernel]}, and this DKMS is too old to be told so. "
            f"Run `dnf upgrade dkms`, to a release that has the setting {_SETTING}."
        )
    changes.write(ROOT / _SCRIPT, HEADER + _ENABLE_TOOLSET)
    changes.write(ROOT / _SETTINGS, f"{HEADER}{_SETTING}={ROOT / _SCRIPT}\n")


def gcc_major(config: str) -> int | None:
    """None for a kernel that clang built, or that does not say."""
    found = re.search(r'(?m)^CONFIG_CC_VERSION_TEXT="?\S*gcc\S* \(.*?\) (\d+)\.', config)
    return int(found[1]) if found else None


def compiler_debs(config: str, *, cxx: bool) -> list[str]:
    """Such as gcc-12 and g++-12. None where the kernel names plain `gcc`, which comes with DKMS."""
    found = re.search(r'(?m)^CONFIG_CC_VERSION_TEXT="?\S*gcc-(\d+) ', config)
    names = ("gcc", "g++") if cxx else ("gcc",)
    return [f"{name}-{found[1]}" for name in names] if found else []


def compiler_rpms(config: str, *, cxx: bool) -> list[str]:
    """The GCC Toolset of that version. None is published for the system's own compiler."""
    major = gcc_major(config)
    names = ("gcc", "gcc-c++") if cxx else ("gcc",)
    return [f"gcc-toolset-{major}-{name}" for name in names] if major else []


def _config(kernel: str) -> str:
    """The copy in /boot is there before the headers are."""
    places = (f"boot/config-{kernel}", f"lib/modules/{kernel}/config", f"lib/modules/{kernel}/build/.config")
    return "\n".join(read_text(ROOT / place) or "" for place in places)


def _set_by_admin() -> bool:
    files = {ROOT / "etc/dkms/framework.conf", *(ROOT / _SETTINGS).parent.glob("*.conf")} - {ROOT / _SETTINGS}
    lines = (line for file in files for line in (read_text(file) or "").splitlines())
    return any(line.strip().startswith(f"{_SETTING}=") for line in lines)
