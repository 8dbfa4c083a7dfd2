"""What the toolkit's package does to its config at each installation: the values stay, the comments go.

This file runs in the node, by itself.
"""

import json
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_CONFIG = Path("/etc/nvidia-container-runtime/config.toml")
_COMMENTED = {
    "accept-nvidia-visible-devices-as-volume-mounts": False,
    "accept-nvidia-visible-devices-envvar-when-unprivileged": True,
}
_DEFAULTS = {
    "disable-require": False,
    "nvidia-container-cli": {"ldconfig": "@/sbin/ldconfig", "load-kmods": True},
    "nvidia-container-runtime": {
        "log-level": "info",
        "mode": "auto",
        "runtimes": ["runc", "crun"],
        "modes": {"cdi": {"default-kind": "nvidia.com/gpu", "spec-dirs": ["/etc/cdi", "/var/run/cdi"]}},
    },
}


def _lines(table: dict[str, Any], path: str = "") -> Iterator[str]:
    for name, value in sorted(table.items(), key=lambda item: (isinstance(item[1], dict), item[0])):
        if isinstance(value, dict):
            yield f"\n[{path}{name}]\n"
            yield from _lines(value, f"{path}{name}.")
        else:
            yield f"{name} = {json.dumps(value)}\n"


def main() -> None:
    config = tomllib.loads(_CONFIG.read_text(encoding="utf-8-sig")) if _CONFIG.exists() else _DEFAULTS
    unset = {name: value for name, value in _COMMENTED.items() if name not in config}
    _CONFIG.parent.mkdir(exist_ok=True)
    _CONFIG.write_text("".join([*(f"#{line}" for line in _lines(unset)), *_lines(config)]))


if __name__ == "__main__":
    main()
