"""Plans CRI-O's drop-in on the controller, which has a TOML parser, and has the node apply it."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ....module_utils.base.errors import GpunodeError
from ....module_utils.runtime.config_files import Change
from ....module_utils.runtime.crio import node
from ....module_utils.runtime.crio.node import CrioReading, CrioUpdate
from ....module_utils.runtime.live import reads_our_specs
from ...framework.task import Task
from ...maintenance import turn
from .. import config_secrets
from ..containerd.backend import live_problems, still_missing
from ..containerd.validation import is_the_operators
from ..contract import ROLE, DesiredConfig, RuntimeState
from . import planner
from .effective import SOCKET, CrioConfig, default_root, release_of
from .planner import CrioInputs, CrioPlan


@dataclass(frozen=True)
class CrioBackend:
    """A node's CRI-O, with its config parsed."""

    task: Task
    reading: CrioReading
    version: str
    inputs: CrioInputs
    address: str
    validates: bool
    """Whether the node has a binary of this release. Another would judge the config by the wrong rules."""

    @classmethod
    def parse(cls, task: Task, reading: CrioReading) -> CrioBackend:
        at = reading.installation
        version = at.version or reading.version
        if not version:
            raise GpunodeError("crio is not on the node's PATH. Set `executable` or `crio_version`.")
        inputs = CrioInputs(reading.files, reading.flags, release_of(version), reading.on_path)
        address = at.address or inputs.config(inputs.ours).values["listen"]
        if at.service and address not in (at.address, SOCKET):
            # The node cannot parse the config, so it asked at the usual socket.
            return cls.parse(task, task.node.unlogged.read(node.read, replace(at, address=address)))
        validates = reading.version is not None and release_of(reading.version) == inputs.release
        return cls(task, reading, version, inputs, address, validates)

    @property
    def rejection(self) -> str | None:
        """Why the binary does not load the config."""
        said = self.reading.rejection if self.validates else None
        return said and config_secrets.scrub(said, self.reading.files.texts.values())

    def converge(self, wanted: DesiredConfig) -> RuntimeState:
        """Write the drop-in, and restart a daemon that would then run with other settings than it has."""
        task, reading, service = self.task, self.reading, self.reading.installation.service
        plan = planner.plan(self.inputs, wanted)
        if wanted.present:
            missing = still_missing(task, reading.missing, wanted.nvidia_binary)
            for fault in planner.missing_files(plan.after, missing):
                raise GpunodeError(fault)
        restarted = self._apply(plan, present=wanted.present)
        task.report.changed |= bool(reading.files.leftovers)
        if plan.text != self.inputs.ours:
            task.report.diff += config_secrets.diffs(
                [Change(reading.files.ours, self.inputs.ours, plan.text)]
            )
        task.warn(*plan.warnings)
        if service and wanted.present and not (reading.live or reading.stopped or restarted):
            task.warn(
                f"The config is right, but {service} does not answer on {self.address} to confirm it. "
                f"See `systemctl status {service}`."
            )
        files = [reading.files.ours] if plan.text else []
        return replace(_configured(plan.after), restarted=restarted, files=files)

    def _apply(self, plan: CrioPlan, *, present: bool) -> bool:
        """Returns whether the service was restarted."""
        reading, live, files = self.reading, self.reading.live, self.reading.files
        stale = bool(live and (plan.needed.lacking(live) or (present and live.faults)))
        restart = plan.before != plan.after or stale or reading.restart_owed
        rejected = present and self.rejection is not None
        if not (restart or files.leftovers or plan.text != self.inputs.ours or rejected):
            return False
        expected, root = plan.after.as_live(), default_root(self.inputs.release)
        update = CrioUpdate(files, plan.text, self.validates, restart, expected, plan.needed, root)
        at = replace(reading.installation, address=self.address)
        restarts = bool(restart and at.service and not reading.stopped)
        with turn.restarting(self.task, restarts), config_secrets.scrubbing(files.texts.values()):
            return self.task.node.unlogged.change(ROLE, node.apply, at, update)

    def observe(self) -> RuntimeState:
        """A setting counts if it works now and would after a restart."""
        reading, config = self.reading, self.inputs.config(self.inputs.ours)
        written = config.as_live()
        live = reading.live or written
        problems = [
            *planner.faults(config, reading.on_path),
            *planner.missing_files(config, reading.missing),
        ]
        if self.rejection is not None and not problems:
            problems = [self.rejection]
        return replace(
            _configured(config),
            cdi=all(each.cdi and reads_our_specs(each.spec_dirs) for each in (written, live)),
            nri=bool(written.sockets) and live.serves(written.sockets[0]),
            default_runtime=live.default_runtime,
            runtimes=sorted(written.handlers.keys() & live.handlers.keys()),
            files=[reading.files.ours] if self.inputs.ours else [],
            problems=problems or live_problems(reading.live),
        )


def _configured(config: CrioConfig) -> RuntimeState:
    live = config.as_live()
    return RuntimeState(
        cdi=live.cdi,
        nri=bool(live.sockets),
        nri_socket=config.values["nri_listen"],
        default_runtime=live.default_runtime,
        runtimes=sorted(live.handlers),
        spec_dirs=live.spec_dirs,
        operator_handlers=sorted(
            name for name, it in live.handlers.items() if is_the_operators(it.get("runtime_path"))
        ),
    )
