"""The proxy for a module's downloads, which the controller sends as a hidden option."""

from __future__ import annotations

import os

from ..base.packing import unpack

PROXY_OPTIONS = {"proxy": {"type": "str", "no_log": True}}


def use(packed: str | None) -> None:
    """Set the proxy's variables for this process, and so for the package manager that it runs."""
    if packed:
        os.environ.update(unpack(packed))
