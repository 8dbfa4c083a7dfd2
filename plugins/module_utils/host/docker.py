"""Finds Docker's containers in its own files, since a question would wake a stopped daemon."""

from __future__ import annotations

import json
import pwd
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..base.errors import GpunodeError
from ..base.files import read_text
from ..base.process import search_path
from . import processes

_DOCKER_SNAP = "var/snap/docker/common/var-lib-docker"


def container_name(container_id: str, root: Path = Path("/")) -> str:
    """The name of a Docker container, or else the start of its ID."""
    configs = (read_json(it / "containers" / container_id / "config.v2.json") for it in data_roots(root))
    return next((it["Name"].lstrip("/") for it in configs if it.get("Name")), container_id[:12])


def data_roots(root: Path) -> list[Path]:
    """The data directories of the system's daemon, of the snap, and of logged-in users' rootless ones."""
    directories = [_DOCKER_SNAP] if (root / "snap/docker").exists() else []
    if has_program("dockerd"):
        daemon = processes.named("dockerd", root / "proc")
        configured = read_json(root / "etc/docker/daemon.json").get("data-root")
        directories.append((daemon and daemon.flag("--data-root")) or configured or "var/lib/docker")
    for socket in root.glob("run/user/*/docker.sock"):
        with suppress(KeyError, ValueError):
            directories.append(f"{pwd.getpwuid(int(socket.parent.name)).pw_dir}/.local/share/docker")
    return [root / it.lstrip("/") for it in directories]


def has_program(program: str) -> bool:
    return shutil.which(program, path=search_path()) is not None


def read_json(path: Path) -> dict[str, Any]:
    """Empty for a file that is missing or that Docker could not read either."""
    with suppress(GpunodeError, ValueError):
        found = json.loads((read_text(path) or "").removeprefix("\ufeff"))
        return found if isinstance(found, dict) else {}
    return {}
