"""The private certificate authority of a mirror, from the user's file."""

from __future__ import annotations

import base64
import re
import ssl

from ...module_utils.base.errors import GpunodeError
from ..framework.task import Task
from . import user_files

VARIABLE = "gpunode_mirror_ca_file"
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----([^-]+)-----END CERTIFICATE-----")


def of(task: Task) -> str | None:
    name = task.values_of([VARIABLE]).get(VARIABLE)
    if not name:
        return None
    path = user_files.find(task, VARIABLE, str(name))
    try:
        return certificates(path.read_bytes())
    except (OSError, ValueError) as error:
        raise GpunodeError(
            f"{VARIABLE} names {path}, which gives no certificate ({error}). Give PEM or DER."
        ) from error


def certificates(data: bytes) -> str:
    """Only they reach a node, and not a key that lies in the same file."""
    bodies = _CERTIFICATE.findall(data.replace(b"\0", b"").decode("latin-1"))
    found = [base64.b64decode("".join(body.split())) for body in bodies] or [data]
    text = "".join(map(ssl.DER_cert_to_PEM_cert, found))
    ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=text)
    return text
