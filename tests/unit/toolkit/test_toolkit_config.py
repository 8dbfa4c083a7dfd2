"""The edit of the toolkit's config.toml, and what the node reads back from it."""

import tomllib
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.host.changes import Changes
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.discovery import Runtime
from ansible_collections.gpunode.k8s.plugins.module_utils.toolkit.install import ConfigEdit, write_config
from ansible_collections.gpunode.k8s.plugins.module_utils.toolkit.settings import (
    MOUNTS_KEY,
    VARIABLE_KEY,
    Accepts,
    ConfigRecord,
    accepts,
    hidden_runtimes,
    takes_annotations,
)
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config.toolkit_config import (
    is_admins,
    plan,
    same_settings,
)

HARDENED, OPTED_OUT = Accepts(variable=False, mounts=True), Accepts(variable=True, mounts=True)
PREFIXES = "nvidia-container-runtime.modes.cdi.annotation-prefixes"
NO_ANNOTATIONS = "\n[nvidia-container-runtime.modes.cdi]\nannotation-prefixes = []\n"
TABLES = '\n[nvidia-container-runtime]\n  mode = "auto"  # Ours.\n  runtimes = ["runc"] # No crun.\n'
USUAL = f"#{VARIABLE_KEY} = true\n# Caf\udce9\ndisable-require = false\n{TABLES}"


def read_back(folder, text):
    (folder / "config.toml").write_bytes(text.encode("utf-8", "surrogateescape"))
    return accepts(folder / "config.toml")


def setting(key):
    forms = ["{} = true", "{}=false # Audited.", '  "{}" = true', "'{}' = false", "#{} = false", ""]
    return st.sampled_from(forms).map(lambda form: form.format(key))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    top=st.tuples(setting(VARIABLE_KEY), setting(MOUNTS_KEY), st.just("list = [\n  1,\n]")).flatmap(
        st.permutations
    ),
    stray=setting(VARIABLE_KEY),
    newline=st.sampled_from(["\n", "\r\n"]),
    mark=st.sampled_from(["", "\ufeff"]),
    wanted=st.sampled_from([HARDENED, OPTED_OUT]),
)
def test_only_our_keys_change(tmp_path_factory, top, stray, newline, mark, wanted):
    def others(text):
        lines = text.removeprefix(mark).splitlines(keepends=True)
        return [line for line in lines if "accept-nvidia" not in line or line.startswith("#")]

    before = mark + ("\n".join(top) + TABLES + stray + NO_ANNOTATIONS).replace("\n", newline)
    after, record = plan(before, ConfigRecord(), wanted, [])
    old, new = (tomllib.loads(text.removeprefix(mark)) for text in (before, after))
    assert Accepts(new.get(VARIABLE_KEY, True), new[MOUNTS_KEY]) == wanted
    assert read_back(tmp_path_factory.getbasetemp(), after) == wanted
    assert after.startswith(mark)
    assert others(after) == others(before)
    assert {key: value for key, value in {**new, **record.was}.items() if value is not None} == old
    assert plan(after, record, wanted, []) == (after, record)


def test_a_missing_file_is_made_and_recorded_as_ours(tmp_path):
    text, record = plan(None, ConfigRecord(), HARDENED, [])
    assert read_back(tmp_path, text) == HARDENED
    assert record == ConfigRecord(True, {VARIABLE_KEY: None, MOUNTS_KEY: None, PREFIXES: None})
    assert accepts(tmp_path / "absent.toml") == Accepts(variable=True, mounts=False)


def test_the_opt_out_takes_our_line_back():
    hardened, record = plan(USUAL, ConfigRecord(), HARDENED, [])
    assert plan(hardened, record, OPTED_OUT, [])[0] == plan(USUAL, ConfigRecord(), OPTED_OUT, [])[0]


def test_annotations_ask_for_nothing_until_the_opt_out_restores_the_admins_prefixes():
    own = NO_ANNOTATIONS.replace("[]", '["nvidia.cdi.k8s.io/"]')
    hardened, record = plan(own, ConfigRecord(), HARDENED, [])
    assert hardened.endswith(NO_ANNOTATIONS)
    assert plan(hardened, record, OPTED_OUT, [])[0].endswith(own)


def test_the_record_keeps_the_first_value_through_a_later_edit():
    _, record = plan(f"{MOUNTS_KEY} = false\n", ConfigRecord(), HARDENED, [])
    assert plan("", record, HARDENED, [])[1].was[MOUNTS_KEY] is False


@pytest.mark.parametrize(("text", "listed"), [(USUAL, ["runc"]), ("", ["runc", "crun"])])
def test_a_hidden_runtime_goes_last(text, listed):
    after, record = plan(text, ConfigRecord(), HARDENED, ["/opt/runc"])
    assert tomllib.loads(after)["nvidia-container-runtime"]["runtimes"] == [*listed, "/opt/runc"]
    assert plan(after, record, HARDENED, ["/opt/runc"])[0] == after


def test_runtimes_are_hidden_only_where_no_name_finds_one(tmp_path):
    (tmp_path / "runc").touch(0o755)
    containerd = Runtime("containerd", None, f"{tmp_path}/containerd", None, None)
    rke2 = replace(containerd, distribution="rke2", data_dir="/data")
    assert hidden_runtimes(containerd, searched=f"{tmp_path}/elsewhere") == [f"{tmp_path}/runc"]
    assert hidden_runtimes(rke2, searched=f"{tmp_path}/elsewhere") == ["/data/bin/runc"]
    assert hidden_runtimes(rke2, searched=str(tmp_path)) == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a = 1\n\nmode = legacy\n", "is not valid TOML: .*line 3"),
        (f"{MOUNTS_KEY} = true\n{MOUNTS_KEY} = true\n", "is not valid TOML: .*line 2"),
        (f'{VARIABLE_KEY} = "false"\n', "must be true or false, without quotes"),
        ('[nvidia-container-runtime]\nruntimes = "runc"\n', "runtimes must be a list"),
        ("nvidia-container-runtime = 1\n", "must be a table"),
        ("a\0 \0=\0", "UTF-16"),
    ],
)
def test_a_bad_file_is_refused_by_name(text, message):
    with pytest.raises(GpunodeError, match=rf"config\.toml.*{message}"):
        plan(text, ConfigRecord(), HARDENED, [])


def test_a_rewrite_is_told_from_a_change():
    assert same_settings("a = 1 # One.\n", "#b = 2\na = 1\n[empty]\n")
    assert not same_settings("a = 1\n", "a = 1\nb = 2\n")


def test_the_node_writes_only_over_the_text_that_was_planned_on(tmp_path):
    config, stored = tmp_path / "config.toml", tmp_path / "record.json"
    changes = Changes("container_toolkit", False, tmp_path / "state.json")
    text, record = plan(None, ConfigRecord(), HARDENED, [])
    write_config(changes, ConfigEdit(None, text, record), config, stored)
    assert (accepts(config), ConfigRecord.read(stored)) == (HARDENED, record)
    with pytest.raises(GpunodeError, match="changed while it was being edited"):
        write_config(changes, ConfigEdit(None, "", record), config, stored)
    assert config.read_text() == text


@pytest.mark.parametrize(("text", "message"), [("[]", "is damaged"), ('{"version": 2}', "format version 2")])
def test_a_record_that_cannot_be_read_is_refused(tmp_path, text, message):
    (tmp_path / "record.json").write_text(text)
    with pytest.raises(GpunodeError, match=message):
        ConfigRecord.read(tmp_path / "record.json")


@pytest.mark.parametrize(
    ("value", "takes"), [("[]", False), ("[ # None.\r\n]", False), ('["a/"]', True), ('["a/"] # = []', True)]
)
def test_the_node_reads_the_annotation_prefixes(tmp_path, value, takes):
    path = tmp_path / "config.toml"
    assert takes_annotations(path)
    path.write_text("# annotation-prefixes = []" + NO_ANNOTATIONS.replace("[]", value))
    assert takes_annotations(path) == takes


def test_the_file_of_a_killed_run_is_not_taken_for_the_admins():
    ours, _ = plan(None, ConfigRecord(), HARDENED, ["/opt/runc"])
    assert not is_admins(ours, HARDENED, ["/opt/runc"])
    assert not is_admins(None, HARDENED, [])
    assert is_admins(f"# Mine.\n{ours}", HARDENED, ["/opt/runc"])
