"""Checks the form of Kubernetes names, and lists names in messages."""

from __future__ import annotations

import re
from collections.abc import Sequence

# A namespace's name, and a container's.
DNS_LABEL = re.compile(r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?")
_PART = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
# A node's name, and the prefix of a label's key. Kubernetes limits only the length of the whole.
DNS_SUBDOMAIN = re.compile(rf"{_PART}(?:\.{_PART})*")


def some(names: Sequence[str], most: int = 10) -> str:
    """The first few, and how many more there are."""
    more = len(names) - most
    return ", ".join(names[:most]) + (f" and {more} more" if more > 0 else "")
