"""A taint, in the form that `kubectl taint` takes."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from ...module_utils.base.dns import DNS_SUBDOMAIN
from ...module_utils.base.errors import GpunodeError

_NAME = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_DOMAIN = rf"(?=[^/]{{1,253}}/){DNS_SUBDOMAIN.pattern}"
_TAINT = re.compile(rf"((?:{_DOMAIN}/)?{_NAME})(?:=({_NAME})?)?:(NoSchedule|PreferNoSchedule|NoExecute)")


@dataclass(frozen=True)
class Taint:
    key: str
    value: str
    effect: str

    @classmethod
    def parse(cls, text: str | None) -> Taint | None:
        if not (text := (text or "").strip()):
            return None
        match = _TAINT.fullmatch(text)
        if not match:
            raise GpunodeError(
                f"node_labels_taint is {text!r}, which is not KEY[=VALUE]:NoSchedule or "
                "KEY[=VALUE]:PreferNoSchedule. Write it like nvidia.com/gpu=present:NoSchedule."
            )
        if match[3] == "NoExecute":
            raise GpunodeError(
                f"node_labels_taint is {text!r}, which would evict the node's running pods. Use NoSchedule."
            )
        return cls(match[1], match[2] or "", match[3])

    @classmethod
    def from_json(cls, taint: Mapping[str, str]) -> Taint:
        return cls(taint["key"], taint.get("value", ""), taint["effect"])

    def to_json(self) -> dict[str, str]:
        return {"key": self.key, **({"value": self.value} if self.value else {}), "effect": self.effect}

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}" if self.value else f"{self.key}:{self.effect}"
