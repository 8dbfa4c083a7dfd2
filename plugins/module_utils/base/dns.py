"""The forms that Kubernetes takes from the DNS for its names."""

from __future__ import annotations

import re

# A namespace's name, and a container's.
DNS_LABEL = re.compile(r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?")
_PART = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
# A node's name, and the prefix of a label's key. Kubernetes limits only the length of the whole.
DNS_SUBDOMAIN = re.compile(rf"{_PART}(?:\.{_PART})*")
