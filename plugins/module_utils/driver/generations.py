"""Which branches and which kernel modules serve a GPU. PCI device IDs rise with the generation."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..gpu.pci import FIRST_BLACKWELL_ID, PciGpu
from .request import OPEN, PREFIX, PROPRIETARY, VERSION

LONG_TERM_BRANCH = 580
"""Also the last one for GPUs before Turing."""
OLDEST_BRANCH = 535
_OPEN_ONLY_BRANCH = 615

_MAXWELL, _TURING, _BLACKWELL, _BLACKWELL_REFRESH = 0x1340, 0x1E00, FIRST_BLACKWELL_ID, 0x2E00
# GH200, GB200 and GB300, which the driver's source calls self-hosted. GB10 has no memory of its own.
_COHERENT = (range(0x2340, 0x2380), range(0x2940, 0x2980), range(0x31A1, 0x31A2), range(0x31C0, 0x3200))
_SET_ASIDE = "To do without that GPU, remove it or bind it to pci-stub or vfio-pci."


def before_turing(gpus: Sequence[PciGpu]) -> bool:
    return any(gpu.device_id < _TURING for gpu in gpus)


def coherent(gpus: Sequence[PciGpu]) -> list[PciGpu]:
    """Those whose memory a Grace CPU can use as its own."""
    return [gpu for gpu in gpus if any(gpu.device_id in ids for ids in _COHERENT)]


def default_modules(gpus: Sequence[PciGpu]) -> str:
    return PROPRIETARY if before_turing(gpus) else OPEN


def problems(gpus: Sequence[PciGpu], branch: int | None, modules: str | None) -> Iterator[str]:
    """Why that driver cannot serve these GPUs. What is None is not known, and is not judged."""
    if ancient := [gpu for gpu in gpus if gpu.device_id < _MAXWELL]:
        yield f"{_name(ancient[0])} is older than Maxwell, and no maintained driver serves it. {_SET_ASIDE}"
    old = [gpu for gpu in gpus if _MAXWELL <= gpu.device_id < _TURING]
    new = [gpu for gpu in gpus if gpu.device_id >= _BLACKWELL or coherent([gpu])]
    if old and new:
        yield (
            f"{_name(old[0])} needs the proprietary kernel modules, and the one at {new[0].address} needs "
            f"the open ones. One node runs only one kind. {_SET_ASIDE}"
        )
        return
    if old and modules == OPEN:
        yield f"{_name(old[0])} is older than Turing. It needs {PREFIX}modules: proprietary."
    if new and modules == PROPRIETARY:
        yield f"{_name(new[0])} works only with the open kernel modules. It needs {PREFIX}modules: open."
    if branch is None:
        return
    if old and branch > LONG_TERM_BRANCH:
        yield (
            f"{_name(old[0])} is older than Turing, so {LONG_TERM_BRANCH} is its last driver branch, not "
            f'{branch}. Set {VERSION}: "{LONG_TERM_BRANCH}". {_SET_ASIDE}'
        )
    elif modules == PROPRIETARY and branch >= _OPEN_ONLY_BRANCH and not new:
        yield f"Branch {branch} has no proprietary kernel modules. Set {PREFIX}modules: open."
    newest = max(gpus, key=_first_branch, default=None)
    if newest and OLDEST_BRANCH <= branch < _first_branch(newest):
        yield (
            f"{_name(newest)} is too new for branch {branch}: it needs {_first_branch(newest)} or later. "
            f"Set {VERSION}, with NVIDIA's repository as the source if the distribution has none."
        )


def _first_branch(gpu: PciGpu) -> int:
    if gpu.device_id >= _BLACKWELL_REFRESH:  # GB10, B300 and GB300.
        return 580
    return 570 if gpu.device_id >= _BLACKWELL else OLDEST_BRANCH


def _name(gpu: PciGpu) -> str:
    return f"The GPU at {gpu.address} (device ID {gpu.device_id:04x})"
