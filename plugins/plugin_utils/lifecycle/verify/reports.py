"""Shows the rows of a play's hosts as a table, and writes them as JSON, JUnit XML and HTML."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from jinja2 import Environment

from ....module_utils.base.errors import GpunodeError
from ....module_utils.base.files import write_atomically
from ....module_utils.lifecycle import chain
from ...framework import output, run_memory
from ...framework.task import Task
from ...settings import variables
from .verdict import NOT_CHECKED, Row

_COLUMNS = ("node", "gpus", "driver", "runtime", "advertised", "verdict")
_KINDS = ("failed", "unchecked", "caution", "ok", "skipped")
_FORMAT_VERSION = 1
# XML has no way to write these.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def keep(task: Task, row: Row) -> None:
    run_memory.write(row, "row", task.play_id, row.host)


def show(task: Task) -> None:
    """Print what has changed on the batch's hosts, and the table of the play's. Then write the reports."""
    rows = _rows(task)
    changes = [output.changes(host, task.check_mode) for host in task.variables["ansible_play_batch"]]
    output.show("\n".join([*filter(None, changes), *([""] if any(changes) else []), *_table(rows)]))
    write(task, rows)


def write(task: Task, rows: Sequence[Row] | None = None) -> None:
    """Write the reports if verify_report_dir asks for them, also in check mode."""
    if not (directory := variables.of(task)["verify_report_dir"]):
        return
    rows, time = rows or _rows(task), datetime.now(UTC).isoformat(timespec="seconds")
    try:
        for suffix, render in {"json": _as_json, "xml": as_junit, "html": as_html}.items():
            write_atomically(Path(directory, f"verify.{suffix}").absolute(), render(rows, time))
    except (OSError, GpunodeError) as error:
        raise GpunodeError(f"{error} Set verify_report_dir to a directory that you can write.") from error


def _rows(task: Task) -> list[Row]:
    """A host without a row failed or was unreachable earlier in the play, or has not had its turn."""
    hosts = map(str, task.variables["ansible_play_hosts_all"])
    return [run_memory.read("row", task.play_id, host) or Row(host, host) for host in hosts]


def _table(rows: Sequence[Row]) -> list[str]:
    """The lines of the table, and below it each node's first broken link and audit."""
    cells = [[column.upper() for column in _COLUMNS]]
    cells += [[getattr(row, column) or "-" for column in _COLUMNS] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    lines = ["  ".join(cell.ljust(width) for cell, width in zip(line, widths)).rstrip() for line in cells]
    notes = []
    for row in rows:
        if row.first_broken:
            notes.append(f"{row.host}: the first broken link is: {chain.LINKS[row.first_broken]}")
        if not row.failed:  # Otherwise its error has named them.
            notes += [f"{row.host}: {problem}" for problem in row.problems]
    notes += [f"{row.host}: audit: {finding}" for row in rows for finding in row.audit]
    return [*lines, "", *notes] if notes else lines


def _as_json(rows: Sequence[Row], time: str) -> str:
    return (
        json.dumps({"version": _FORMAT_VERSION, "time": time, "nodes": list(map(vars, rows))}, indent=2)
        + "\n"
    )


def as_junit(rows: Sequence[Row], time: str) -> str:
    """A suite for each host, and a case for each link."""
    root = Element("testsuites", name="gpunode.k8s.verify")
    for row in rows:
        suite = SubElement(root, "testsuite", name=row.host, timestamp=time)
        for link in row.chain:
            case = SubElement(suite, "testcase", classname=row.host, name=chain.LINKS[link["link"]])
            if link["problems"]:
                SubElement(case, "failure", message=link["problems"][0]).text = "\n".join(link["problems"])
            elif link["state"] != chain.OK:
                SubElement(case, "skipped")
        if not row.chain:
            case = SubElement(suite, "testcase", classname=row.host, name="node")
            SubElement(case, "error" if row.verdict == NOT_CHECKED else "skipped", message=row.verdict)
        if row.audit:
            SubElement(suite, "system-out").text = "\n".join(row.audit)
    tags = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for element in (root, *root):
        element.attrib.update({name: str(len(element.findall(f".//{tag}"))) for name, tag in tags.items()})
    indent(root)
    return _printable(f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n')


def as_html(rows: Sequence[Row], time: str) -> str:
    """One page that needs no other file and runs no script."""
    nodes = sorted(
        ({**vars(row), "kind": _kind(row)} for row in rows), key=lambda it: _KINDS.index(it["kind"])
    )
    source = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    template = Environment(autoescape=True, trim_blocks=True).from_string(source)
    counts = Counter(node["kind"] for node in nodes)
    return _printable(template.render(nodes=nodes, counts=counts, titles=chain.LINKS, time=time))


def _kind(row: Row) -> str:
    if row.problems:
        return "failed"
    if row.verdict == NOT_CHECKED:
        return "unchecked"
    if not row.chain:
        return "skipped"
    return "ok" if row.verdict == "ok" and not row.audit else "caution"


def _printable(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", text)
