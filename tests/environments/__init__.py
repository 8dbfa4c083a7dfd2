"""Pinned environments inside .venv, each with its own Python from conda-forge, built on first use."""

import asyncio
import fcntl
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
_FOLDER = CHECKOUT / ".venv/environments"


@dataclass(frozen=True)
class Environment:
    name: str  # requirements/NAME.txt pins its libraries.
    python: str
    programs: tuple[str, ...] = ()

    @property
    def bin(self) -> Path:
        """The programs of its libraries, and a `python` that imports them."""
        return self._built() / "venv/bin"

    @property
    def bare_bin(self) -> Path:
        """conda-forge's programs, and a `python` with only the standard library, as a node's is."""
        return self._built() / "base/bin"

    def _built(self) -> Path:
        folder, lock = _FOLDER / self.name, CHECKOUT / f"requirements/{self.name}.txt"
        stamp, recipe = folder / "recipe", f"{self} in {folder}\n{lock.read_text()}"
        _FOLDER.mkdir(exist_ok=True)
        with (_FOLDER / f"{self.name}.lock").open("w") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            if not (stamp.exists() and stamp.read_text() == recipe):
                print(f"Building the environment {self.name}, with Python {self.python}", file=sys.stderr)
                shutil.rmtree(folder, ignore_errors=True)
                asyncio.run(_install([f"python {self.python}.*", *self.programs], folder / "base"))
                _add_libraries(folder / "base/bin/python", folder / "venv", lock)
                stamp.write_text(recipe)
        return folder


async def _install(specs: list[str], prefix: Path) -> None:
    import rattler

    virtual = rattler.VirtualPackage.detect()
    gateway = rattler.Gateway(cache_dir=_FOLDER / "cache/index")
    records = await rattler.solve(["conda-forge"], specs, gateway=gateway, virtual_packages=virtual)
    await rattler.install(records, prefix, cache_dir=_FOLDER / "cache/packages", show_progress=False)


def _add_libraries(python: Path, venv: Path, lock: Path) -> None:
    uv = [str(CHECKOUT / ".venv/bin/uv"), "--quiet", "--no-config"]
    subprocess.run([*uv, "venv", f"--python={python}", str(venv)], check=True)
    subprocess.run([*uv, "pip", "sync", f"--python={venv}", str(lock)], check=True)
    (packages,) = venv.glob("lib/python*/site-packages")
    (packages / "gpunode.pth").write_text(f"{CHECKOUT / 'files/plugin'}\n")


OLDEST = Environment("oldest", "3.11")
NEWEST = Environment("newest", "3.15")
OLDEST_NODE = Environment("oldest-node", "3.9")
PUBLISH = Environment("publish", "3.11", ("actionlint 1.7.12.*", "shellcheck 0.11.0.*"))
BY_NAME = {it.name: it for it in (OLDEST, NEWEST, OLDEST_NODE, PUBLISH)}
