"""A stored file that is empty or newer is an error, and is never taken for a missing one."""

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.driver import journal
from ansible_collections.gpunode.k8s.plugins.module_utils.host import state
from ansible_collections.gpunode.k8s.plugins.module_utils.images import sync
from ansible_collections.gpunode.k8s.plugins.module_utils.lifecycle import preflight
from ansible_collections.gpunode.k8s.plugins.module_utils.toolkit import settings

READERS = [state.load, sync.load_record, settings.ConfigRecord.read, lambda path: journal.load("boot", path)]
UNUSABLE = [
    ("", "it is empty"),
    ("\n", "it is empty"),
    ("\0\0\0", "is damaged"),
    ("{}", "it has no version"),
    ('{"version": true}', "it has no version"),
    ('{"version": 0}', "no format version 0"),
    ('{"version": 2}', "format version 2, and this release reads 1"),
]


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize(("text", "cause"), UNUSABLE)
def test_each_reader_names_the_file_and_the_cause(tmp_path, read, text, cause):
    path = tmp_path / "file.json"
    path.write_text(text)
    with pytest.raises(GpunodeError, match=f"{path} .*{cause}"):
        read(path)


def found(root, name, text):
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    (root / name).write_text(text)
    return list(preflight.stored_file_problems(root))


@pytest.mark.parametrize(
    "name", ["var/lib/gpunode/driver.json", "etc/gpunode/cdi.json", "etc/gpunode/mig.json"]
)
@pytest.mark.parametrize(("text", "cause"), UNUSABLE)
def test_preflight_refuses_what_a_role_would_write_over(tmp_path, name, text, cause):
    (problem,) = found(tmp_path, name, text)
    assert name in problem
    assert cause in problem


def test_preflight_keeps_an_older_plugin_from_a_newer_ones_health_state(tmp_path):
    name = "var/lib/gpunode/plugin/health.json"
    assert "format version 2" in found(tmp_path, name, '{"version": 2}')[0]
    assert found(tmp_path, name, "") == []


def test_a_file_that_an_editor_gave_a_byte_order_mark_is_read(tmp_path):
    assert found(tmp_path, "etc/gpunode/cdi.json", '\ufeff{"version": 1, "generator": "auto"}\r\n') == []
