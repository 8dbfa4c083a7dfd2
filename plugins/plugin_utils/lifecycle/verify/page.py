"""The rows as one HTML page that needs no other file and runs no script."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment

from ....module_utils.lifecycle import chain
from .formats import printable
from .report import NOT_CHECKED, Values

_KINDS = ("failed", "unchecked", "caution", "ok", "skipped")


def as_html(rows: Sequence[Values], time: str) -> str:
    nodes = sorted(({**row, "kind": _kind(row)} for row in rows), key=lambda it: _KINDS.index(it["kind"]))
    source = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    template = Environment(autoescape=True, trim_blocks=True).from_string(source)
    counts = Counter(node["kind"] for node in nodes)
    return printable(template.render(nodes=nodes, counts=counts, titles=chain.LINKS, time=time))


def _kind(row: Values) -> str:
    if row["problems"]:
        return "failed"
    if row["verdict"] == NOT_CHECKED:
        return "unchecked"
    if not row["chain"]:
        return "skipped"
    return "ok" if row["verdict"] == "ok" and not row["audit"] else "caution"
