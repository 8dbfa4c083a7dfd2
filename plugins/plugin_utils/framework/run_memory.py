"""What the tasks of one Ansible run tell each other without a fact or a result.

Each entry is a file in the run's own temporary directory. Some hold credentials, and a run that is killed
leaves that directory behind. So they are encrypted with a key that is only in memory: Ansible loads an
action, and so this file, before it forks a process for each host and task, and they all inherit the key.
"""

from __future__ import annotations

import fcntl
import hmac
import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ansible import constants
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_KEY = os.urandom(32)
_NONCE_BYTES = 12


@contextmanager
def entry(*key: object) -> Iterator[dict[str, Any]]:
    """A dictionary that one process has at a time. The next finds it as this one leaves it."""
    path = _path(key)
    # The kernel frees such a lock when its holder is killed.
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        value: dict[str, Any] = read(*key) or {}
        try:
            yield value
        finally:
            write(value, *key)


def read(*key: object) -> Any:
    """The value as it was last written, or None."""
    try:
        sealed = _path(key).read_bytes()
    except FileNotFoundError:
        return None
    # Only this run can have written what its key opens.
    return pickle.loads(AESGCM(_KEY).decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None))


def write(value: object, *key: object) -> None:
    """For a value that has only one writer at a time."""
    path, nonce = _path(key), os.urandom(_NONCE_BYTES)
    staged = path.with_suffix(".new")
    staged.write_bytes(nonce + AESGCM(_KEY).encrypt(nonce, pickle.dumps(value), None))
    staged.replace(path)


def _path(key: tuple[object, ...]) -> Path:
    name = hmac.digest(_KEY, repr(tuple(map(str, key))).encode(), "sha256").hex()
    return Path(constants.DEFAULT_LOCAL_TMP, f"gpunode-{name}")
