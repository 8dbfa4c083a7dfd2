"""What NVIDIA and each distribution have available for an OS."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from ..host.system import UBUNTU, System
from ..packages.repository import Repository
from .generations import LONG_TERM_BRANCH, OLDEST_BRANCH
from .request import OPEN, PREFIX, DriverRequest


@dataclass(frozen=True)
class Vendor:
    key_file: str
    fingerprint: str
    first_branch: int = OLDEST_BRANCH
    default_branch: int = LONG_TERM_BRANCH


_APT_KEY = ("3bf863cc.pub", "EB693B3035CD5710E231E123A4B469963BF863CC")
_VENDOR = {
    "ubuntu2204": Vendor(*_APT_KEY),
    "ubuntu2404": Vendor(*_APT_KEY),
    "ubuntu2604": Vendor("60DF8A40.pub", "14BAFBC7562AD710CA04E69905FBB6DA60DF8A40", 595, 595),
    "debian12": Vendor(*_APT_KEY, first_branch=580),
    "debian13": Vendor("8793F200.pub", "02182E60104FCDC26EAE1B8597A5D4CB8793F200", 590, 595),
    "rhel9": Vendor("D42D0685.pub", "610C7B14E068A878070DA4E99CD0A493D42D0685"),
    "rhel10": Vendor("CDF6BA43.pub", "327FC5D76A76DC2099AEF71F7ABC4241CDF6BA43", first_branch=580),
}
DEBIAN_BRANCHES = {"12": 535, "13": 550}


def vendor(system: System) -> Vendor:
    """A release that is not listed is taken to be like the last one that is."""
    directory = _directory(system)
    listed = [name for name in _VENDOR if name.startswith(directory.rstrip("0123456789"))]
    return _VENDOR.get(directory) or _VENDOR[listed[-1]]


def vendor_serves(system: System, branch: int) -> bool:
    """NVIDIA publishes nothing for Ubuntu's interim releases, and no old branch for a new release."""
    interim = system.base == UBUNTU and not re.fullmatch(r"\d*[02468]\.04", system.major)
    return not interim and not LONG_TERM_BRANCH <= branch < vendor(system).first_branch


def untried(system: System) -> str | None:
    """The warning for a release whose repository and key are a guess."""
    if _directory(system) in _VENDOR:
        return None
    return (
        f"This collection does not know NVIDIA's repository for {system.distribution} {system.release}, and "
        f"tries {_directory(system)} with the key {vendor(system).key_file}. If NVIDIA has another key for "
        f"it, add the repository yourself and set {PREFIX}add_repository: false."
    )


def distribution_precompiles(system: System) -> bool:
    """Whether its own repositories have built modules."""
    if system.distribution == "rhel":
        return system.major != "9" and system.release != "10.0"
    return system.base == UBUNTU or system.distribution == "almalinux"


def distribution_signs(system: System, modules: str) -> bool:
    """Only Ubuntu for x86_64 has signatures for the proprietary modules."""
    every_kind = system.base == UBUNTU and system.architecture == "x86_64"
    return distribution_precompiles(system) and (modules == OPEN or every_kind)


def repository(system: System, request: DriverRequest) -> Repository:
    architecture = "sbsa" if system.architecture == "aarch64" else system.architecture
    path, offer, url = (
        f"compute/cuda/repos/{_directory(system)}/{architecture}",
        vendor(system),
        request.repository_url,
    )
    return Repository(
        name="nvidia-driver",
        vendor_host="https://developer.download.nvidia.com",
        path=path,
        key_path=f"{path}/{offer.key_file}",
        vendor_fingerprint=offer.fingerprint,
        vendor_keyring=Path("/usr/share/keyrings/cuda-archive-keyring.gpg"),
        mirror=request.mirror,
        own_url=url,
        own_key_url=request.repository_key_url or (url and f"{url}/{offer.key_file}"),
    )


def _directory(system: System) -> str:
    return f"{'rhel' if system.enterprise else system.base}{system.major.replace('.', '')}"
