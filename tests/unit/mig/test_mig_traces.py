import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.base import paths
from ansible_collections.gpunode.k8s.plugins.module_utils.host import state
from ansible_collections.gpunode.k8s.plugins.module_utils.mig import traces


def place(root, path):
    file = root / str(path).lstrip("/")
    file.parent.mkdir(parents=True, exist_ok=True)
    return file


def test_a_node_that_has_no_layout_has_none(tmp_path):
    assert not traces.found(tmp_path)
    state.save(place(tmp_path, paths.STATE_FILE), {"mig": state.Record(), "cdi": state.Record(files=["/a"])})
    assert not traces.found(tmp_path)


@pytest.mark.parametrize(
    "path", [paths.MIG_LAYOUT, paths.MIG_STOPPED_UNITS, "/etc/systemd/system/gpunode-mig.service"]
)
def test_each_file_is_one_without_a_record(tmp_path, path):
    place(tmp_path, path).touch()
    assert traces.found(tmp_path)


@pytest.mark.parametrize("record", [state.Record(files=["/a"]), state.Record(started={"a.service": "1"})])
def test_a_record_is_one_without_its_files(tmp_path, record):
    state.save(place(tmp_path, paths.STATE_FILE), {"mig": record})
    assert traces.found(tmp_path)


def test_a_damaged_state_file_is_left_for_the_role_to_report(tmp_path):
    place(tmp_path, paths.STATE_FILE).write_text("{")
    assert traces.found(tmp_path)
