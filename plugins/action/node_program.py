"""The controller's half of delivering the gpunode program."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import Any, ClassVar

from ..module_utils.base.digests import sha256
from ..module_utils.base.entry import Result
from ..plugin_utils.artifacts import program
from ..plugin_utils.artifacts.bundle import supply
from ..plugin_utils.framework.action import ControllerAction


class ActionModule(ControllerAction):
    argument_spec: ClassVar[dict[str, Any]] = {
        "python": {"type": "str", "required": True},
        "python_version": {"type": "str", "required": True},
        "architecture": {"type": "str", "required": True},
        "cache_dir": {"type": "path", "required": True},
    }

    def work(self, params: dict[str, Any]) -> Result:
        if earlier := self.earlier.get("release"):
            result = self.on_node("node_release", release=earlier)
            if not result.pop("needs_archives"):
                return {**result, "release": earlier}
        target = program.Target(params["python"], params["python_version"], params["architecture"])
        source = program.archive()
        release = program.release_id(source, target)
        result = self.on_node("node_release", release=release)
        if result.pop("needs_archives") and not self._task.check_mode:
            if bundle := supply.bundle_of(self):
                wheels = program.bundled_wheels(bundle.wheels(supply.system_of(self)), target.version)
            else:
                wheels = program.wheels(Path(params["cache_dir"]), target)
            archives = self._transfer(source, wheels)
            result = self.on_node("node_release", release=release, archives=archives)
            del result["needs_archives"]
        return {**result, "release": release}

    def _transfer(self, source: bytes, wheels: list[Path]) -> dict[str, str]:
        """Copy the archives to the node, and return their digests by their paths there."""
        own = self._transfer_data(f"{self.staging}/gpunode.zip", source)
        return {
            own: hashlib.sha256(source).hexdigest(),
            **{self.send(it, it.name): sha256(it) for it in wheels},
        }
