"""Gives each GPU to one pod at a time.

A reservation is stored first, and then the device plugin is awaited. It takes a reservation in under the
lock that Allocate holds, so either it objects or Allocate fails.
"""

from __future__ import annotations

import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial

from ..module_utils.base import stored
from ..module_utils.base.errors import GpunodeError
from ..module_utils.base.files import read_text, write_atomically
from ..module_utils.base.waiting import Deadline
from ..module_utils.cdi import registry
from ..module_utils.cdi.registry import Registry
from ..module_utils.host import processes
from ..module_utils.kubelet import allocations
from ..module_utils.nri import edits, identity, keys, reservations
from ..module_utils.nri.keys import DeniedError, TakenError
from ..module_utils.nri.reservations import Reservation
from . import api_pb2 as api
from .adjustment import present_in
from .availability import Availability, taken
from .flags import Settings

log = logging.getLogger(__name__)

_TIDY_SECONDS = 1


class Broker:
    """`reserve` waits for the disk. The other public methods leave their work to a thread, and never do."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._path = settings.state_dir / reservations.FILE
        self._availability = Availability(settings)
        self._grace_ends = time.monotonic() + reservations.REBOOT_GRACE_SECONDS
        self._mutex = threading.Lock()
        self._held: list[Reservation] = []
        self._uuids: dict[identity.Unit, str] = {}
        self._chores: deque[Callable[[], None]] = deque([self._load])
        self._due = threading.Event()
        threading.Thread(target=self._keep_tidy, name="reservations", daemon=True).start()

    def reserve(
        self, pod: api.PodSandbox, container: str, names: Iterable[str], specs: Registry, deadline: Deadline
    ) -> None:
        """Make these devices the pod's. Raises GpunodeError if one is unhealthy or another pod's."""
        if not (exclusive := list(filter(identity.is_exclusive, names))):
            return
        with self._mutex:
            self._tidy()
            wanted = self._wanted(pod, exclusive, specs)
            self._drop_superseded(wanted)
            try:
                self._obtain(wanted, deadline)
            except DeniedError as error:
                # A pod keeps a GPU that has a fault, but not one that has another owner.
                self._withdraw(wanted, container if isinstance(error, TakenError) else None)
                self._store()
                raise
            self._note_given(wanted, container)
            self._due.set()

    def adopt(self, running: Iterable[tuple[api.PodSandbox, api.Container]]) -> None:
        """Count the GPUs of containers that already run, even those that have another owner too."""
        for pod, container in running:
            self._later(partial(self._adopt, pod, container))

    def listed(self, sandboxes: Collection[str]) -> None:
        """Take note of all the annotated pods that the runtime has."""
        self._later(lambda: self._drop(lambda it: not it.cgroup and it.sandbox not in sandboxes))

    def stopped(self, pod: api.PodSandbox) -> None:
        """A pod that has a cgroup may be given a new sandbox, and so has not ended yet."""
        self._later(lambda: self._drop(lambda it: not it.cgroup and it.sandbox == pod.id))

    def _obtain(self, wanted: Sequence[Reservation], deadline: Deadline) -> None:
        availability = self._availability
        for each in wanted:
            for other in self._held:
                if other.pod_uid != each.pod_uid and other.overlaps(each) and availability.stands(other):
                    raise taken(each)
        # Asked first, so that a pod which keeps trying does not make the node's allocatable flap.
        needed = [each for each in wanted if not availability.is_own(each, self._uuids)]
        before = list(self._held)
        recorded = [self._record(each) for each in needed]
        try:
            self._store()
        except GpunodeError:
            self._held = before
            raise
        # If the device plugin is late, the reservations stay for the kubelet's next try.
        availability.confirm(wanted, recorded, self._uuids, deadline)

    def _wanted(self, pod: api.PodSandbox, names: Iterable[str], specs: Registry) -> list[Reservation]:
        self._uuids = uuids = identity.uuids(specs, {})
        units = {unit: name for name in names for unit in identity.units_of(name, specs.devices[name])}
        # The specs do not name a GPU that is in MIG mode. A hung GPU can stall the kernel's answer.
        if any(unit.parent not in uuids for unit in units):
            self._uuids = uuids = identity.uuids(specs, identity.probe())
        cgroup = allocations.pod_cgroup(pod.uid)
        return [
            Reservation(
                id=os.urandom(8).hex(),
                namespace=pod.namespace,
                pod=pod.name,
                pod_uid=pod.uid,
                cdi_name=name,
                gpu=uuids.get(unit.parent, unit.gpu),
                mig=uuids.get(unit) if unit.caps else None,
                cgroup=cgroup,
                sandbox=pod.id,
                boot_id=processes.boot_id(),
            )
            for unit, name in units.items()
        ]

    def _adopt(self, pod: api.PodSandbox, container: api.Container) -> None:
        try:
            names = list(filter(identity.is_exclusive, keys.requested(pod.annotations, container.name)))
        except GpunodeError:
            return  # The plugin gave it nothing.
        own = (it for it in self._held if it.pod_uid == pod.uid and not it.predates_boot)
        if not names or any(container.name in it.containers for it in own):
            return
        specs, present = registry.resolve(self._settings.spec_dirs), present_in(container)
        if not all(name in specs.devices for name in names):
            # The specs have lost a name since, so the container's device nodes have to tell.
            names = list(filter(identity.names_one_gpu, specs.devices))
            if not names:
                raise GpunodeError(f"No CDI spec tells which GPU {pod.namespace}/{pod.name} has.")
        given = [name for name in names if edits.was_given(present, name, specs.devices[name])]
        wanted = self._wanted(pod, given, specs)
        for each in wanted:
            if not self._availability.was_allocated(each):
                self._record(each)
        self._note_given(wanted, container.name)

    def _record(self, wanted: Reservation) -> Reservation:
        """The pod's reservation of this device, which is added unless the pod has one from this boot."""
        for each in self._held:
            if _same(each, wanted) and not each.predates_boot:
                return each
        self._held = [*(each for each in self._held if not _same(each, wanted)), wanted]
        return wanted

    def _note_given(self, wanted: Sequence[Reservation], container: str) -> None:
        self._held = [
            replace(each, containers=tuple(sorted({*each.containers, container})))
            if any(_same(each, it) for it in wanted)
            else each
            for each in self._held
        ]

    def _withdraw(self, wanted: Sequence[Reservation], container: str | None) -> None:
        """Take one container off these reservations, and end those that then have none."""
        kept = []
        for each in self._held:
            if not any(_same(each, it) for it in wanted):
                kept.append(each)
            elif others := tuple(name for name in each.containers if name != container):
                kept.append(replace(each, containers=others))
        self._held = kept

    def _drop_superseded(self, wanted: Sequence[Reservation]) -> None:
        """Drop those whose name now leads to another card, and those of a namesake from before the reboot."""

        def superseded(old: Reservation) -> bool:
            successors = [it for it in wanted if (it.owner, it.cdi_name) == (old.owner, old.cdi_name)]
            if not successors or any(_same(old, it) for it in successors):
                return False
            return old.pod_uid == successors[0].pod_uid or not old.is_live()

        self._drop(superseded)

    def _drop(self, ended: Callable[[Reservation], bool]) -> None:
        self._held = [each for each in self._held if not ended(each)]

    def _later(self, chore: Callable[[], None]) -> None:
        self._chores.append(chore)
        self._due.set()

    def _load(self) -> None:
        try:
            self._held = reservations.read(self._settings.state_dir)
        except stored.DamagedFileError:
            log.warning("%s is damaged, and is written again from the running containers.", self._path)

    def _tidy(self) -> None:
        """Raises GpunodeError, and leaves the chore for the next time, while the owners cannot be told."""
        while self._chores:
            self._chores[0]()
            self._chores.popleft()
        in_grace, kept = time.monotonic() < self._grace_ends, []
        for each in self._held:
            if each.is_live():
                kept.append(replace(each, boot_id=processes.boot_id()))
            elif each.predates_boot and in_grace:
                kept.append(each)
        self._held = kept

    def _store(self) -> None:
        """Also repairs a file that was damaged or removed."""
        found, text = read_text(self._path), reservations.render(self._held)
        if found != text and (self._held or found is not None):
            write_atomically(self._path, text)

    def _keep_tidy(self) -> None:
        problem = None
        while True:
            self._due.clear()
            try:
                with self._mutex:
                    self._tidy()
                    self._store()
                problem = None
            except Exception as error:
                if str(error) != problem:
                    log.warning("The reservations are not up to date. %s", error)
                problem = str(error)
            self._due.wait(_TIDY_SECONDS)


def _same(one: Reservation, other: Reservation) -> bool:
    return (one.pod_uid, one.uuid) == (other.pod_uid, other.uuid)
