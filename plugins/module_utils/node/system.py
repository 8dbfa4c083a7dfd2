"""The operating system, and what tells this machine from others."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from ..core.files import read_text

ENTERPRISE = ("rhel", "rocky", "almalinux")
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
"""The supported ones, each with its name in Debian and in images."""


@dataclass(frozen=True)
class System:
    distribution: str
    release: str
    architecture: str
    kernel: str
    systemd: bool
    python: str
    python_version: str

    @property
    def enterprise(self) -> bool:
        return self.distribution in ENTERPRISE

    @property
    def major(self) -> str:
        return major_of(self.distribution, self.release)


@dataclass(frozen=True)
class Identity:
    hostname: str
    machine_id: str
    boot_id: str


def major_of(distribution: str, release: str) -> str:
    """The release as vendors name it: 9 for Rocky 9.6, but 24.04 for Ubuntu."""
    return release if distribution == "ubuntu" else release.partition(".")[0]


def parse_os_release(text: str) -> tuple[str, str]:
    """The distribution and its release."""
    pairs = (line.partition("=") for line in text.splitlines())
    fields = {name: value.strip("\"' ") for name, _, value in pairs}
    return fields.get("ID", "unknown"), fields.get("VERSION_ID") or fields.get("VERSION_CODENAME", "")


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
    )


def read_identity() -> Identity:
    return Identity(
        hostname=os.uname().nodename.lower(),
        machine_id=(read_text(Path("/etc/machine-id")) or "").strip(),
        boot_id=(read_text(Path("/proc/sys/kernel/random/boot_id")) or "").strip(),
    )
