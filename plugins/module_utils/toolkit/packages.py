"""Installing the NVIDIA Container Toolkit."""

from __future__ import annotations

from pathlib import Path

from .. import versions
from ..apt import commands, family
from ..apt.repository import Mirror, Repository
from ..core.cdi.ctk import OLDEST
from ..core.errors import GpunodeError
from ..node.changes import Changes

_VARIABLE = "container_toolkit_version"
_PACKAGES = (
    "nvidia-container-toolkit-base",
    "nvidia-container-toolkit",
    "libnvidia-container-tools",
    "libnvidia-container1",
)
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def wanted_version(value: str | None) -> str | None:
    wanted = versions.requested(value, _VARIABLE)
    if wanted and versions.key(wanted) < versions.key(OLDEST) and not versions.within(OLDEST, wanted):
        raise GpunodeError(
            f"{_VARIABLE} is {wanted}, and releases before {OLDEST} have known container escapes. "
            'Choose a later one, in quotes: YAML reads 1.20 as 1.2, but "1.20" as it stands.'
        )
    return wanted


def ensure(changes: Changes, architecture: str, version: str | None, mirror: Mirror | None) -> str | None:
    """Return the toolkit's version, or None in check mode where it is yet to be chosen."""
    wanted = wanted_version(version)
    found = commands.installed().get(_PACKAGES[0])
    ours = _PACKAGES[0] in (*changes.record.packages, *changes.record.holds)
    if found and not ours and not wanted:
        if versions.key(versions.find(found.upstream) or "0") < versions.key(OLDEST):
            changes.warnings.append(
                f"The NVIDIA Container Toolkit {found.upstream} that was already here has known container "
                f"escapes. Set {_VARIABLE} to {OLDEST} or later to have it upgraded."
            )
        return found.upstream
    repository = Repository(
        name="container-toolkit",
        vendor_host="https://nvidia.github.io",
        path=f"libnvidia-container/stable/deb/{_ARCHITECTURES[architecture]}",
        key_path="libnvidia-container/gpgkey",
        vendor_fingerprint="C95B321B61E88C1809C4F759DDCAE044F796ECB0",
        vendor_keyring=Path("/usr/share/keyrings/nvidia-container-toolkit-keyring.gpg"),
        mirror=mirror,
    )
    patterns = ("nvidia-container-toolkit*", "libnvidia-container*")
    return family.ensure(changes, family.Family(repository, _PACKAGES, patterns, _VARIABLE, OLDEST), wanted)
