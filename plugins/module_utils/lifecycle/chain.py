"""The links from a GPU to a pod. Each rests on those before it, so the first broken one is the cause."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from ..base.components import COMPONENTS

_TITLES = {it.link: it.title for it in COMPONENTS}
_WITH_OWN_CHECK = ("module", "mig", "cdi", "runtime", "nri", "plugin", "labels")
OTHER_COMPONENTS = tuple(it for it in COMPONENTS if it.link and it.link not in _WITH_OWN_CHECK)
LINKS = {
    "pci": "PCI bus",
    "module": "kernel module",
    "nvml": "NVML",
    "fabric": "fabric",
    "mig": _TITLES["mig"],
    "cdi": _TITLES["cdi"],
    "runtime": "runtime",
    "nri": "NRI connection",
    "plugin": _TITLES["plugin"],
    **{str(it.link): it.title for it in OTHER_COMPONENTS},
    "kubelet": "kubelet's devices",
    "boot": "next boot",
    "maintenance": "maintenance",
    "capacity": "capacity",
    "labels": _TITLES["labels"],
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
