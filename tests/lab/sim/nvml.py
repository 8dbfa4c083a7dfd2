"""Builds the stand-in for libnvidia-ml, and the nvidia-smi that uses it."""

import re
import tempfile
from collections.abc import Iterable
from pathlib import Path

from . import DRIVER_VERSION
from .compiler import SOURCES, gcc, shared_library

_SOURCES = sorted(SOURCES.glob("nvml/*.c"))
# The first driver branch of each CUDA version, which NVML gives as 1000 * major + 10 * minor.
_CUDA_VERSIONS = {535: 12020, 550: 12040, 570: 12080, 580: 13000, 590: 13010, 595: 13020, 610: 13030}


def cuda_version(version: str = DRIVER_VERSION) -> int:
    branch = int(version.partition(".")[0])
    if branch < min(_CUDA_VERSIONS):
        raise ValueError(f"Driver {version} is not simulated: the oldest branch is {min(_CUDA_VERSIONS)}.")
    return max(cuda for first, cuda in _CUDA_VERSIONS.items() if first <= branch)


def symbols(name: str) -> set[str]:
    """The functions that a name stands for: without its _vN, every version."""
    found = {symbol for symbol in _functions() if name in (symbol, symbol.partition("_")[0])}
    if not found:
        raise ValueError(f"The simulator's NVML has no function {name}.")
    return found


def build(
    folder: Path, version: str = DRIVER_VERSION, without: Iterable[str] = (), flags: Iterable[str] = ()
) -> Path:
    """Write libnvidia-ml.so.<version> and its link libnvidia-ml.so.1, and return the former.

    It lacks the functions in `without`, as the library of an older driver does. `flags` go to gcc.
    """
    exported = _functions().difference(*map(symbols, without))
    with tempfile.NamedTemporaryFile("w") as script:
        print(
            "{ global:",
            *(f"{symbol};" for symbol in sorted(exported)),
            "local: *; };",
            file=script,
            flush=True,
        )
        return shared_library(
            folder / f"libnvidia-ml.so.{version}",
            "libnvidia-ml.so.1",
            f'-DDRIVER_VERSION="{version}"',
            f"-DCUDA_VERSION={cuda_version(version)}",
            f"-Wl,--version-script={script.name}",
            SOURCES / "state.c",
            *_SOURCES,
            *flags,
        )


def build_smi(folder: Path, library: Path) -> Path:
    return gcc(folder / "nvidia-smi", SOURCES / "smi.c", SOURCES / "state.c", library)


def _functions() -> set[str]:
    definition = re.compile(r"^(?:Status |const char \*)(nvml\w+)\(", re.MULTILINE)
    return {name for source in _SOURCES for name in definition.findall(source.read_text())}
