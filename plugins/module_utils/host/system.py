"""The operating system, and what tells this machine from others."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ..base.files import read_text
from . import processes

UBUNTU, DEBIAN, EL = "ubuntu", "debian", "el"
_ENTERPRISE = ("rhel", "rocky", "almalinux", "ol", "centos")
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
"""The supported ones, each with its name in Debian and in images."""
CODENAMES = {
    UBUNTU: {
        "jammy": "22.04",
        "noble": "24.04",
        "questing": "25.10",
        "resolute": "26.04",
        "stonking": "26.10",
    },
    DEBIAN: {"bookworm": "12", "trixie": "13", "forky": "14", "duke": "15"},
}

_BASES = {"ubuntu": UBUNTU, "debian": DEBIAN, **dict.fromkeys(_ENTERPRISE, EL)}
_OLDEST = {UBUNTU: 22, DEBIAN: 12, EL: 9}
INSTALLABLE = (
    "Ubuntu 22.04 or later, Debian 12 or later, RHEL, Rocky, Alma, Oracle Linux or CentOS Stream 9 or later, "
    "and systems that derive from one of them"
)


@dataclass(frozen=True)
class System:
    distribution: str
    release: str
    architecture: str
    kernel: str
    systemd: bool
    python: str
    python_version: str
    derived_from: str = ""
    """Such as `ubuntu 24.04` or `el 9`, for a distribution that takes another's packages."""

    @property
    def base(self) -> str | None:
        """UBUNTU, DEBIAN or EL: whose packages it takes. None for any other Linux."""
        return self.derived_from.partition(" ")[0] or _BASES.get(self.distribution)

    @property
    def enterprise(self) -> bool:
        return self.base == EL

    @property
    def major(self) -> str:
        """The release of its base, as vendors name it."""
        return self.derived_from.partition(" ")[2] or _major_of(self.distribution, self.release)

    @property
    def package_os(self) -> str:
        """Its name in a bundle, such as rocky-9. A derived system goes by its base's."""
        return self.derived_from.replace(" ", "-") or f"{self.distribution}-{self.major}"

    @property
    def installable(self) -> bool:
        """Whether the driver can be installed here. No release is too new."""
        number = self.major.partition(".")[0]
        return self.base is not None and number.isdecimal() and int(number) >= _OLDEST[self.base]


@dataclass(frozen=True)
class Identity:
    hostname: str
    machine_id: str
    boot_id: str


def _major_of(distribution: str, release: str) -> str:
    """The release as vendors name it: 9 for Rocky 9.6, but 24.04 for Ubuntu. Debian testing has no number."""
    if distribution == "ubuntu":
        return release
    return CODENAMES.get(distribution, {}).get(release) or release.partition(".")[0]


def parse_os_release(text: str) -> tuple[str, str]:
    """The distribution and its release."""
    fields = _fields(text)
    return fields.get("ID", "unknown"), fields.get("VERSION_ID") or fields.get("VERSION_CODENAME", "")


def parse_derivation(text: str) -> str:
    """`System.derived_from`, from an os-release file."""
    fields = _fields(text)
    if fields.get("ID") in _BASES:
        return ""
    like, version = fields.get("ID_LIKE", "").split(), fields.get("VERSION_ID", "")
    if UBUNTU in like or "UBUNTU_CODENAME" in fields:
        numbered = version if re.fullmatch(r"\d\d\.(04|10)", version) else None
        base, release = UBUNTU, _by_codename(UBUNTU, fields) or numbered
    elif DEBIAN in like:
        base, release = DEBIAN, _by_codename(DEBIAN, fields)
    else:
        # Amazon Linux, Anolis and others say that they are like RHEL, and have platforms of their own.
        implied = f"platform:el{version.partition('.')[0]}" if "rhel" in like else ""
        platform = re.fullmatch(r"platform:el([89]|1\d)", fields.get("PLATFORM_ID", implied))
        base, release = EL, platform[1] if platform else None
    return f"{base} {release}" if release else ""


def _fields(text: str) -> dict[str, str]:
    pairs = (line.strip().partition("=") for line in text.splitlines())
    return {name: value.strip("\"' ") for name, _, value in pairs}


def _by_codename(base: str, fields: Mapping[str, str]) -> str | None:
    return CODENAMES[base].get(fields.get(f"{base.upper()}_CODENAME") or fields.get("VERSION_CODENAME", ""))


def read_system() -> System:
    text = read_text(Path("/etc/os-release")) or read_text(Path("/usr/lib/os-release")) or ""
    distribution, release = parse_os_release(text)
    return System(
        distribution=distribution,
        release=release,
        architecture=os.uname().machine,
        kernel=os.uname().release,
        systemd=Path("/run/systemd/system").is_dir(),
        python=str(Path(sys.executable).resolve()),
        python_version=f"{sys.version_info.major}.{sys.version_info.minor}",
        derived_from=parse_derivation(text),
    )


def read_identity() -> Identity:
    return Identity(
        hostname=os.uname().nodename.lower(),
        machine_id=(read_text(Path("/etc/machine-id")) or "").strip(),
        boot_id=processes.boot_id(),
    )
