"""A node's containerd as the controller reaches it: survey its files and daemon, then apply changes."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ....module_utils.base.entry import Result
from ....module_utils.base.errors import GpunodeError
from ....module_utils.base.packing import unpack
from ....module_utils.base.report import diff_entry
from ....module_utils.runtime.change import Change
from ....module_utils.runtime.containerd.node import Order
from ....module_utils.runtime.containerd.snapshot import Snapshot
from ....module_utils.runtime.live import Features, Live
from ...framework.task import Task
from ...maintenance import turn
from .. import config_secrets
from .effective import Config
from .loader import UnreadImportError, load
from .release import Release


@dataclass(frozen=True)
class Survey:
    snapshot: Snapshot
    version: str
    config: Config
    live: Live | None
    """None without a service, and while its CRI does not answer."""
    stopped: bool
    restart_owed: bool
    leftovers: bool
    validates: bool
    """Whether the node has a binary of this release. Another would judge the config by the wrong rules."""
    rejection: str | None
    """Why that binary does not load the config."""
    missing: list[str]
    """The paths in the config that do not exist. Without a service they are not looked for."""
    cgroupfs: bool
    """Whether the kubelet is known to use the cgroupfs driver."""

    @property
    def release(self) -> Release:
        return self.config.release


@dataclass(frozen=True)
class Remote:
    """The fields but `version`, `generated` and `options_files` are the options of containerd_files."""

    task: Task
    path: str
    executable: str | None = None
    service: str | None = None
    address: str | None = None
    ctr: Sequence[str] | None = None
    version: str | None = None
    """The release to plan for, in place of the binary's."""
    supervised: bool | None = None
    watched: str | None = None
    log: str | None = None
    source: str | None = None
    generated: bool = False
    """Whether a distribution writes `path` at each start."""
    options_files: Sequence[str] = ()
    """What else the service reads when it starts."""

    def survey(self, extra: Iterable[str] = ()) -> Survey:
        """Read the config with its imports, and what the `extra` paths and patterns match."""
        imports = list(extra)
        while True:
            found = self._call(imports=imports)
            version = self.version or found["version"]
            if not version:
                raise GpunodeError(
                    "containerd is not on the node's PATH. Set `executable` or `containerd_version`."
                )
            snapshot, release = Snapshot(**unpack(found["snapshot"])), Release.parse(version)
            try:
                config = Config(load(snapshot, release), release)
            except UnreadImportError as error:
                if error.pattern in imports:
                    raise
                imports.append(error.pattern)
                continue
            validates = bool(found["version"]) and Release.parse(found["version"])[:2] == release[:2]
            if validates and version.count(".") < 2:
                # The binary knows the patch level, which `version` leaves out.
                config = Config(config.files, Release.parse(found["version"]))
            rejection = found["rejection"] if validates else None
            return Survey(
                snapshot=snapshot,
                version=version,
                config=config,
                live=Live(**found["live"]) if found["live"] else None,
                stopped=found["stopped"],
                restart_owed=found["restart_owed"],
                leftovers=found["leftovers"],
                validates=validates,
                rejection=rejection and config_secrets.scrub(rejection, snapshot.texts.values()),
                missing=found["missing"],
                cgroupfs=found["cgroupfs"],
            )

    def apply(
        self,
        survey: Survey,
        changes: list[Change],
        trial: list[tuple[str, str]],
        restart: bool,
        needed: Features,
        dropped: Sequence[str] = (),
        *,
        present: bool,
    ) -> bool:
        """Returns whether the service was restarted, which it also is if a killed run owes that."""
        restart = restart or survey.restart_owed
        # The node refuses a config that its binary rejects, unless the changes cure it.
        rejected = present and survey.rejection is not None
        if not (changes or restart or survey.leftovers or rejected):
            return False
        trial = trial if survey.validates else []
        order = Order(survey.snapshot, changes, trial, restart, needed, dropped, self._inputs(survey))
        restarts = bool(self.service and not survey.stopped and (restart or (self.watched and changes)))
        with turn.restarting(self.task, restarts), config_secrets.scrubbing(survey.snapshot.texts.values()):
            return bool(self._call(order=order.pack())["restarted"])

    def _inputs(self, survey: Survey) -> list[str]:
        """An edit in a watched directory waits for no restart of ours."""
        if self.watched:
            return []
        paths = [file.path for file in survey.config.files if not (self.generated and file.path == self.path)]
        return [*paths, *self.options_files]

    def _call(self, **arguments: Any) -> Result:
        own = ("task", "version", "generated", "options_files")
        shared = {name: value for name, value in vars(self).items() if name not in own}
        given = {name: value for name, value in shared.items() if value is not None}
        return self.task.on_node_unlogged("containerd_files", **given, **arguments)


def still_missing(task: Task, missing: Iterable[str], coming: str | None) -> set[str]:
    """The missing paths, less the toolkit's program in a dry run, where an earlier role has not put it."""
    return set(missing) - ({coming, posixpath.basename(coming)} if coming and task.check_mode else set())


def diffs(changes: Iterable[Change]) -> list[dict[str, str]]:
    """The changes as `--diff` shows them, which is without the files' credentials."""

    def shown(text: str | None) -> str:
        return (text or "").encode("utf-8", "replace").decode()

    return [
        diff_entry(it.path, *config_secrets.for_diff(shown(it.before), shown(it.after))) for it in changes
    ]
