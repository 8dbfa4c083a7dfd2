"""The options of image_import, which the controller and the node share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..base.errors import GpunodeError
from ..runtime.distributions.detection import CHOICES
from . import names, selection
from .model import Archive

OPTIONS: dict[str, Any] = {
    "src": {"type": "list", "elements": "str", "default": []},
    "remote_src": {"type": "bool", "default": False},
    "state": {"type": "str", "choices": ["present", "absent"], "default": "present"},
    "names": {"type": "list", "elements": "str", "default": []},
    "default_name": {"type": "str"},
    "keep_free_percent": {"type": "int", "default": 15},
    "runtime": {"type": "str", "choices": CHOICES, "default": "auto"},
}


def check(params: Mapping[str, Any], prefix: str = "") -> None:
    """`prefix` makes an option's name that of the role's variable."""
    src, listed, default_name, percent, state = (
        params[f"{prefix}{name}"] for name in ("src", "names", "default_name", "keep_free_percent", "state")
    )
    if listed and state != "absent":
        raise GpunodeError(f"{prefix}names lists images to remove. Set {prefix}state: absent, or unset it.")
    if not all(path.strip() for path in src or ()):
        raise GpunodeError(f"{prefix}src has an empty path. Remove it.")
    if percent is None or not 0 <= percent < 100:
        raise GpunodeError(f"{prefix}keep_free_percent is {percent}. Give 0 to 99.")
    for name in [*(listed or ()), *filter(None, [default_name])]:
        names.normalise(name)


def unwanted(params: Mapping[str, Any], archives: Sequence[Archive]) -> list[str]:
    packed = (
        image.name for archive in archives for image in selection.named(archive, params["default_name"])
    )
    return list(dict.fromkeys([*map(names.normalise, params["names"] or ()), *packed]))
