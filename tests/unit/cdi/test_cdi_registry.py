"""Which names resolve, given the files that people and programs leave in the CDI folders."""

import json

import pytest

from gpunode.module_utils.base.errors import GpunodeError
from gpunode.module_utils.cdi.registry import load, resolvable_devices, resolve


def device(name="a", **edits):
    return {"name": name, "containerEdits": edits or {"deviceNodes": [{"path": "/dev/nvidia0"}]}}


def write(path, **fields):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"cdiVersion": "0.5.0", "kind": "x.org/gpu", "devices": [device()], **fields}))


def test_a_later_folder_wins_and_a_missing_one_is_empty(tmp_path):
    write(tmp_path / "etc/a.json")
    write(tmp_path / "run/a.json", devices=[device(deviceNodes=[{"path": "/dev/x", "hostPath": "/dev/y"}])])

    found = resolvable_devices([tmp_path / "etc", tmp_path / "none", tmp_path / "run"])

    assert found == {"x.org/gpu=a": {"/dev/y"}}


def test_a_name_twice_in_one_folder_resolves_nowhere(tmp_path):
    write(tmp_path / "etc/one.json", devices=[device("a"), device("b")])
    write(tmp_path / "etc/two.yaml")
    write(tmp_path / "run/one.json")

    assert set(resolvable_devices([tmp_path / "etc", tmp_path / "run"])) == {"x.org/gpu=b"}


def test_the_files_behind_each_name_are_told(tmp_path):
    etc, run = tmp_path / "etc", tmp_path / "run"
    write(etc / "one.json", devices=[device("a"), device("b")])
    write(etc / "two.json")
    write(run / "one.json", devices=[device("a"), device("b", env=["A=b"])])
    write(run / "bad.json", comment="unknown")

    found = resolve([etc, run])

    assert found.conflicts == {"x.org/gpu=a": [etc / "one.json", etc / "two.json"]}
    assert found.overridden == {"x.org/gpu=b": [etc / "one.json"]}
    (only,) = found.devices.values()
    assert (only.path, only.device) == (run / "one.json", device("b", env=["A=b"]))
    assert "unknown field 'comment'" in found.invalid[run / "bad.json"]


def test_a_folder_under_two_names_is_no_conflict(tmp_path):
    write(tmp_path / "run/a.json")
    (tmp_path / "link").symlink_to("run")

    found = resolve([tmp_path / "run", tmp_path / "link", tmp_path / "run"])

    assert (list(found.devices), found.conflicts, found.overridden) == (["x.org/gpu=a"], {}, {})


@pytest.mark.parametrize("name", ["a.yml", "a.json.tmp", "below.json/a.json"])
def test_only_json_and_yaml_files_in_the_folder_itself_count(tmp_path, name):
    write(tmp_path / name)

    assert set(resolvable_devices([tmp_path])) == set()


def test_yaml_as_an_editor_saves_it(tmp_path):
    text = (
        "\ufeff# Ours\n---\ncdiVersion: 0.7.0\nkind: nvidia.com/gpu\ndevices:\n- name: 0\n  containerEdits:\n"
        "    additionalGids: [44]\n    hooks: [{hookName: createContainer, path: /bin/hook}]\n"
    )
    (tmp_path / "nvidia.yaml").write_bytes(text.replace("\n", "\r\n").encode())

    assert set(resolvable_devices([tmp_path])) == {"nvidia.com/gpu=0"}


@pytest.mark.parametrize(
    "fault",
    [
        {"kind": "x.org/g"},
        {"kind": "gpu"},
        {"kind": "x.org/g.pu"},
        {"cdiVersion": "9.0.0"},
        {"cdiVersion": "0.4.0", "devices": [device("0")]},
        {"annotations": {"a": "b"}},
        {"comment": "unknown"},
        {"devices": []},
        {"devices": "a"},
        {"devices": [device(), device()]},
        {"devices": [device("a b")]},
        {"devices": [{"name": "a", "containerEdits": {}}]},
        {"devices": [device(env=["=value"])]},
        {"devices": [device(mounts=[{"hostPath": "/a"}])]},
        {"containerEdits": {"deviceNodes": ["/dev/nvidiactl"]}},
    ],
    ids=str,
)
def test_an_invalid_spec_is_skipped_and_the_others_load(tmp_path, fault):
    write(tmp_path / "bad.json", **fault)
    write(tmp_path / "good.json", kind="y.org/gpu")

    assert set(resolvable_devices([tmp_path])) == {"y.org/gpu=a"}


@pytest.mark.parametrize("content", [b"", b"[]", b'{"kind": ', b"a: [", b"\xff\xfe\0"])
def test_a_file_that_is_no_spec_is_skipped(tmp_path, content):
    (tmp_path / "bad.yaml").write_bytes(content)

    assert set(resolvable_devices([tmp_path])) == set()


def test_an_unreadable_file_does_not_hide_the_others(tmp_path):
    def guarded(path):
        if path.name == "other.json":
            raise GpunodeError("Permission denied")
        return load(path)

    write(tmp_path / "a.json")
    write(tmp_path / "other.json", kind="y.org/fpga")
    found = resolve([tmp_path], guarded)
    assert (list(found.devices), list(found.invalid)) == (["x.org/gpu=a"], [tmp_path / "other.json"])
