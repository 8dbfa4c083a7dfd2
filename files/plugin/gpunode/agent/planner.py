"""Decides what is offered, from the config, the hardware, the CDI specs and what pods hold."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from typing import Callable, TypeVar

from ..health.observation import Observation
from ..kubelet.readmission import Readmission
from ..module_utils.base.errors import GpunodeError
from ..module_utils.base.paths import MIG_LAYOUT, OBSTACLES
from ..module_utils.gpu.imex import imex_channels
from ..module_utils.gpu.inventory import Inventory
from ..module_utils.plugin_config.model import Config
from ..module_utils.sharing.changeover import Claim, claimed, offer
from ..module_utils.sharing.devices import Device, Resources, uuid_of
from ..module_utils.sharing.resources import advertised, remarks, unmatched
from .holders import Holders
from .layout_watch import LayoutWatch, withheld
from .obstacle_watch import ObstacleWatch
from .reservation_watch import ReservationWatch
from .specs import Specs, gaps
from .view import View

T = TypeVar("T")


class Planner:
    """One thread calls `update`, `propose` and `refuse`. The RPCs read `view` and call `grant`."""

    def __init__(self, config: Config) -> None:
        self.view = View(config)
        self.changed = threading.Condition()
        self.specs = Specs(config)
        self.metrics_problem: str | None = None
        self._layout = LayoutWatch(MIG_LAYOUT)
        self._obstacles = ObstacleWatch(OBSTACLES)
        self._holders = Holders(config)
        self._readmission = Readmission(config)
        self._awaited: frozenset[Claim] = frozenset()
        self._reservations = ReservationWatch(config)
        self._config = config
        self._proposal: Config | None = None
        self._config_error: str | None = None
        self._planned_for: object = None
        self._wanted: Resources = {}
        self._shaped: Resources = self._wanted  # What the view was last made from.
        self._layout_problems: Sequence[str] = ()
        self._viewed: tuple[object, ...] = ()

    def start(self, seen: Observation) -> None:
        """The first update. Raises GpunodeError for a config that this node cannot serve."""
        if seen.inventory:
            imex_channels(self._config)
            self._adopt(seen.inventory, self._config)
            self._planned_for = (seen.inventory,)
        self.update(seen)

    def propose(self, config: Config) -> None:
        """Use this config as soon as the hardware allows it."""
        self._proposal = self._config_error = None
        if (config, config.text) != (self._config, self._config.text):
            self._proposal, self._planned_for = config, None

    def refuse(self, reason: str) -> None:
        self._proposal, self._config_error = None, reason

    def grant(self, resource: str, ids: Sequence[str], answer: Callable[[View], T]) -> T:
        """Answer an Allocate, so that no changeover slips in between its checks and its record."""
        with self.changed:
            result = answer(self.view)
            self._holders.grant(resource, ids)
            return result

    def update(self, seen: Observation) -> None:
        if self._planned_for != (seen.inventory,):
            self._plan(seen.inventory)
            self._planned_for = (seen.inventory,)
        self._readmission.narrow(self._wanted)
        awaited = self._readmission.awaited() if seen.inventory else self._awaited
        # While pods are awaited, polling the checkpoint would break the boot's lease on it.
        polls = bool(self.view.waiting) and not awaited
        reshape = self._wanted is not self._shaped or awaited != self._awaited or polls
        self._awaited = awaited
        defined = self.specs.defined() if self._config.uses_cdi else {}
        cut = self._layout.cut(seen.inventory)
        obstacles = self._obstacles.affecting(self._config)
        metrics = [problem] if (problem := self.metrics_problem) else []
        inputs = (metrics, obstacles, seen, self._config, self._config.text, self._config_error, defined, cut)
        reserved, doubt = self._reservations.look(), self._reservations.problem
        ask = reshape or not self._reservations.is_settled(reserved)
        if not ask and (*inputs, reserved, doubt) == self._viewed:
            return
        self._viewed, self._shaped = (*inputs, reserved, doubt), self._wanted
        if ask:
            self._holders.ask_kubelet()
        with self.changed:
            old = self.view
            resources, waiting, held = (
                self._reshape(seen.inventory) if reshape else (old.resources, old.waiting, old.held)
            )
            returning = self._returning(seen.inventory)
            units = [device for devices in resources.values() for device in devices.values()]
            units += [device for _, device in returning]
            missing, uncut = gaps(units, self._config, defined), withheld(units, cut)
            blocked = {unit.gpu.uuid: obstacles[0].reason for unit in units} if obstacles else {}
            unknown = {unit.gpu.uuid: doubt for unit in units} if doubt else {}
            first_of_each = (
                *filter(None, [doubt]),
                *(it.reason for it in obstacles),
                *list(missing.values())[:1],
                *list(uncut.values())[:1],
            )
            blind = [self._holders.problem] if waiting and self._holders.problem else []
            new = View(
                config=self._config,
                inventory=seen.inventory,
                resources=resources,
                obstacles=obstacles,
                unhealthy={**unknown, **blocked, **missing, **uncut, **seen.unhealthy},
                quarantined=seen.quarantined,
                spec_gaps=frozenset(missing),
                waiting=waiting,
                held=held,
                returning=returning,
                reservations=reserved,
                contested=self._reservations.contested(reserved, self._holders.held(), seen.inventory),
                config_error=self._config_error,
                problems=(*seen.problems, *self._layout_problems, *first_of_each, *blind, *metrics),
            )
            if new != old or new.config.text != old.config.text:
                self.view = new
                self.changed.notify_all()

    def _plan(self, inventory: Inventory | None) -> None:
        if inventory is None:
            return
        if self._proposal:
            try:
                imex_channels(self._proposal)
                self._adopt(inventory, self._proposal)
                self._proposal = self._config_error = None
                return
            except GpunodeError as error:
                self._config_error = str(error)
        try:
            self._adopt(inventory, self._config)
        except GpunodeError as error:
            # As in the middle of a MIG change. The GPUs that it has not touched stay on offer.
            self._wanted = _untouched(self._wanted, inventory)
            self._layout_problems = [str(error)]

    def _adopt(self, inventory: Inventory, config: Config) -> None:
        """Raises GpunodeError, and then changes nothing."""
        wanted = advertised(inventory, config)
        self._layout_problems = [*unmatched(inventory, config), *remarks(inventory, config)]
        self._config, self._wanted = config, wanted

    def _reshape(
        self, inventory: Inventory | None
    ) -> tuple[Mapping[str, Mapping[str, Device]], frozenset[str], frozenset[Claim]]:
        assert inventory, "Nothing is wanted before NVML has started."
        held = self._holders.held() | self._awaited
        result = offer(self._wanted, inventory, held)
        resources = {name: {device.id: device for device in each} for name, each in result.resources.items()}
        resources = {**{name: {} for name, _ in self._returning(inventory)}, **resources}
        return (
            self.view.resources if resources == self.view.resources else resources,
            result.waiting,
            frozenset(claim for claim in held if uuid_of(claim[1]) in result.waiting),
        )

    def _returning(self, inventory: Inventory | None) -> tuple[tuple[str, Device], ...]:
        if not (inventory and self._awaited):
            return ()
        claims = claimed(inventory, self._awaited)
        return tuple(claim for claim in claims if claim[1].gpu.uuid not in inventory.missing)


def _untouched(wanted: Resources, inventory: Inventory) -> Resources:
    same = {gpu.uuid: gpu for gpu in inventory.gpus}
    kept = {
        name: tuple(device for device in devices if same.get(device.gpu.uuid) == device.gpu)
        for name, devices in wanted.items()
    }
    return {name: devices for name, devices in kept.items() if devices}
