"""health.json and quarantine.json."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpunode.health import quarantine, store
from gpunode.health.fault_tracker import FaultRecord, GpuRecord, ResetIndicators
from gpunode.module_utils.base.errors import GpunodeError
from gpunode.module_utils.gpu.faults import Fault, FaultKind

RECORDS = {
    "GPU-0": GpuRecord(
        [FaultRecord("MIG-1", "xid", 95, "XID 95.", 12.5)], ResetIndicators("boot", energy=9), 1, 3
    )
}
DAMAGED = [b"", b"\xff\x00", b"[]", b'{"gpus": {}}', b'{"version": 1}']
NEWER = b'{"version": 2, "gpus": {}}'


def entry(**changes):
    return json.dumps({"version": 1, "gpus": {"GPU-0": {"faults": [], "marks": {}, **changes}}}).encode()


def test_records_come_back_as_they_were_saved(state_dir, eventually):
    first = store.Store(state_dir)
    assert first.open() == {}
    first.save(RECORDS)

    eventually(
        lambda: store.read_faults(state_dir) == {"MIG-1": Fault(FaultKind.XID, "MIG-1", "XID 95.", 95)}
    )
    assert store.Store(state_dir).open() == RECORDS
    assert first.problems == ()


@pytest.mark.parametrize(
    "content",
    [
        *DAMAGED,
        entry(strikes="2"),
        entry(marks={"energy": "9"}),
        entry(faults=[{}]),
        entry(recovered_at=1e999),
    ],
)
def test_an_unusable_health_file_is_kept_aside_and_named(tmp_path, content, eventually):
    (tmp_path / "health.json").write_bytes(content)
    (tmp_path / "health.json.unusable-1").write_text("earlier")
    with pytest.raises(GpunodeError, match=r"health\.json"):
        store.read_faults(tmp_path)

    opened = store.Store(tmp_path)
    assert opened.open() == {}

    eventually(lambda: "health.json.unusable-2" in opened.problems[0])
    assert (tmp_path / "health.json.unusable-2").read_bytes() == content
    assert (tmp_path / "health.json.unusable-1").read_text() == "earlier"


def test_a_newer_health_file_stays_and_the_plugin_does_not_start(boot, gpunode, state_dir, tmp_path):
    state_dir.mkdir()
    (state_dir / "health.json").write_bytes(NEWER)

    done = gpunode(boot("a100"), "serve", "--kubelet-socket", str(tmp_path / "kubelet.sock"))

    assert (done.returncode, "health.json has format version 2" in done.stderr) == (1, True)
    assert [path.read_bytes() for path in state_dir.glob("health.json*")] == [NEWER]


def test_a_folder_that_cannot_be_written_is_a_problem_until_it_can(state_dir, eventually, monkeypatch):
    monkeypatch.setattr(store, "_RETRY_SECONDS", 0.01)
    state_dir.touch()
    opened = store.Store(state_dir)
    opened.open()
    opened.save(RECORDS)
    eventually(lambda: "Cannot write" in "".join(opened.problems))

    state_dir.unlink()
    eventually(lambda: not opened.problems and store.read_records(state_dir) == RECORDS)


@pytest.mark.parametrize(
    "content",
    [*DAMAGED, NEWER, b'{"version": 1, "gpus": {"0": ""}}', b'{"version": 1, "gpus": {}, "gups": {}}'],
)
def test_a_damaged_quarantine_file_releases_nothing_and_is_not_overwritten(tmp_path, content):
    with quarantine.editing(tmp_path) as orders:
        orders.gpus["GPU-0"] = "fan"
    running = quarantine.QuarantineWatch(tmp_path)
    running.look()
    (tmp_path / "quarantine.json").write_bytes(content)

    assert running.look()
    assert running.listed.gpus == {"GPU-0": "fan"}
    assert "quarantine.json" in running.problem
    with (
        pytest.raises(GpunodeError, match="format version 2" if content == NEWER else "delete it"),
        quarantine.editing(tmp_path),
    ):
        pass
    assert (tmp_path / "quarantine.json").read_bytes() == content


def test_a_quarantine_file_from_an_editor_is_read(tmp_path):
    (tmp_path / "quarantine.json").write_bytes(b'\xef\xbb\xbf{"version": 1,\r\n"gpus": {"GPU-0": "fan"}}\r\n')

    assert quarantine.read(tmp_path) == {"GPU-0": "fan"}


def test_commands_at_the_same_time_lose_no_order(state_dir):
    def add(number):
        with quarantine.editing(state_dir) as orders:
            orders.gpus[f"GPU-{number}"] = ""

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add, range(8)))

    assert len(quarantine.read(state_dir)) == 8
