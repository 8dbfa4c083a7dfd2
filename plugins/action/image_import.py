"""Reads the controller's archives, and sends a node those images that it says it lacks."""

from __future__ import annotations

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, ClassVar

from ansible import constants

from ..module_utils.base.entry import Result
from ..module_utils.base.errors import GpunodeError
from ..module_utils.base.packing import pack
from ..module_utils.images import request, selection, sources
from ..module_utils.images.model import Archive
from ..module_utils.images.sync import Parcel
from ..plugin_utils.artifacts import partial_archive
from ..plugin_utils.framework.action import ControllerAction
from ..plugin_utils.settings import user_files


class ActionModule(ControllerAction):
    argument_spec: ClassVar[dict[str, Any]] = {
        **request.OPTIONS,
        "cache_dir": {"type": "path", "default": "~/.cache/gpunode"},
    }

    def work(self, params: dict[str, Any]) -> Result:
        request.check(params)
        if not (params["src"] or params["names"]):
            raise GpunodeError("No image is given. Set src, or names with state: absent.")
        cache = Path(params.pop("cache_dir"), "images")
        arguments = {name: value for name, value in params.items() if value is not None}
        warnings: list[str] = []
        archives: list[Archive] = []
        if params["src"] and not params["remote_src"]:
            paths = [user_files.find(self, "src", path) for path in params["src"]]
            archives = sources.read(paths, cache, warnings, remember=True)
            arguments["archives"] = pack([asdict(replace(archive, members={})) for archive in archives])
            arguments["staging"] = self.staging
        answers = [self.on_node("node_images", **arguments)]
        sizes = [parcel["size"] for parcel in answers[0]["parcels"]] if self._task.check_mode else []
        while answers[-1]["parcels"] and not self._task.check_mode:
            if len(sizes) == len(archives):
                raise GpunodeError("Images left the node during the import. Stop what removes them.")
            parcel = Parcel(**answers[-1]["parcels"][0])
            file = self._file(parcel, archives, answers[-1]["platform"], params["default_name"])
            copy = self.send(file, f"images-{len(sizes)}")
            sizes.append(file.stat().st_size)
            answers.append(self.on_node("node_images", **arguments, arrived={parcel.path: copy}))
        changed = {image["name"] for answer in answers for image in answer["images"] if image["changed"]}
        return {
            "changed": any(answer["changed"] for answer in answers),
            "images": [{**image, "changed": image["name"] in changed} for image in answers[-1]["images"]],
            "transferred": sum(sizes),
            "diff": [entry for answer in answers for entry in answer["changes"]],
            "warnings": list(
                dict.fromkeys([*warnings, *(it for answer in answers for it in answer["notices"])])
            ),
        }

    def _file(self, parcel: Parcel, archives: list[Archive], platform: str, default_name: str | None) -> Path:
        if parcel.whole:
            return Path(parcel.path)
        chosen = [
            it for it in selection.select(archives, platform, default_name) if it.image.name in parcel.names
        ]
        # Ansible removes that folder when the run ends.
        return partial_archive.pack(
            chosen[0].archive, [it.image for it in chosen], Path(constants.DEFAULT_LOCAL_TMP)
        )
