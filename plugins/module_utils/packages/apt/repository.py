"""Telling apt about a flat repository."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from ...base.files import HEADER
from ...host.changes import Changes
from ..model import upstream
from ..repository import Repository, fetch_key, trusts
from . import sources

APT = Path("/etc/apt")


def ensure(changes: Changes, repository: Repository) -> bool:
    """Tell apt about the repository. Returns whether that took a new source or key.

    Two sources for one URL break all of apt if their Signed-By differs. So ours uses NVIDIA's own
    place for the key, and gives way to any other, such as the one in the package cuda-keyring,
    once apt has shown that the other one works.
    """
    source = sources.ours(repository.name, APT)
    keyring = (
        APT / f"keyrings/gpunode-{repository.name}.gpg" if repository.mirror else repository.vendor_keyring
    )
    _trust_authority(changes, repository)
    naming = sources.naming(repository.url, APT)
    if naming - {source}:
        if source.exists():
            _require_usable(repository)
        changes.remove(source)
        changes.disown(repository.vendor_keyring)
        return False
    # A mirror's key is kept only for the URL that it came from.
    has_key = (source in naming or not repository.mirror) and keyring.exists()
    has_key = has_key and trusts(repository, keyring.read_bytes())
    if not has_key:
        key = fetch_key(repository)
        changes.write(keyring, key.binary.decode("utf-8", "surrogateescape"), summary=key.summary)
    text = f"{HEADER}Types: deb\nURIs: {repository.url}\nSuites: /\nSigned-By: {keyring}\n"
    return changes.write(source, text) or not has_key


def ca_option(repository: Repository) -> str:
    return f"Acquire::https::{urlsplit(repository.url).hostname}::CAInfo"


def _require_usable(repository: Repository) -> None:
    """Refuse where the admin has a source for the repository that apt cannot use."""
    if theirs := sources.naming(repository.url, APT) - {sources.ours(repository.name, APT)}:
        sources.require_usable(repository, theirs, ca_option(repository))


def _trust_authority(changes: Changes, repository: Repository) -> None:
    certificate = APT / f"keyrings/gpunode-{repository.name}.crt"
    setting = APT / f"apt.conf.d/90gpunode-{repository.name}"
    if repository.ca:
        changes.write(certificate, repository.ca, summary="the mirror's certificate authority")
        changes.write(setting, f'{HEADER}{ca_option(repository)} "{certificate}";\n')
    else:
        changes.remove(setting)
        changes.remove(certificate)


def preview(repository: Repository, names: Sequence[str]) -> dict[str, set[str]] | None:
    """Each package's versions, for check mode, which may not touch apt's lists. Nothing is installed by it.

    None where only apt can read the index, such as behind apt's own proxy.
    """
    _require_usable(repository)
    with suppress(OSError, ValueError):
        index = repository.read(f"{repository.url}/Packages")
        rows = re.findall(r"(?m)^Package: (\S+)\n(?:.+\n)*?Version: (\S+)", index)
        if rows:
            return {name: {upstream(version) for found, version in rows if found == name} for name in names}
    return None
