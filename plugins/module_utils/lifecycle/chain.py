"""The links between a GPU and a pod. Each rests on those before it, so the first broken one is the cause."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

LINKS = {
    "pci": "PCI bus",
    "module": "kernel module",
    "nvml": "NVML",
    "fabric": "fabric",
    "mig": "MIG layout",
    "cdi": "CDI specs",
    "runtime": "runtime",
    "nri": "NRI connection",
    "plugin": "device plugin",
    "kubelet": "kubelet's devices",
    "boot": "next boot",
    "maintenance": "maintenance",
    "capacity": "capacity",
    "labels": "labels",
    "assertions": "assertions",
    "smoke": "smoke test",
}
ON_NODE = tuple(LINKS)[: list(LINKS).index("capacity")]
PENDING = ("boot", "maintenance")
OK, BROKEN, UNCHECKED = "ok", "broken", "not checked"

Findings = dict[str, str]
"""Each problem with its link."""


def at(link: str, problems: Iterable[str]) -> Findings:
    return dict.fromkeys(problems, link)


def in_order(found: Mapping[str, str]) -> list[str]:
    return sorted(found, key=lambda problem: list(LINKS).index(found[problem]))


def states(found: Mapping[str, str], checked: Iterable[str]) -> dict[str, str]:
    known = {**dict.fromkeys(checked, OK), **dict.fromkeys(found.values(), BROKEN)}
    return {link: known.get(link, UNCHECKED) for link in LINKS}
