"""Checks the host's bundle on the controller, and says which of its images are for the node."""

from __future__ import annotations

from typing import Any, ClassVar

from ..module_utils.base.entry import Result
from ..module_utils.images import selection, sources
from ..plugin_utils.artifacts import program
from ..plugin_utils.artifacts.bundle import supply
from ..plugin_utils.framework.action import ControllerAction


class ActionModule(ControllerAction):
    _requires_connection = False
    argument_spec: ClassVar[dict[str, Any]] = {}

    def work(self, params: dict[str, Any]) -> Result:
        bundle, warnings = supply.bundle_of(self), list[str]()
        if bundle is None:
            return {"images": []}
        system = supply.system_of(self)
        program.bundled_wheels(bundle.wheels(system), system.python_version)
        archives = sources.read(bundle.images, supply.cache_of(self) / "images", warnings, remember=True)
        platform = selection.platform_of(system.architecture)
        fitting = [it.path for it in archives if any(selection.fits(image, platform) for image in it.images)]
        return {"images": fitting, "warnings": warnings}
