"""Writes each new view to the log and the disk, on a thread of its own because a disk can stall."""

from __future__ import annotations

import logging
import threading
from dataclasses import replace

from ..module_utils.gpu.imex import imex_remarks
from ..module_utils.plugin_config.model import Config
from .planner import Planner
from .report import Publisher
from .view import View

log = logging.getLogger(__name__)


def start(planner: Planner) -> threading.Thread:
    thread = threading.Thread(target=_run, args=(planner,), name="announcer", daemon=True)
    thread.start()
    return thread


def _run(planner: Planner) -> None:
    old = View(planner.view.config)
    publisher = Publisher(old.config.state_dir)
    _log_notices(old.config)
    while True:
        with planner.changed:
            while planner.view is old:
                planner.changed.wait()
            new = planner.view
        _log_changes(old, new)
        publisher.publish(new)
        if _specs_are_due(old, new):
            planner.specs.request_refresh()
        old = new


def _log_notices(config: Config) -> None:
    for notice in (*config.notices, *imex_remarks(replace(config, imex_required=False))):
        log.warning("%s", notice)


def _log_changes(old: View, new: View) -> None:
    if new.config != old.config:
        log.info("Applied the new config from %s", new.config.file)
        _log_notices(new.config)
    for uuid, reason in new.unhealthy.items():
        if old.unhealthy.get(uuid) != reason:
            log.warning("%s is unhealthy: %s", uuid, reason)
    for uuid in old.unhealthy.keys() - new.unhealthy.keys():
        log.info("%s is healthy again", uuid)
    for uuid in new.waiting - old.waiting:
        log.warning("%s is in use, and changes over when its pods have ended", uuid)


def _specs_are_due(old: View, new: View) -> bool:
    """Not when a GPU fails: the generator would open it, or load a driver that the admin is unloading."""

    def described(view: View) -> object:
        config, gpus = view.config, view.inventory.gpus if view.inventory else ()
        return gpus, config.gdrcopy, config.gds, config.mofed, config.imex_channels

    recovered = old.unhealthy.keys() - new.unhealthy.keys() - old.spec_gaps
    return bool(recovered or new.spec_gaps - old.spec_gaps) or described(old) != described(new)
