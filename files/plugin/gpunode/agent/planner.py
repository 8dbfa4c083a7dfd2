"""Decides what is offered, from the config, the hardware, the CDI specs and what pods hold.

It reads the specs to find the devices that they do not give rightly. The plugin writes none.
"""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ..health.readings import Observation
from ..module_utils.base.errors import GpunodeError
from ..module_utils.base.files import version_of
from ..module_utils.base.paths import MIG_LAYOUT, OBSTACLES
from ..module_utils.cdi import coverage
from ..module_utils.gpu.faults import FaultKind, faults_of
from ..module_utils.gpu.inventory import Device, Gpu, Inventory
from ..module_utils.gpu.numbering import NO_MINOR
from ..module_utils.plugin_config.imex import imex_channels
from ..module_utils.plugin_config.model import Config
from ..module_utils.sharing.changeover import as_held, change_over
from ..module_utils.sharing.offers import Hold, Offers
from ..module_utils.sharing.resources import plan_offers, remarks, unmatched
from .state import Allocator, NodeState
from .watches import LayoutWatch, ObstacleWatch, ReservationWatch, withheld

log = logging.getLogger(__name__)
Defined = Mapping[str, frozenset[str]]


class _Specs:
    def __init__(self, config: Config) -> None:
        self._directories = config.cdi_spec_dirs
        self._cache: tuple[object, Defined] = (None, {})

    def defined(self) -> Defined:
        """The plugin's names that the runtime resolves now. The same object, until a file changes."""
        versions = [
            (path, version_of(path)) for directory in self._directories for path in _entries(directory)
        ]
        cached_for, defined = self._cache
        if versions != cached_for:
            try:
                defined = coverage.plugin_devices(self._directories)
            except GpunodeError as error:
                log.error("%s", error)
                defined = {}
            self._cache = (versions, defined)
        return defined


def gaps(devices: Iterable[Device], config: Config, defined: Defined) -> dict[str, str]:
    """Why the runtime could not be given a device just now, by UUID."""
    if not config.uses_cdi:
        return {}
    return coverage.gaps({it.uuid: it for it in devices if it.gpu.minor != NO_MINOR}, defined)


def _entries(directory: Path) -> list[Path]:
    with suppress(OSError):
        return sorted(directory.iterdir())
    return []


class Planner:
    """Makes each new `state`. One thread calls the methods, and any may read `state`.

    An adapter holds `changed` from checking an allocation until it has recorded it, so that no changeover
    or reservation comes in between.
    """

    def __init__(self, config: Config, allocator: Allocator) -> None:
        self.state = NodeState(config)
        self.changed = threading.Condition()
        self.specs = _Specs(config)
        self.metrics_problem: str | None = None
        self._layout = LayoutWatch(MIG_LAYOUT)
        self._obstacles = ObstacleWatch(OBSTACLES)
        self._allocator = allocator
        self._awaited: frozenset[Hold] = frozenset()
        self._reservations = ReservationWatch(config, allocator)
        self._config = config
        self._proposal: Config | None = None
        self._config_error: str | None = None
        self._planned_for: object = None
        self._wanted: Offers = {}
        self._shaped: Offers = self._wanted  # What the state was last made from.
        self._layout_problems: Sequence[str] = ()
        self._inputs: tuple[object, ...] = ()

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

    def update(self, seen: Observation) -> None:
        if self._planned_for != (seen.inventory,):
            self._plan(seen.inventory)
            self._planned_for = (seen.inventory,)
        awaited = self._allocator.awaited(self._wanted) if seen.inventory else self._awaited
        # While pods are awaited, polling the checkpoint would break the boot's lease on it.
        polls = bool(self.state.waiting) and not awaited
        reshape = self._wanted is not self._shaped or awaited != self._awaited or polls
        self._awaited = awaited
        defined = self.specs.defined() if self._config.uses_cdi else {}
        partitioned = self._layout.partitioned(seen.inventory)
        obstacles = self._obstacles.affecting(self._config)
        metrics = [problem] if (problem := self.metrics_problem) else []
        inputs = (
            metrics,
            obstacles,
            seen,
            self._config,
            self._config.text,
            self._config_error,
            defined,
            partitioned,
        )
        reserved, doubt = self._reservations.look(), self._reservations.problem
        ask = reshape or not self._reservations.is_settled(reserved)
        if not ask and (*inputs, reserved, doubt) == self._inputs:
            return
        self._inputs, self._shaped = (*inputs, reserved, doubt), self._wanted
        if ask:
            self._allocator.refresh()
        with self.changed:
            old = self.state
            offers, waiting, held = (
                self._change_over(seen.inventory) if reshape else (old.offers, old.waiting, old.held)
            )
            returning = self._returning(seen.inventory)
            units = [it.device for each in (*offers.values(), *returning.values()) for it in each]
            missing, unpartitioned = gaps(units, self._config, defined), withheld(units, partitioned)
            blocked = {unit.gpu.uuid: obstacles[0].reason for unit in units} if obstacles else {}
            unknown = {unit.gpu.uuid: doubt for unit in units} if doubt else {}
            faults = {
                **faults_of(FaultKind.HOLDERS_UNKNOWN, unknown),
                **faults_of(FaultKind.OBSTACLE, blocked),
                **faults_of(FaultKind.CDI_SPEC, missing),
                **faults_of(FaultKind.MIG_LAYOUT, unpartitioned),
                **seen.faults,
            }
            first_of_each = (
                *filter(None, [doubt]),
                *(it.reason for it in obstacles),
                *list(missing.values())[:1],
                *list(unpartitioned.values())[:1],
            )
            blind = [self._allocator.problem] if waiting and self._allocator.problem else []
            new = NodeState(
                config=self._config,
                inventory=seen.inventory,
                offers=offers,
                obstacles=obstacles,
                faults=faults,
                quarantined=seen.quarantined,
                spec_gaps=frozenset(missing),
                waiting=waiting,
                held=held,
                returning=returning,
                reservations=reserved,
                contested=self._reservations.contested(reserved, self._allocator.held(), seen.inventory),
                config_error=self._config_error,
                problems=(*seen.problems, *self._layout_problems, *first_of_each, *blind, *metrics),
            )
            if new != old or new.config.text != old.config.text:
                self.state = new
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
            # As in the middle of a MIG change. The GPUs that it has not touched stay available.
            self._wanted = _only(self._wanted, lambda gpu: gpu in inventory.gpus)
            self._layout_problems = [str(error)]

    def _adopt(self, inventory: Inventory, config: Config) -> None:
        """Raises GpunodeError, and then changes nothing."""
        wanted = plan_offers(inventory, config)
        self._allocator.require_servable(wanted, config)
        self._layout_problems = [*unmatched(inventory, config), *remarks(inventory, config)]
        self._config, self._wanted = config, wanted

    def _change_over(self, inventory: Inventory | None) -> tuple[Offers, frozenset[str], frozenset[Hold]]:
        assert inventory, "Nothing is wanted before NVML has started."
        held = self._allocator.held() | self._awaited
        offers, waiting = change_over(self._wanted, inventory, held)
        offers = {**dict.fromkeys(self._returning(inventory), ()), **offers}
        return (
            # The same object while nothing changes, so that what an adapter has made of it stays valid.
            self.state.offers if offers == self.state.offers else offers,
            waiting,
            frozenset(hold for hold in held if hold.uuid in waiting),
        )

    def _returning(self, inventory: Inventory | None) -> Offers:
        if not (inventory and self._awaited):
            return {}
        return _only(as_held(inventory, self._awaited), lambda gpu: gpu.uuid not in inventory.missing)


def _only(offers: Offers, keep: Callable[[Gpu], bool]) -> Offers:
    kept = {name: tuple(it for it in each if keep(it.device.gpu)) for name, each in offers.items()}
    return {name: each for name, each in kept.items() if each}
