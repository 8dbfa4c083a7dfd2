"""The status as text for a terminal."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from .gather import Json


def render(status: Json) -> str:
    sections = (_heading(status), _gpus(status), _resources(status), _notes(status))
    texts = ("\n".join(map(_printable, lines)) for lines in sections)
    return "\n\n".join(text for text in texts if text)


def _heading(status: Json) -> Iterator[str]:
    config = status["config"]
    if not status["running"]:
        yield "The plugin is not running, so no GPU is offered. Health is as it was last stored."
    elif not status["offer_known"]:
        yield "The plugin is running, but what it offers is not known, nor are its latest faults."
    else:
        yield f"The plugin is running, with {config['file'] or 'no config file'}."
    if config["error"]:
        yield f"An edit was refused, and the last good config stays in use: {config['error']}"


def _gpus(status: Json) -> Iterator[str]:
    groups: dict[int, list[Sequence[str]]] = defaultdict(list)
    for gpu in status["gpus"]:
        groups[gpu["index"]].extend(_rows(status, gpu, gpu["name"]))
        for mig in gpu["mig_devices"]:
            groups[gpu["index"]].extend(_rows(status, mig, f"MIG {mig['profile']}"))
    for gpu in status["unreadable"]:
        groups.setdefault(gpu["index"], [[str(gpu["index"]), "?", "?", "unreadable", "not offered", "?"]])
    rows = [row for index in sorted(groups) for row in groups[index]]
    if rows:
        yield from _align([["GPU", "NAME", "UUID", "HEALTH", "OFFERED AS", "PODS"], *rows])
    else:
        yield "NVML shows no GPU."


def _rows(status: Json, unit: Json, name: str) -> Iterator[Sequence[str]]:
    """One row, and one more for each further pod."""
    pods = _pod_names(unit) or ["-" if status["pods_known"] else "?"]
    first = [str(unit["index"]), name, unit["uuid"], unit["health"], _offered(status, unit)]
    return zip_longest(*([cell] for cell in first), pods, fillvalue="")


def _offered(status: Json, unit: Json) -> str:
    if status["running"] and not status["offer_known"]:
        return "?"
    names = [name if count == 1 else f"{name} x{count}" for name, count in unit["resources"].items()]
    if unit["waiting"]:
        return f"waiting ({', '.join(names)})"
    if names:
        return ", ".join(names)
    if unit["excluded"]:
        return "excluded"
    return "MIG devices" if any(mig["resources"] for mig in unit.get("mig_devices", ())) else "not offered"


def _resources(status: Json) -> Iterator[str]:
    rows = [[name, str(of["capacity"]), str(of["allocatable"])] for name, of in status["resources"].items()]
    if rows:
        yield from _align([["RESOURCE", "CAPACITY", "ALLOCATABLE"], *rows])


def _notes(status: Json) -> Iterator[str]:
    for gpu in status["gpus"]:
        for unit in (gpu, *gpu["mig_devices"]):
            label = f"{'GPU' if unit is gpu else 'MIG device'} {unit['index']}"
            if unit["reason"] and (unit is gpu or unit["reason"] != gpu["reason"]):
                yield (
                    unit["reason"]
                    if unit["reason"].startswith(f"{label} (")
                    else f"{label}: {unit['reason']}"
                )
            if unit["waiting"]:
                pods = ", ".join(_pod_names(unit)) or "the pods that hold it"
                yield f"{label} is waiting for {pods} to end. It then changes over to the new config."
    yield from status["problems"]


def _pod_names(unit: Json) -> list[str]:
    return list(dict.fromkeys(f"{pod['namespace']}/{pod['name']}" for pod in unit["pods"]))


def _align(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    for row in rows:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip()


def _printable(line: str) -> str:
    """Reasons and errors quote what people typed, which must not steer the terminal or fake a line."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in line)
