"""Which specs a runtime drops. Each verdict here is that of ReadSpec in the CDI library 1.1.0."""

import json

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.cdi import staleness as cdi_report


def spec(edits, version="1.1.0", name="a", more=""):
    return (
        f"cdiVersion: {version}\nkind: example.com/card\n{more}"
        f"devices:\n- name: {name}\n  containerEdits: {{{edits}}}\n"
    )


def as_json(setting, more=""):
    device = f'{{"name": "a", "containerEdits": {{"env": ["{setting}"]}}}}'
    return f'{{"cdiVersion": "0.5.0", {more}"kind": "example.com/card", "devices": [{device}]}}'


# Each text, and what the reason has to name.
DROPPED = [
    (spec("hooks: [{hookName: createcontainer, path: /bin/true}]"), "hookName 'createcontainer' is not one"),
    (spec("hooks: [{hookName: prestart, path: /a, env: [A]}]"), "'A' is not of the form KEY=value"),
    (spec("hooks: [{hookName: prestart, path: /a, args: a}]"), "args is not a list"),
    (spec("hooks: [{hookName: prestart, path: /a, timeout: 5s}]"), "timeout '5s'"),
    (spec("hooks: [{hookName: prestart, path: /a, timeout: 1.5}]"), "timeout 1.5"),
    (spec("hooks: [null]"), "hooks is not a mapping"),
    (spec("deviceNodes: [{path: /a, type: char}]"), "type 'char'"),
    (spec("deviceNodes: [{path: /a, permissions: rwx}]"), "permissions 'rwx'"),
    (spec("deviceNodes: [{path: /a, major: '195'}]"), "major '195'"),
    (spec("deviceNodes: [{path: /a, fileMode: '0666'}]"), "fileMode '0666'"),
    (spec("deviceNodes: [{path: /a, uid: -1}]"), "uid -1"),
    (spec("deviceNodes: [{path: /a, gid: true}]"), "gid True"),
    (spec("deviceNodes: [{path: [/a]}]"), "path is not a string"),
    (spec("deviceNodes: [{path: ''}]"), "has no path"),
    (spec("mounts: [{hostPath: /a, containerPath: /a, options: 'ro,bind'}]"), "options is not a list"),
    (spec("additionalGids: [video]"), "'video'"),
    (spec("additionalGids: [4294967296]"), "4294967296"),
    (spec("env: [{A: b}]"), "is not a string"),
    (spec("env: [null]"), "KEY=value"),
    (spec("env: [A=b], mounts: {}"), "mounts is not a list"),
    (spec("env: [], mounts: null"), "has no containerEdits"),
    (spec("intelRdt: {closID: a/b}"), "closID 'a/b'"),
    (spec("intelRdt: {closID: ..}"), "closID '..'"),
    (spec("intelRdt: {enableCMT: true}"), "unknown field 'enableCMT'"),
    (spec("intelRdt: {enableMonitoring: 1}"), "true or false"),
    (spec("intelRdt: {}", "0.6.0"), "from 0.7.0 on"),
    (spec("intelRdt: {schemata: []}", "1.0.0"), "from 1.1.0 on"),
    (spec("intelRdt: {enableMonitoring: true}", "1.0.0"), "from 1.1.0 on"),
    (
        spec("netDevices: [{hostInterfaceName: a, name: x}, {hostInterfaceName: b, name: x}]"),
        "'x' is repeated",
    ),
    (
        spec("netDevices: [{hostInterfaceName: a, name: x}, {hostInterfaceName: a, name: z}]"),
        "'a' is repeated",
    ),
    (spec("env: [A=b]", more="annotations: [a]\n"), "annotations is not a mapping"),
    (spec("env: [A=b]", more="annotations: {a: {b: c}}\n"), "annotation a is not a string"),
    (spec("env: [A=b]", more="containerEdits: []\n"), "containerEdits is not a mapping"),
    (spec("env: [A=b]", "0.2.0"), "from 0.3.0 on"),
    (spec("env: [A=b], env: [C=d]"), "'env' is repeated"),
    (spec("env: [A=b]", more="containerEdits: {<<: {env: [A=b]}, env: [C=d]}\n"), "'env' is repeated"),
    (as_json("A=b", '"kind": "example.com/card", '), "'kind' is repeated"),
    (as_json(r"A=\/b"), r"escape \/"),
    (as_json(r"A=\ud83d\ude00"), r"escape \ud83d"),
    (as_json("A=\udce9"), "not UTF-8"),
]
# Each text, and its device's name.
LOADED = [
    (spec("hooks: [{hookname: createContainer, PATH: /bin/true, args: [1, true, null]}]"), "a"),
    (spec("deviceNodes: [{path: /a, type: '', fileMode: 0666, major: 195.0, uid: null}]"), "a"),
    (spec("deviceNodes: [{path: /a, fileMode: 0o666, permissions: rw}]"), "a"),
    (spec("env: [A=b]", name="1:0"), "1:0"),
    (spec("env: [A=b]", name="0"), "0"),
    (spec("env: [A=], additionalGids: []", "v0.3.0", more="annotations: {}\n"), "a"),
    (spec("env: [A=b]", more="annotations: {'not a key': 1}\n"), "a"),
    (spec("intelRdt: {}", "0.7.0"), "a"),
    (spec("intelRdt: {closID: /, enableMonitoring: false}", "0.7.0"), "a"),
    (spec("<<: *all", more="containerEdits: &all {env: [A=b]}\n"), "a"),
    (spec("env: [A=b]") + "---\nanother: document\n", "a"),
    (as_json(r"A=\\/b\u00e9"), "a"),
    ("\ufeff" + json.dumps(json.loads(as_json("A=b")), indent="\t").replace("\n", "\r\n"), "a"),
]


def report(folder, text):
    (folder / "card.yaml").write_bytes(text.encode("utf-8", "surrogateescape"))
    return vars(cdi_report.report([folder])[0])


@pytest.mark.parametrize(("text", "reason"), DROPPED, ids=range(len(DROPPED)))
def test_cdi_info_lists_as_invalid_what_a_runtime_drops(tmp_path, text, reason):
    found = report(tmp_path, text)

    assert (found["specs"], found["devices"]) == ([], [])
    assert reason in found["invalid"][0]["reason"]


@pytest.mark.parametrize(("text", "name"), LOADED, ids=range(len(LOADED)))
def test_cdi_info_lists_the_device_of_what_a_runtime_loads(tmp_path, text, name):
    found = report(tmp_path, text)

    assert found["invalid"] == []
    assert [device["name"] for device in found["devices"]] == [f"example.com/card={name}"]
