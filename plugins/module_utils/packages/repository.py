"""One of NVIDIA's package repositories, or a mirror of it, and the check of its signing key."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ..base.errors import GpunodeError
from . import keys


@dataclass(frozen=True)
class Mirror:
    """Stands in for NVIDIA's hosts, with the same paths below it."""

    url: str
    fingerprints: frozenset[str]
    ca: str = ""
    """The certificates of a private authority, which are trusted for this mirror alone."""

    @classmethod
    def parse(cls, url: str | None, fingerprints: Sequence[str], ca: str | None = None) -> Mirror | None:
        if not url:
            return None
        if not re.fullmatch(r"https?://[^\s/@#?]+(/[^\s#?]*)?", url):
            raise GpunodeError(
                "gpunode_mirror_url is not a plain http or https URL. Give one such as "
                "https://mirror.example.com/nvidia, with no spaces, query or password."
            )
        plain = frozenset(fingerprint.replace(" ", "").upper() for fingerprint in fingerprints)
        for fingerprint in plain:
            if not re.fullmatch("[0-9A-F]{40}", fingerprint):
                raise GpunodeError(
                    f"gpunode_mirror_fingerprints holds {fingerprint!r}. Give all 40 hexadecimal digits "
                    "of the key's fingerprint, as `gpg --show-keys` prints them."
                )
        return cls(url.rstrip("/"), plain, ca or "")


@dataclass(frozen=True)
class Repository:
    name: str
    vendor_host: str
    path: str
    key_path: str
    vendor_fingerprint: str
    vendor_keyring: Path
    """Where NVIDIA's own instructions put the key."""
    mirror: Mirror | None
    own_url: str | None = None
    """The repository's whole URL, where it does not have NVIDIA's path."""
    own_key_url: str | None = None
    unsigned_rpms: bool = False
    """dnf then checks the signature of the index, which has their checksums."""

    @property
    def url(self) -> str:
        return self.own_url or f"{self._base}/{self.path}"

    @property
    def key_url(self) -> str:
        return self.own_key_url or f"{self._base}/{self.key_path}"

    @property
    def ca(self) -> str:
        return self.mirror.ca if self.mirror else ""

    @contextmanager
    def ca_file(self) -> Iterator[str | None]:
        with tempfile.NamedTemporaryFile("w", suffix=".crt") as file:
            file.write(self.ca)
            file.flush()
            yield file.name if self.ca else None

    def read(self, url: str, most: int | None = None) -> str:
        """Download a text, or its first bytes. Every failure is an OSError."""
        # Only here, as urllib and ssl take longer to import than a converged node's whole dry run.
        from . import download

        return download.read(url, self.ca, most).decode("utf-8", "replace")

    @property
    def _base(self) -> str:
        return self.mirror.url if self.mirror else self.vendor_host


@dataclass(frozen=True)
class Key:
    armoured: str
    binary: bytes
    summary: str


def trusts(repository: Repository, keyring: bytes) -> bool:
    with suppress(ValueError):
        return not strangers(repository, keys.fingerprints(keyring))
    return False


def strangers(repository: Repository, found: set[str]) -> list[str]:
    """Those of these fingerprints that are neither NVIDIA's nor listed for the mirror."""
    listed = repository.mirror.fingerprints if repository.mirror else ()
    return sorted(found.difference([repository.vendor_fingerprint], listed))


def fetch_key(repository: Repository) -> Key:
    """Download the repository's key file. It is refused if any key in it is not trusted."""
    url = repository.key_url
    try:
        text = repository.read(url, 1 << 20)
    except OSError as error:
        raise GpunodeError(
            f"This machine cannot download the signing key {url}: {error}. Check its network, "
            "gpunode_proxy and gpunode_mirror_ca_file, or set gpunode_mirror_url to a mirror that it reaches."
        ) from error
    try:
        key = keys.dearmour(text)
        found = keys.fingerprints(key)
    except ValueError as error:
        raise GpunodeError(
            f"{url} is not an ASCII-armoured key: {error}. Check gpunode_mirror_url."
        ) from error
    if unknown := strangers(repository, found):
        fix = (
            "If the mirror signs with a key of its own, confirm the fingerprint with whoever runs it, and "
            "add it to gpunode_mirror_fingerprints."
            if repository.mirror
            else "Do not use it."
        )
        raise GpunodeError(
            f"{url} holds the key {', '.join(unknown)}, which is not NVIDIA's "
            f"{repository.vendor_fingerprint}. Find out who changed it. {fix}"
        )
    # Not the downloaded text, in which rpm's parser might find a key that ours has passed over.
    return Key(keys.armour(key), key, f"the key {', '.join(sorted(found))}")
