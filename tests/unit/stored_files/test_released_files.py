"""What release 0.1.0 stored opens whole: written again, it holds the same."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.driver import journal
from ansible_collections.gpunode.k8s.plugins.module_utils.host import state
from ansible_collections.gpunode.k8s.plugins.module_utils.lifecycle import preflight
from ansible_collections.gpunode.k8s.plugins.module_utils.mig import layout
from ansible_collections.gpunode.k8s.plugins.module_utils.toolkit import settings
from gpunode.health import quarantine, store

RELEASED = Path(__file__).parents[2] / "released/0.1.0"


def as_json(value):
    return json.loads(json.dumps(value, default=asdict))


def driver(path):
    return as_json(journal.load(json.loads(path.read_text())["boot_id"], path))


READERS = {
    "var/lib/gpunode/state.json": lambda path: {"roles": as_json(state.load(path))},
    "var/lib/gpunode/driver.json": driver,
    "var/lib/gpunode/toolkit-config.json": lambda path: json.loads(settings.ConfigRecord.read(path).text),
    "var/lib/gpunode/plugin/health.json": lambda path: {"gpus": as_json(store.read_records(path.parent))},
    "var/lib/gpunode/plugin/quarantine.json": lambda path: as_json(quarantine.read_list(path.parent)),
    "etc/gpunode/mig.json": lambda path: json.loads(layout.text_of(layout.load(path))),
}


@pytest.mark.parametrize("name", READERS)
def test_a_stored_file_opens_whole(tmp_path, name):
    path = Path(shutil.copy(RELEASED / name, tmp_path))
    assert {"version": 1, **READERS[name](path)} == json.loads(path.read_text())


def test_preflight_accepts_them():
    assert list(preflight.stored_file_problems(RELEASED)) == []
