"""Builds a bundle on the controller."""

from __future__ import annotations

import platform
import re
import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from ..module_utils.base.entry import Result
from ..module_utils.base.errors import GpunodeError
from ..module_utils.base.report import diff_entry
from ..module_utils.host.system import ARCHITECTURES
from ..module_utils.packages.repository import MIRROR_OPTIONS, Mirror
from ..plugin_utils.artifacts.bundle import build
from ..plugin_utils.artifacts.bundle.manifest import Manifest
from ..plugin_utils.artifacts.fetching import targets
from ..plugin_utils.framework.action import ControllerAction
from ..plugin_utils.settings import mirror_ca, user_files


class ActionModule(ControllerAction):
    _requires_connection = False
    argument_spec: ClassVar[dict[str, Any]] = {
        "dest": {"type": "path", "required": True},
        "targets": {"type": "list", "elements": "raw", "required": True},
        "images": {"type": "list", "elements": "str", "default": []},
        "plugin_image": {"type": "bool", "default": True},
        "plugin_image_repositories": {"type": "list", "elements": "dict", "default": []},
        "signing_key": {"type": "str"},
        "controller_python": {"type": "str"},
        "controller_architecture": {"type": "str"},
        "cache_dir": {"type": "path", "default": "~/.cache/gpunode"},
        **MIRROR_OPTIONS,
    }

    def work(self, params: dict[str, Any]) -> Result:
        python = params["controller_python"] or f"{sys.version_info.major}.{sys.version_info.minor}"
        architecture = params["controller_architecture"] or platform.machine().replace("arm64", "aarch64")
        if not re.fullmatch(r"3\.(1[1-9]|[2-9]\d)", python):
            raise GpunodeError(f'controller_python is {python}. Give "3.11" or later, in quotes.')
        if architecture not in ARCHITECTURES:
            raise GpunodeError(
                f"controller_architecture is {architecture}. Give {' or '.join(ARCHITECTURES)}."
            )
        key, cache = params["signing_key"], Path(params["cache_dir"]).absolute()
        if re.search(r'[\s":\]]', str(cache)):
            raise GpunodeError(
                f"apt, dnf and skopeo cannot work in {cache}. Give a cache_dir with a plain name."
            )
        recipe = build.Recipe(
            dest=Path(params["dest"]).absolute(),
            targets=targets.parse(
                params["targets"],
                Mirror.parse(
                    params["mirror_url"],
                    params["mirror_fingerprints"],
                    params["mirror_ca"] or mirror_ca.of(self),
                ),
            ),
            images=params["images"] or (),
            controller=(python, architecture),
            signing_key=user_files.find(self, "signing_key", key) if key else None,
            cache=cache,
            image_repositories=(params["plugin_image_repositories"] or [])
            if params["plugin_image"]
            else None,
        )
        warnings: list[str] = []
        try:
            built = build.build(
                recipe, partial(user_files.find, self, "images"), self._task.check_mode, warnings
            )
        except OSError as error:
            raise GpunodeError(
                f"Cannot build the bundle: {error.filename or recipe.dest}: {error.strerror}."
            ) from error
        return {
            "changed": built.changed,
            "dest": str(recipe.dest),
            "sha256": built.sha256,
            "size": sum(entry.size for entry in built.manifest.files.values()),
            "platforms": list(map(asdict, built.manifest.platforms)),
            "diff": [diff_entry(str(recipe.dest), _listing(built.before), _listing(built.manifest))]
            * built.changed,
            "warnings": list(dict.fromkeys(warnings)),
        }


def _listing(manifest: Manifest | None) -> str:
    files = manifest.files if manifest else {}
    return "".join(f"{path} {entry.sha256[:12]}\n" for path, entry in sorted(files.items()))
