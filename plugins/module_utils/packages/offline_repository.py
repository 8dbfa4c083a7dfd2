"""A bundle's packages on a node: the index of them all, and a pool of those that it has been sent."""

from __future__ import annotations

import base64
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..base.digests import sha256
from ..base.errors import GpunodeError
from ..base.files import make_folder
from ..base.packing import unpack
from ..host import space
from .model import Order, upstream

POOL = "pool"
"""The folder, beside the index, in which it names the files."""
STOCK_OPTIONS = {"stock": {"type": "str"}, "arrived": {"type": "dict", "default": {}}}
_POOLS = Path("/var/cache/gpunode/packages")


@dataclass(frozen=True)
class Item:
    name: str
    version: str
    """As the package manager prints it."""
    file: str
    size: int
    sha256: str

    @property
    def upstream(self) -> str:
        return upstream(self.version)


@dataclass(frozen=True)
class Driver:
    version: str
    source: str
    modules: str
    build: str


@dataclass(frozen=True)
class Stock:
    items: Sequence[Item]
    drivers: Sequence[Driver]
    """Newest first."""
    kernels: Sequence[str]
    folder: Path
    """A repository that lasts as long as this run. The package manager keeps its lists here too."""
    pool: Path
    """It outlasts a run that fails, so that the next is not sent the same again."""
    check_mode: bool

    def matching(self, wanted: Callable[[Item], bool]) -> list[Item]:
        return list(filter(wanted, self.items))

    def undelivered(self, items: Iterable[Item]) -> list[str]:
        """The files that the controller has to send."""
        files = {item.file: item for item in items}
        lacking = [item for file, item in files.items() if not _is(self.pool / file, item)]
        # They pass through Ansible's folder, and apt copies them to its cache.
        space.require([(self.pool, 2 * sum(item.size for item in lacking))], 0)
        return sorted(item.file for item in lacking)

    def no_headers(self, kernels: Sequence[str]) -> GpunodeError:
        return GpunodeError(
            f"The bundle is for the kernel {', '.join(self.kernels)}, and this node needs a driver for "
            f"{', '.join(kernels)}. Add that to its target's kernels, and build it again."
        )

    def empty(self) -> None:
        if not self.check_mode:
            shutil.rmtree(self.pool, ignore_errors=True)


@contextmanager
def opened(
    packed: str | None, arrived: Mapping[str, str], role: str, check_mode: bool
) -> Iterator[Stock | None]:
    """`arrived` has the path on the node of each file that was just sent."""
    if not packed:
        yield None
        return
    fields, pool = unpack(packed), _POOLS / role
    items = [Item(**item) for item in fields["items"]]
    for item in (item for item in items if item.file in arrived):
        if not _is(Path(arrived[item.file]), item):
            raise GpunodeError(f"{item.file} was damaged on its way from the bundle. Run the play again.")
        make_folder(pool)
        # A copy, as a move would keep the SELinux label of a home folder.
        shutil.copyfile(arrived[item.file], pool / item.file)
        (pool / item.file).chmod(0o644)
        Path(arrived[item.file]).unlink()
    with tempfile.TemporaryDirectory(prefix="gpunode-bundle-") as scratch:
        folder = Path(scratch)
        for name, content in fields["index"].items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(base64.b64decode(content))
        (folder / POOL).symlink_to(pool)
        drivers = [Driver(**driver) for driver in fields["drivers"]]
        yield Stock(items, drivers, fields["kernels"], folder, pool, check_mode)


def require_harmless(order: Order, removed: Iterable[str], downgraded: Iterable[str] = ()) -> None:
    """With so few packages on offer, a solver makes room where it would otherwise upgrade."""
    harm = [f"remove {name}" for name in removed if name not in order.removable]
    harm += [f"downgrade {name}" for name in downgraded if not order.family.covers(name)]
    if harm:
        raise GpunodeError(f"Installing them would {', '.join(harm)}.")


def _is(path: Path, item: Item) -> bool:
    return path.is_file() and sha256(path) == item.sha256
