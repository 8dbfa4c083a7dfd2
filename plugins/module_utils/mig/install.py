"""A declared MIG layout as a module's work."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..base.entry import Result
from ..base.errors import GpunodeError
from ..base.paths import MIG_LAYOUT
from ..base.prerequisites import MissingPrerequisiteError
from ..base.process import run
from ..base.report import diff_entry
from ..gpu.inventory import Gpu
from ..gpu.mig_geometry import Survey, count_devices
from ..kubelet import devices, plugin_pod
from ..maintenance.holders import Holder
from ..plugin_config.model import Config
from ..runtime.distributions.detection import detect
from . import selection, store, strategy
from .change import Change, Outcome
from .model import Rule, Target
from .plan import Step

_RIVAL = "nvidia-mig-manager.service"


@dataclass(frozen=True)
class Request:
    rules: Sequence[Rule]
    stop_units: Sequence[str] = ()
    runtime: str = "auto"
    plugin: Config | None = None
    """The config that the device plugin is to offer the layout with."""
    plugin_is_binding: bool = False
    """Whether a conflict with it is a refusal, or only a warning."""
    drained: bool = False
    """Has a dry run take the GPUs for idle."""
    prepared: bool = True
    """Whether the controller has done what `UnpreparedError` asks for."""


class UnpreparedError(Exception):
    """The change can be made, but the scheduler has to be kept off the node first. Nothing has changed."""

    def __init__(self, plugin_in_pod: bool) -> None:
        super().__init__()
        self.plugin_in_pod = plugin_in_pod


class Declared(Change):
    def __init__(self, request: Request, root: Path = Path("/")) -> None:
        super().__init__(request.stop_units, root)
        self._request, self._dry_run = request, False
        try:
            self.stored = store.load(root / MIG_LAYOUT.relative_to("/"))
        except GpunodeError as error:
            self.stored = []
            self.warnings.append(str(error))

    def targets(self, survey: Survey) -> list[Target]:
        return selection.select(self._request.rules, survey, self.stored, self.warnings)

    def objections(self, steps: Sequence[Step], survey: Survey) -> list[str]:
        plugin = self._request.plugin
        conflicts = strategy.conflicts(steps, survey, plugin) if plugin else []
        if self._request.plugin_is_binding:
            return conflicts
        self.warnings += conflicts
        return []

    def before_change(self, steps: Sequence[Step]) -> None:
        if self._request.prepared:
            return
        # A pod keeps the device nodes that it started with, so any new MIG device takes a new one.
        in_pod = any(step.differs for step in steps) and plugin_pod.is_marked()
        if in_pod or (any(step.disturbs for step in steps) and any(devices.healthy().values())):
            raise UnpreparedError(in_pod)

    def holders(self, gpus: Sequence[Gpu], *, but_plugin: bool) -> list[Holder]:
        return [] if self._dry_run and self._request.drained else super().holders(gpus, but_plugin=but_plugin)

    def runtime_socket(self) -> str | None:
        runtime = detect(self._request.runtime).runtime
        return runtime.socket if runtime else None

    def apply(self, check_mode: bool) -> Outcome | None:
        """None in a dry run on a node whose driver is not usable yet."""
        self._refuse_rival()
        self._dry_run = check_mode
        if not check_mode:
            return self.make()
        try:
            return self.predict()
        except MissingPrerequisiteError as error:
            self.warnings.append(f"The MIG layout cannot be compared with the GPUs yet. {error}")
            return None

    def result(self, outcome: Outcome | None, check_mode: bool) -> Result:
        found: Result = {
            "changed": True,
            "gpus": [],
            "restarted": [],
            "reboot_required": False,
            "reboot_reason": None,
        }
        diff = [diff_entry("MIG layout", "", "as declared, if the GPUs allow it once NVML can be asked\n")]
        if outcome:
            gpus = [_entry(step, outcome.survey, check_mode) for step in outcome.steps]
            diff = [
                diff_entry(f"GPU {gpu['index']}", f"{step.shape}\n", f"{gpu['layout']}\n")
                for step, gpu in zip(outcome.steps, gpus)
                if gpu["changed"]
            ]
            diff += [diff_entry(unit, "", "restarted\n") for unit in outcome.restarted]
            found.update(changed=bool(diff), gpus=gpus, restarted=outcome.restarted)
            found.update(reboot_required=bool(outcome.pending), reboot_reason=outcome.reboot_reason)
        return {**found, "diff": diff, "warnings": list(dict.fromkeys(self.warnings))}

    def _refuse_rival(self) -> None:
        if not (self._root / "run/systemd/system").is_dir():
            return
        if run(["systemctl", "is-enabled", _RIVAL], check=False).stdout.startswith("enabled"):
            raise GpunodeError(
                f"{_RIVAL} is enabled, and would replace this MIG layout with its own at the next boot. "
                f"Run `systemctl disable {_RIVAL}`, or leave MIG to it and declare no layout."
            )


def apply_once(request: Request, check_mode: bool, root: Path = Path("/")) -> Result:
    """Without storing the layout."""
    change = Declared(request, root)
    outcome = change.apply(check_mode)
    stored = {target.uuid: target.wish for target in change.stored}
    for step in outcome.steps if outcome else ():
        if step.differs and stored.get(step.target.uuid, step.target.wish) != step.target.wish:
            change.warnings.append(
                f"The next boot gives GPU {step.shape.gpu.index} the layout in {MIG_LAYOUT} again, and "
                "the device plugin gives out no GPU whole that is cut there. "
                "To keep this one, declare it for the role gpunode.k8s.mig."
            )
    if outcome and outcome.reboot_reason:
        change.warnings.append(outcome.reboot_reason)
    return change.result(outcome, check_mode)


def _entry(step: Step, survey: Survey, check_mode: bool) -> Result:
    now = survey.shapes[step.target.uuid]
    layout = str(step if check_mode else now)
    return {
        "index": now.gpu.index,
        "uuid": now.gpu.uuid,
        "changed": step.differs and layout != str(step.shape),
        "layout": layout,
        "profiles": dict(count_devices((step.instances or ()) if check_mode else now.instances)),
    }
