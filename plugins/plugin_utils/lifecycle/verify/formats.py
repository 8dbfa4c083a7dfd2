"""The rows as JSON and as JUnit XML."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ....module_utils.lifecycle import chain
from .report import NOT_CHECKED, Values

_FORMAT_VERSION = 1
# XML has no way to write these.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", text)


def as_json(rows: Sequence[Values], time: str) -> str:
    return json.dumps({"version": _FORMAT_VERSION, "time": time, "nodes": rows}, indent=2) + "\n"


def as_junit(rows: Sequence[Values], time: str) -> str:
    """A suite for each host, and a case for each link."""
    root = Element("testsuites", name="gpunode.k8s.verify")
    for row in rows:
        suite = SubElement(root, "testsuite", name=row["host"], timestamp=time)
        for link in row["chain"]:
            case = SubElement(suite, "testcase", classname=row["host"], name=chain.LINKS[link["link"]])
            if link["problems"]:
                SubElement(case, "failure", message=link["problems"][0]).text = "\n".join(link["problems"])
            elif link["state"] != chain.OK:
                SubElement(case, "skipped")
        if not row["chain"]:
            case = SubElement(suite, "testcase", classname=row["host"], name="node")
            SubElement(case, "error" if row["verdict"] == NOT_CHECKED else "skipped", message=row["verdict"])
        if row["audit"]:
            SubElement(suite, "system-out").text = "\n".join(row["audit"])
    tags = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for element in (root, *root):
        element.attrib.update({name: str(len(element.findall(f".//{tag}"))) for name, tag in tags.items()})
    indent(root)
    return printable(f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n')
