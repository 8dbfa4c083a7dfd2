"""Works out what a host's plugin pod is to be, and refuses what stands in its way. It changes no cluster."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any, ClassVar

from ..module_utils.base.entry import Result
from ..module_utils.base.errors import GpunodeError
from ..module_utils.images import names
from ..plugin_utils.artifacts.bundle import supply
from ..plugin_utils.artifacts.image import build
from ..plugin_utils.framework.action import ControllerAction
from ..plugin_utils.kube import access
from ..plugin_utils.kube.daemonset import variant
from ..plugin_utils.kube.daemonset.host import Member
from ..plugin_utils.settings import variables


class ActionModule(ControllerAction):
    argument_spec: ClassVar[dict[str, Any]] = {"config": {"type": "str", "required": True}}

    def work(self, params: dict[str, Any]) -> Result:
        facts = access.facts_of(self)
        values = variables.of(self)
        if not access.joined(self):
            raise GpunodeError(
                "A DaemonSet needs a cluster, and this node has not joined one. "
                "Use device_plugin_mode: systemd until it has."
            )
        member = Member(self)
        member.fleet.refuse_anothers()
        own = None if values["device_plugin_image"] else self._own_image(values)
        image = own.name if own else names.normalise(values["device_plugin_image"])
        wanted = variant.of(values, params["config"], image, facts["kubelet"]["root"])
        before = member.fleet.variants().get(member.key or "")
        outdated = before and before.image != image and before.image.startswith(f"{build.REPOSITORY}:")
        return {
            "server": member.fleet.cluster.server,
            "node": member.name,
            "digest": wanted.digest,
            "wanted": asdict(wanted),
            "before": before and asdict(before),
            "archives": [str(own.path)] if own else [],
            "outdated_images": [before.image] if before and outdated else [],
        }

    def _own_image(self, values: dict[str, Any]) -> build.Built:
        architecture, cache = supply.system_of(self).architecture, supply.cache_of(self)
        if bundle := supply.bundle_of(self):
            return build.describe(bundle.own_image(build.file_name(architecture)), cache)
        return build.ensure(architecture, values["device_plugin_image_repositories"] or [], cache)
