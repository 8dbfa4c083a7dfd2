"""The pieces of the gpunode program, made ready on the controller: its archive and its wheels."""

from __future__ import annotations

import fcntl
import hashlib
import io
import json
import re
import shutil
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

import yaml

from ...module_utils.base.digests import sha256
from ...module_utils.base.errors import GpunodeError
from ...module_utils.base.process import run

COLLECTION = Path(__file__).resolve().parents[3]
# Each is read from its own place: not every way to install a collection keeps the link to module_utils.
_SOURCES = {
    "gpunode": COLLECTION / "files/plugin/gpunode",
    "gpunode/module_utils": COLLECTION / "plugins/module_utils",
}
# Every supported OS has glibc 2.28 or later.
_PLATFORMS = ("manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, 29)))


@dataclass(frozen=True)
class Target:
    """The Python that will run the program."""

    executable: str
    version: str
    architecture: str


def release() -> str:
    """A clone has galaxy.yml, and an installed collection MANIFEST.json."""
    if (COLLECTION / "galaxy.yml").exists():
        return str(yaml.safe_load((COLLECTION / "galaxy.yml").read_text())["version"])
    return str(json.loads((COLLECTION / "MANIFEST.json").read_text())["collection_info"]["version"])


def lock_for(python: str) -> Path:
    """The pins for a Python version. No release of gRPC has wheels for both 3.9 and 3.15."""
    newer = tuple(map(int, python.split(".")[:2])) >= (3, 15)
    return COLLECTION / "files/plugin" / ("requirements-3.15.txt" if newer else "requirements.txt")


def archive() -> bytes:
    """The program's source as a zip. The same source always gives the same bytes."""
    files = {
        f"{package}/{path.relative_to(folder)}": path
        for package, folder in _SOURCES.items()
        for path in folder.rglob("*.py")
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as members:
        for name in sorted(files):
            members.writestr(zipfile.ZipInfo(name), files[name].read_bytes())
    return buffer.getvalue()


def release_id(program: bytes, target: Target) -> str:
    """A hash of all that decides a release's content. It needs no download."""
    description = f"{target.executable} {target.version} {target.architecture}".encode()
    pins = lock_for(target.version).read_bytes()
    return hashlib.sha256(b"\0".join([program, pins, description])).hexdigest()[:16]


def wheels(cache: Path, target: Target) -> list[Path]:
    """The pinned wheels for a target. Only what the cache lacks, or holds damaged, is downloaded."""
    pins = lock_for(target.version)
    folder = cache / f"wheels/{sha256(pins)[:16]}-{target.version}-{target.architecture}"
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        # The other nodes' workers wait here for the first one's download.
        with folder.with_name(f"{folder.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not _complete(folder, pins):
                shutil.rmtree(folder, ignore_errors=True)
                _download(folder, target)
            return sorted(folder.glob("*.whl"))
    except OSError as error:
        raise GpunodeError(
            f"Cannot keep wheels in {cache} on the controller: {error.strerror}. "
            "Set node_tools_cache_dir to a folder that you can write."
        ) from error


def bundled_wheels(folder: Path, python: str) -> list[Path]:
    if not _complete(folder, lock_for(python)):
        raise GpunodeError(
            "The bundle's wheels are not those that this release of gpunode.k8s pins. Use the collection in "
            "the bundle's own folder controller/, or build it again."
        )
    return sorted(folder.glob("*.whl"))


def pip_download(
    python: str, architecture: str, folder: Path, *arguments: str
) -> subprocess.CompletedProcess[str]:
    """Wheels for that Python on Linux, through the controller's pip and its settings."""
    argv = [sys.executable, "-m", "pip", "download", "--no-input", "--disable-pip-version-check"]
    argv += ["--only-binary=:all:", "--implementation=cp", f"--python-version={python}", f"--dest={folder}"]
    argv += [f"--platform={platform}_{architecture}" for platform in _PLATFORMS]
    return run([*argv, "--quiet", *arguments], check=False, timeout=1800)


def _complete(folder: Path, lock: Path) -> bool:
    text = lock.read_text()
    digests = {sha256(wheel) for wheel in folder.glob("*.whl")}
    pins = re.findall(r"^\S+==", text, re.M)
    return len(digests) == len(pins) and digests <= set(re.findall(r"--hash=sha256:(\w+)", text))


def _download(folder: Path, target: Target) -> None:
    lock = lock_for(target.version)
    pinned = ("--require-hashes", "--no-deps", f"--requirement={lock}")
    done = pip_download(target.version, target.architecture, folder, *pinned)
    if done.returncode != 0:
        raise GpunodeError(
            f"The controller could not download the wheels for Python {target.version} on "
            f"{target.architecture}. {sys.executable} needs pip, and pip needs an index or PIP_FIND_LINKS "
            f"with the versions in {lock}. It said:\n{done.stderr.strip()[-1500:]}"
        )
