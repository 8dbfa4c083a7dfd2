import json

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.host import state
from ansible_collections.gpunode.k8s.plugins.module_utils.host.changes import Changes

VERSION_1 = {
    "version": 1,
    "roles": {
        "cdi": {"files": ["/f"], "edited": ["/e"], "packages": ["p"], "holds": ["h"], "started": {"u": "d"}}
    },
}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "state.json"


def test_format_version_1_opens_whole_and_survives_another_roles_change(file):
    file.write_text(json.dumps(VERSION_1))
    assert state.load(file) == {"cdi": state.Record(["/f"], ["/e"], ["p"], ["h"], {"u": "d"})}
    Changes("other", False, file).own("packages", ["q"])
    assert json.loads(file.read_text())["roles"]["cdi"] == VERSION_1["roles"]["cdi"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"version": 2, "roles": {}}', "format version 2"),
        ('{"version": 1, "ro', "damaged"),
        ("[]", "damaged"),
        ('{"version": 1, "roles": {"cdi": {"files": "/f"}}}', "files is not a list"),
        ('{"version": 1, "roles": {"cdi": {"mounts": []}}}', "mounts"),
    ],
)
def test_a_state_that_cannot_be_read_is_refused_and_kept(file, text, message):
    file.write_text(text)
    with pytest.raises(GpunodeError, match=message):
        Changes("cdi", False, file).write(file.with_name("unit"), "text")
    assert file.read_text() == text
    assert not file.with_name("unit").exists()


def test_check_mode_gives_the_diff_and_writes_nothing(tmp_path, file):
    changes = Changes("cdi", True, file)
    assert changes.write(tmp_path / "unit", "new\n")
    assert changes.report.changed
    assert [(d["before"], d["after"]) for d in changes.report.diff] == [("", "new\n")]
    assert list(tmp_path.iterdir()) == []


def test_a_second_write_is_no_change(tmp_path, file):
    Changes("cdi", False, file).write(tmp_path / "unit", "text")
    again = Changes("cdi", False, file)
    assert not again.write(tmp_path / "unit", "text")
    assert not again.report.changed
    assert again.record.files == [str(tmp_path / "unit")]


def test_undo_restores_old_files_and_forgets_new_ones(tmp_path, file):
    old, new = tmp_path / "old", tmp_path / "new"
    old.write_text("before")
    changes = Changes("cdi", False, file)
    for path, text in ((old, "first"), (old, "second"), (new, "text")):
        changes.write(path, text)
    changes.undo_writes()
    assert (old.read_text(), new.exists()) == ("before", False)
    assert state.load(file)["cdi"].files == [str(old)]
