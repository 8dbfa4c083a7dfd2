"""Signs a manifest and verifies it, with `ssh-keygen -Y`."""

from __future__ import annotations

import base64
import re
import subprocess
import tempfile
from pathlib import Path

from ....module_utils.base.errors import GpunodeError
from ....module_utils.base.process import last_lines
from ....module_utils.plugin_config import document
from .archive import Head

NAMESPACE = "gpunode-bundle"
_BARE_KEY = re.compile(r"(?m)^(?=(?:ssh|ecdsa|sk)-\S+ AAAA)")


def sign(manifest: bytes, key: Path) -> bytes:
    done = _keygen(manifest, "sign", "-f", str(key), "-n", NAMESPACE)
    if done.returncode != 0:
        raise GpunodeError(
            f"ssh-keygen cannot sign with {key}: {_reason(done)} Give a private key, or the public one of a "
            "key that your ssh-agent has."
        )
    return done.stdout


def signer(head: Head) -> bytes:
    """The public key in a signature. Two signatures of one key may differ."""
    blob = base64.b64decode(b"".join((head.signature or b"").splitlines()[1:-1]) + b"==")
    # After the magic word and the version, as a string with its length.
    return blob[14 : 14 + int.from_bytes(blob[10:14], "big")]


def verify(head: Head, signers: Path, bundle: Path) -> None:
    """`signers` is in ssh-keygen's format of allowed signers, or holds plain public keys."""
    if head.signature is None:
        raise GpunodeError(
            f"{bundle} is not signed, and gpunode_bundle_signers asks for that. Sign it when you build it."
        )
    lines = [line.strip() for line in document.read(signers).removeprefix("\ufeff").splitlines()]
    with tempfile.TemporaryDirectory() as scratch:
        allowed, signature = Path(scratch, "allowed"), Path(scratch, "signature")
        allowed.write_text(_BARE_KEY.sub("signer ", "\n".join([*lines, ""])))
        signature.write_bytes(head.signature)
        files = ("-f", str(allowed), "-s", str(signature))
        found = _keygen(b"", "find-principals", *files)
        if found.returncode != 0:
            raise GpunodeError(
                f"{bundle} is not signed by any key in {signers}. Find out who built it, or add their public "
                "key there, on a line of its own."
            )
        principal = found.stdout.decode(errors="replace").splitlines()[0]
        done = _keygen(head.manifest, "verify", *files, "-I", principal, "-n", NAMESPACE)
    if done.returncode != 0:
        raise GpunodeError(
            f"The manifest of {bundle} was altered after it was signed: {_reason(done)} Do not use it."
        )


def _keygen(message: bytes, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    try:
        # With no terminal, a key with a passphrase fails instead of waiting.
        return subprocess.run(
            ["ssh-keygen", "-Y", *arguments],
            input=message,
            capture_output=True,
            check=False,
            start_new_session=True,
        )
    except OSError as error:
        raise GpunodeError(
            f"Cannot run ssh-keygen: {error.strerror}. Install OpenSSH 8.2 or later."
        ) from error


def _reason(done: subprocess.CompletedProcess[bytes]) -> str:
    return f"{last_lines(done.stderr.decode(errors='replace'), 1).rstrip('.')}."
