"""One change of a node's layout: refused as a whole, or made while nothing can take its GPUs."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..base.errors import GpunodeError
from ..base.paths import PLUGIN_STATE
from ..base.words import some
from ..cdi.spec_files import spec_lock
from ..gpu.inventory import Gpu
from ..gpu.mig_geometry import Survey
from ..gpu.nvml import read_inventory
from ..gpu.nvml.mig_geometry import process_ids, read_survey
from ..maintenance import holders
from ..maintenance.holders import Holder
from . import apply
from . import pause as mig_pause
from .daemons import HARMLESS, Daemons
from .model import Target
from .plan import Step, plan

REFUSED = "The MIG layout was refused, and no GPU was changed."
# The kubelet enters a device in its books just after the plugin has answered.
_BOOKING_SECONDS = 1


@dataclass(frozen=True)
class Outcome:
    steps: list[Step]
    """One for each target, as planned before anything changed."""
    survey: Survey
    """The state afterwards."""
    restarted: list[str] = field(default_factory=list)
    pending: dict[str, str] = field(default_factory=dict)
    """By UUID, why a GPU takes its mode only at a reboot."""

    @property
    def targets(self) -> list[Target]:
        """With the instances that they have now, for the store."""
        shapes = self.survey.shapes
        return [
            replace(
                step.target,
                instances=shapes[step.target.uuid].instances,
                device_uuids=tuple(mig.uuid for mig in shapes[step.target.uuid].gpu.mig_devices),
            )
            for step in self.steps
        ]

    @property
    def reboot_reason(self) -> str | None:
        if not self.pending:
            return None
        indices = ", ".join(str(self.survey.shapes[uuid].gpu.index) for uuid in self.pending)
        cause = next(iter(self.pending.values()))
        reason = f"GPU {indices} could not be reset, so its new MIG mode is pending until a reboot ({cause})."
        if any(step.instances is None and step.target.uuid in self.pending for step in self.steps):
            reason += " This driver lists the profiles only then, so the layout is not checked yet."
        return reason


def holders_of(
    gpus: Sequence[Gpu],
    daemons: Daemons,
    runtime_socket: str | None,
    *,
    but_plugin: bool = True,
    root: Path = Path("/"),
) -> list[Holder]:
    """Who stands in the way of a MIG change on these GPUs."""
    ignored = [*daemons.units, *HARMLESS]
    found = holders.find(runtime_socket, ignored, but_plugin=but_plugin, root=root)
    pods, pids = {it.name: it.pod for it in found}, process_ids(gpus)
    listed = [it for gpu in gpus for it in holders.computing(pids[gpu.uuid], gpu, ignored, root / "proc")]
    found.sort(key=lambda it: not it.uuids)  # Pods first, as a long list of names is cut short.
    return [
        *(replace(it, pod=pods.get(it.name)) for it in listed),
        *(it for it in found if any(map(it.holds, gpus))),
    ]


def holders_by_uuid(uuids: Sequence[str], stop_units: Sequence[str], socket: str | None) -> list[Holder]:
    return holders_of(
        [gpu for gpu in read_inventory().gpus if gpu.uuid in uuids], Daemons(stop_units), socket
    )


class Change:
    """A subclass says which GPUs are to have what."""

    def __init__(self, stop_units: Sequence[str] = (), root: Path = Path("/")) -> None:
        self.warnings: list[str] = []
        self._root = root
        self._plugin_state, self._plugin_waits = root / PLUGIN_STATE.relative_to("/"), False
        self._daemons = Daemons(stop_units, root)

    def targets(self, survey: Survey) -> list[Target]:
        raise NotImplementedError

    def objections(self, steps: Sequence[Step], survey: Survey) -> list[str]:
        """Further reasons to refuse."""
        return []

    def keep(self, outcome: Outcome) -> None:
        """Called once the GPUs have their layout, and before the device plugin is back."""

    def before_change(self, steps: Sequence[Step]) -> None:
        """Called with the steps that have passed every check, before anything is stopped."""

    def holders(self, gpus: Sequence[Gpu], *, but_plugin: bool) -> list[Holder]:
        return holders_of(gpus, self._daemons, self.runtime_socket(), but_plugin=but_plugin, root=self._root)

    def runtime_socket(self) -> str | None:
        """Where to ask for the running containers."""
        raise NotImplementedError

    def predict(self) -> Outcome:
        survey = read_survey()
        steps = self._checked(survey)
        self.warnings += [
            f"GPU {step.shape.gpu.index} has {step.shape}, and may need a reboot."
            for step in steps
            if step.switches and step.shape.pending != step.shape.enabled
        ]
        stopping = []
        if any(step.disturbs for step in steps):
            stopping = self._daemons.running(but_plugin=mig_pause.plugin_obeys(self._plugin_state))
        return Outcome(steps, survey, list(dict.fromkeys([*self._daemons.stopped(), *stopping])))

    def make(self, *, wait: bool = True) -> Outcome:
        # The plugin resumes last, when the specs and the stored layout are those of its new devices.
        with ExitStack() as pause:
            try:
                # The writers of the CDI specs would hold the GPUs, and describe a layout that is half made.
                with turn(self._root):
                    outcome = self._make(pause)
                self.keep(outcome)
            finally:
                self.warnings += self._daemons.resume(wait=wait, plugin_waits=self._plugin_waits)
        return outcome

    def busy(self, gpus: Sequence[Gpu], *, but_plugin: bool = True) -> list[str]:
        """A sentence for each of these GPUs that is in use. `but_plugin` leaves out the plugin's pod."""
        found = self.holders(gpus, but_plugin=but_plugin) if gpus else []
        names = {gpu.index: list(dict.fromkeys(it.name for it in found if it.holds(gpu))) for gpu in gpus}
        return [f"GPU {index} is in use by {some(each)}." for index, each in names.items() if each]

    def _make(self, pause: ExitStack) -> Outcome:
        survey = read_survey()
        steps = self._checked(survey)
        self.before_change(steps)
        if uuids := [step.target.uuid for step in steps if step.disturbs]:
            self._plugin_waits = pause.enter_context(mig_pause.requested(self._plugin_state, uuids))
            if running := self._daemons.running(but_plugin=self._plugin_waits):
                self._daemons.stop(running)
            if running or self._plugin_waits:
                time.sleep(_BOOKING_SECONDS)
            # A pod may have been given a device since the first look. From here on none can be.
            steps = self._checked(survey, but_plugin=self._plugin_waits)
        pending: dict[str, str] = {}
        if changing := [step for step in steps if step.differs]:
            targets = [step.target for step in steps]
            survey, pending = apply.carry_out(changing, lambda now: self._vet(targets, now))
        return Outcome(steps, survey, self._daemons.stopped(), pending)

    def _checked(self, survey: Survey, *, but_plugin: bool = True) -> list[Step]:
        steps, refusals = plan(self.targets(survey), survey)
        refusals = refusals or self.objections(steps, survey)
        if busy := self.busy([step.shape.gpu for step in steps if step.disturbs], but_plugin=but_plugin):
            refusals += [*busy, "End those and try again, or use upgrade.yml, which evicts only their pods."]
        if refusals:
            raise GpunodeError("\n".join([REFUSED, *refusals]))
        return steps

    def _vet(self, targets: Sequence[Target], survey: Survey) -> None:
        steps, refusals = plan([target for target in targets if target.uuid in survey.shapes], survey)
        if refusals := refusals or self.objections(steps, survey):
            raise GpunodeError("\n".join(refusals))
