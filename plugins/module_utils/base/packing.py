"""Plain data on its way between the controller and a node."""

from __future__ import annotations

import base64
import json
import zlib
from typing import Any


def pack(value: Any) -> str:
    """Plain data as one word, so that bytes that are not UTF-8 survive the trip to the controller."""
    return base64.b64encode(zlib.compress(json.dumps(value).encode())).decode()


def unpack(word: str) -> Any:
    return json.loads(zlib.decompress(base64.b64decode(word)))
