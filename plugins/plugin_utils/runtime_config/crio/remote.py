"""A node's CRI-O as the controller reaches it: survey its files and daemon, then apply a plan."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from ....module_utils.base.entry import Result
from ....module_utils.base.errors import GpunodeError
from ....module_utils.base.packing import unpack
from ....module_utils.runtime.crio.files import Files
from ....module_utils.runtime.crio.node import Order
from ....module_utils.runtime.live import Live
from ...framework.task import Task
from ...maintenance import turn
from .. import config_secrets
from .effective import SOCKET, default_root, release_of
from .planner import Node, Plan


@dataclass(frozen=True)
class Survey:
    node: Node
    version: str
    address: str
    live: Live | None
    """None without a service, and while it does not answer."""
    stopped: bool
    restart_owed: bool
    validates: bool
    """Whether the node has a binary of this release. Another would judge the config by the wrong rules."""
    rejection: str | None
    """Why that binary does not load the config."""
    missing: list[str]
    """The paths in the config that do not exist. Without a service they are not looked for."""


@dataclass(frozen=True)
class Remote:
    """The fields but `version` are the options of crio_files."""

    task: Task
    path: str | None = None
    config_dir: str | None = None
    executable: str | None = None
    service: str | None = None
    address: str | None = None
    version: str | None = None
    """The release to plan for, in place of the binary's."""

    def survey(self) -> Survey:
        found = self._call()
        version = self.version or found["version"]
        if not version:
            raise GpunodeError("crio is not on the node's PATH. Set `executable` or `crio_version`.")
        release = release_of(version)
        node = Node(Files(**unpack(found["files"])), found["flags"], release, found["on_path"])
        address = self.address or node.config(node.ours).values["listen"]
        if self.service and address not in (self.address, SOCKET):
            # The node cannot read the config, so it asked at the usual socket.
            return replace(self, address=address).survey()
        validates = bool(found["version"]) and release_of(found["version"]) == release
        rejection = found["rejection"] if validates else None
        return Survey(
            node=node,
            version=version,
            address=address,
            live=Live(**found["live"]) if found["live"] else None,
            stopped=found["stopped"],
            restart_owed=found["restart_owed"],
            validates=validates,
            rejection=rejection and config_secrets.scrub(rejection, node.files.texts.values()),
            missing=found["missing"],
        )

    def apply(self, survey: Survey, plan: Plan, *, present: bool) -> tuple[bool, bool]:
        """Returns whether anything changed, and whether the service was restarted."""
        live = survey.live
        stale = bool(live and (plan.needed.lacking(live) or (present and live.faults)))
        restart = plan.before != plan.after or stale or survey.restart_owed
        files = survey.node.files
        rejected = present and survey.rejection is not None
        if not (restart or files.leftovers or plan.text != survey.node.ours or rejected):
            return False, False
        expected, root = plan.after.as_live(), default_root(survey.node.release)
        order = Order(files, plan.text, survey.validates, restart, expected, plan.needed, root)
        restarts = bool(restart and self.service and not survey.stopped)
        with turn.restarting(self.task, restarts), config_secrets.scrubbing(files.texts.values()):
            done = replace(self, address=survey.address)._call(order=order.pack())
        return done["changed"], done["restarted"]

    def _call(self, **arguments: Any) -> Result:
        names = ("path", "config_dir", "executable", "service", "address")
        given = {name: value for name in names if (value := getattr(self, name))}
        return self.task.on_node_unlogged("crio_files", **given, **arguments)
