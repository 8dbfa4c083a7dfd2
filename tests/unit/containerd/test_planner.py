import tomllib

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config.containerd.config_file import (
    ContainerdRelease,
)

OLD, NEW = "io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime"
CRI, CRI3, NRI = f'plugins."{OLD}"', f"plugins.'{NEW}'", 'plugins."io.containerd.nri.v1.nri"'
IMPORTS = 'imports = ["conf.d/*.toml"]\n'


def runc(cri=CRI):
    return f"""
[{cri}.containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
  [{cri}.containerd.runtimes.runc.options]
    SystemdCgroup = true  # as the kubelet
"""


KEPT_BY_HAND = f"""# Owned by the compute team.
version = 2

[{CRI}]
  sandbox_image = "mirror.test/pause:3.10"
  # enable_cdi = true
{runc()}"""

SHAPES = {
    "kept by hand": ("1.7", KEPT_BY_HAND),
    "crlf": ("1.7", KEPT_BY_HAND.replace("\n", "\r\n")),
    "bom": ("1.7", "\ufeff" + KEPT_BY_HAND),
    "latin-1": ("1.7", "# caf\udce9\n" + KEPT_BY_HAND),
    "empty": ("1.7", ""),
    "empty on 2.x": ("2.1", ""),
    "docker": ("1.7", '# For Docker.\ndisabled_plugins = ["cri"]\n\n#root = "/srv"\n'),
    "docker on 2.x": ("2.1", 'disabled_plugins = ["cri", "zfs"]\n'),
    "version 1": ("1.7", "oom_score = -5\n" + runc("plugins.cri")),
    "version 1 on 2.3": ("2.3", "[plugins.cri]\nenable_cdi = false\n"),
    "upgraded": ("2.1", f"version = 2\n[{CRI}]\nenable_cdi=false # off\n[{NRI}]\ndisable = true\n"),
    "version 3": ("2.2", f"version = 3\n[{CRI3}]\nenable_cdi = false\n{runc(CRI3)}"),
    "version 4": ("2.3", f"version = 4\n[{CRI3}]\nenable_cdi = false\n"),
    "only subtables": ("1.7", f"version = 2\n{runc()}"),
    "dotted": ("1.7", f'version = 2\n[plugins]\n"{OLD}".sandbox_image = "p"\n'),
    "inline": ("1.7", f'version = 2\n[plugins]\n"{OLD}" = {{enable_cdi = false, sandbox_image = "p"}}\n'),
    "nri not loaded": ("2.1", f"version = 3\ndisabled_plugins = ['{OLD}', 'io.containerd.nri.v1.nri']\n"),
    "toml in a string": ("1.7", f"version = 2\nnote = '''\n[{CRI}]\n# gpunode.k8s: x\n'''\n"),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_turns_everything_on_once_and_takes_it_back(etc, shape):
    release, text = SHAPES[shape]
    etc.write(text)
    first = etc.run(release, nri=True, nvidia_runtime=True)
    assert (first.after.cri, first.after.cdi, first.after.nri) == (True, True, True)
    assert (first.after.default_runtime, sorted(first.after.runtimes)) == ("runc", ["nvidia", "runc"])
    assert first.warnings == []

    second = etc.run(release, nri=True, nvidia_runtime=True)
    assert (second.changes, second.files) == ([], [str(etc.root)])

    assert etc.run(release, present=False).files == []
    assert etc.read().replace('"', "'").replace(" ", "") == text.replace('"', "'").replace(" ", "")
    assert etc.run(release, present=False).changes == []


def test_a_new_key_joins_its_table_and_absent_restores_every_byte(etc):
    etc.write(KEPT_BY_HAND)
    etc.run("1.7")
    assert etc.read().startswith(KEPT_BY_HAND.replace('3.10"\n', '3.10"\n  enable_cdi = true\n'))
    etc.run("1.7", present=False)
    assert etc.read() == KEPT_BY_HAND


def test_line_endings_and_byte_order_mark_stay(etc):
    etc.write("\ufeff" + KEPT_BY_HAND.replace("\n", "\r\n"))
    etc.run("1.7", nri=True, nvidia_runtime=True)
    assert etc.read().startswith("\ufeff# Owned")
    assert etc.read().count("\n") == etc.read().count("\r\n")


@pytest.mark.parametrize("text", ["", f"version = 3\n[{CRI3}]\nenable_cdi = true", KEPT_BY_HAND])
def test_a_config_that_is_right_is_not_touched(etc, text):
    etc.write(text)
    assert etc.run("2.1", nri=True).changes == []


def test_a_missing_file_is_made_only_when_needed_and_removed_again(etc):
    assert etc.run("2.1").changes == []
    etc.run("1.7")
    assert tomllib.loads(etc.read()) == {"version": 2, "plugins": {OLD: {"enable_cdi": True}}}
    etc.run("1.7", present=False)
    assert not etc.root.exists()


def test_a_version_1_file_keeps_its_layout(etc):
    etc.write('[plugins.cri]\nsandbox_image = "p"\n')
    etc.run("1.7", nri=True)
    assert tomllib.loads(etc.read()) == {
        "plugins": {"cri": {"sandbox_image": "p", "enable_cdi": True}, "nri": {"disable": False}}
    }


def test_no_version_is_added_while_a_short_name_needs_version_1(etc):
    etc.write('disabled_plugins = [\n  "cri",  # for Docker\n  "zfs",\n]\n')
    etc.run("1.7")
    assert tomllib.loads(etc.read()) == {
        "disabled_plugins": ["zfs"],
        "plugins": {"cri": {"enable_cdi": True}},
    }
    assert "# for Docker" in etc.read()


def test_on_1_7_the_last_file_that_names_the_plugin_is_edited(etc):
    etc.write(f"version = 2\n{IMPORTS}[{CRI}]\nenable_cdi = true\n")
    etc.write(f"[{CRI}]\nsandbox_image = 'early'\n", "conf.d/10.toml")
    etc.write(runc(), "conf.d/20.toml")
    etc.write("oom_score = 1\n", "conf.d/30.toml")
    before = etc.contents()
    result = etc.run("1.7")
    assert (result.before.cdi, result.after.cdi) == (False, True)
    assert result.files == [str(etc.path / "conf.d/20.toml")]
    etc.run("1.7", present=False)
    assert etc.contents() == before


def test_on_2_x_the_last_file_that_sets_the_key_is_edited(etc):
    etc.write(f"version = 3\n{IMPORTS}")
    etc.write(f"imports = ['../config.toml']\n[{CRI3}]\nenable_cdi = false\n", "conf.d/10.toml")
    etc.write(runc(CRI3), "conf.d/20.toml")
    assert etc.run("2.1").files == [str(etc.path / "conf.d/10.toml")]


@pytest.mark.parametrize(("release", "cdi_was_on"), [("2.1", True), ("2.3.5", False)])
def test_mixed_versions_are_read_as_the_release_reads_them(etc, release, cdi_was_on):
    etc.write(f"version = 2\n{IMPORTS}[{CRI}]\nenable_cdi = false\n")
    etc.write("version = 3\n", "conf.d/10.toml")
    result = etc.run(release)
    assert (result.before.cdi, result.after.cdi) == (cdi_was_on, True)
    assert any("ignores the runtime settings" in warning for warning in result.warnings) == cdi_was_on


@pytest.mark.parametrize(
    ("given", "result"),
    [
        ("['/etc/cdi']", ["/etc/cdi", "/var/run/cdi"]),
        ("[]", ["/var/run/cdi"]),
        ("[\n'/opt/cdi' # ours, \"really\"\n]", ["/opt/cdi", "/var/run/cdi"]),
        ("['/run/cdi/']", ["/run/cdi/"]),
    ],
)
def test_the_spec_folder_is_added_where_it_is_lacking(etc, given, result):
    text = f"version = 3\n[{CRI3}]\ncdi_spec_dirs = {given}\n"
    etc.write(text)
    assert etc.run("2.1").after.spec_dirs == result
    etc.run("2.1", present=False)
    assert etc.read() == text


def test_the_handler_follows_runc(etc):
    etc.write(KEPT_BY_HAND)
    options = etc.run("1.7", nvidia_runtime=True).after.runtimes["nvidia"]["options"]
    assert options == {"SystemdCgroup": True, "BinaryName": "/usr/bin/nvidia-container-runtime"}
    etc.write(etc.read().replace("true  # as the kubelet", "false"))
    assert etc.run("1.7", nvidia_runtime=True).after.runtimes["nvidia"]["options"]["SystemdCgroup"] is False


def test_the_handler_is_not_modelled_on_a_sandbox_runtime(etc):
    kata = "default_runtime_name = 'kata'\nruntimes.kata.runtime_type = 'io.containerd.kata.v2'\n"
    etc.write(f"version = 3\n[{CRI3}.containerd]\n{kata}")
    result = etc.run("2.1", nvidia_runtime=True).after
    assert (result.default_runtime, result.runtimes["nvidia"]["runtime_type"]) == (
        "kata",
        "io.containerd.runc.v2",
    )


def test_an_admins_nvidia_default_is_kept_with_a_warning(etc):
    text = f"""version = 2
[{CRI}]
enable_cdi = true
[{CRI}.containerd]
default_runtime_name = "nvidia"
[{CRI}.containerd.runtimes.nvidia]
runtime_type = "io.containerd.runc.v2"
[{CRI}.containerd.runtimes.nvidia.options]
BinaryName = "/opt/bin/nvidia-container-runtime"
"""
    etc.write(text)
    result = etc.run("1.7", nri=True, nvidia_runtime=True)
    assert etc.read().startswith(text)
    assert "pods that request none" in result.warnings[0]
    assert "runs /opt/bin/nvidia-container-runtime, not /usr/bin/" in result.warnings[1]
    etc.run("1.7", present=False)
    assert etc.read() == text


def test_false_takes_back_our_edit_and_unset_leaves_it(etc):
    etc.write(KEPT_BY_HAND)
    etc.run("1.7", nri=True, nvidia_runtime=True)
    assert "nvidia" in etc.run("1.7").after.runtimes
    result = etc.run("1.7", cdi=False, nvidia_runtime=False).after
    assert (result.cdi, result.nri, list(result.runtimes)) == (False, True, ["runc"])
    etc.run("1.7", cdi=False, nri=False)
    assert etc.read() == KEPT_BY_HAND


def test_false_does_not_turn_off_what_we_did_not_turn_on(etc):
    etc.write(f"version = 3\n[{CRI3}]\nenable_cdi = true\n")
    result = etc.run("2.1", cdi=False, nri=False)
    assert (result.changes, result.after.cdi, result.after.nri) == ([], True, True)


def test_absent_leaves_a_value_that_the_admin_changed(etc):
    etc.write(KEPT_BY_HAND)
    etc.run("1.7", nvidia_runtime=True)
    etc.write(etc.read().replace('= "/usr/bin/nvidia', '= "/opt/nvidia'))
    result = etc.run("1.7", present=False)
    assert result.after.runtimes["nvidia"]["runtime_type"] == "io.containerd.runc.v2"
    assert not result.after.cdi
    assert "changed it since" in result.warnings[0]
    assert "gpunode" not in etc.read()


def test_absent_keeps_what_the_admins_later_settings_stand_on(etc):
    etc.write('disabled_plugins = ["cri"]\n')
    etc.run("1.7", nvidia_runtime=True)
    etc.write(etc.read() + f'[{CRI}.containerd]\ndefault_runtime_name = "nvidia"\n')
    etc.run("1.7", present=False)
    data = tomllib.loads(etc.read())
    assert (data["version"], data["disabled_plugins"]) == (2, [OLD])
    assert sorted(data["plugins"][OLD]["containerd"]["runtimes"]) == ["nvidia", "runc"]


def test_taking_back_what_has_become_the_default_changes_no_setting(etc):
    etc.write(KEPT_BY_HAND)
    etc.run("1.7")
    result = etc.run("2.1", present=False)
    assert result.changes
    assert result.before == result.after


@pytest.mark.parametrize(
    ("release", "text", "message"),
    [
        ("1.7", 'version = 2\n\nroot = "/srv\nstate = "/run"\n', "not valid TOML.*line 3"),
        ("1.7", "version = 2\nimports = [\n", "line 2, the end of the file"),
        ("1.7", f"version = 2\n[{CRI}]\n[{CRI}]\n", "twice.*line 3"),
        ("1.7", "version = 2\rroot = 'a'\r", "CR alone"),
        ("1.7", "version =\xa02\n", "no-break spaces"),
        ("1.7", f"version = 2\n[{CRI}.containerd.runtimes.kata]\n", "default runtime 'runc' has no table"),
        ("1.7", "v\0e\0", "UTF-16"),
        ("2.1", "\ufeffversion = 3\n", "byte order mark"),
        ("2.1", "version = 3\n# caf\udce9\n", "line 2, is not UTF-8"),
        ("1.7", 'version = "2"\n', "version must be a whole number"),
        ("1.7", f'version = 2\n[{CRI}]\nenable_cdi = "false"\n', "enable_cdi must be true or false"),
        ("2.1", f"version = 3\n[{NRI}]\nDisable = true\n", "must be spelt disable"),
        ("1.7", "version = 3\n", "reads versions 1 to 2"),
        ("2.2", "version = 4\n", "reads versions 1 to 3"),
        ("1.7", runc(), "without `version = 2`"),
        ("1.7", "imports = ['gone.toml']\n", "gone.toml, which does not exist"),
        ("1.7", '# gpunode.k8s: {"format": 2}\n', "newer gpunode.k8s"),
        ("1.7", '# gpunode.k8s: {"format": 1, "fea\n', "damaged"),
    ],
)
def test_refusals_name_the_file_and_the_cause(etc, release, text, message):
    etc.write(text)
    with pytest.raises(GpunodeError, match=message) as refusal:
        etc.run(release)
    assert str(etc.root) in str(refusal.value)


def test_containerd_1_6_gets_the_handler_but_not_cdi(etc):
    etc.write(KEPT_BY_HAND)
    with pytest.raises(GpunodeError, match=r"CDI needs containerd 1\.7 or later, and this is 1\.6"):
        etc.run("1.6.20")
    assert "nvidia" in etc.run("1.6.20", cdi=False, nvidia_runtime=True).after.runtimes


@pytest.mark.parametrize("text", ["1.7", "1.7.24", "v1.7.24", "1.7.24~ds1", "1.7.27-k3s1", "1:1.7.2-3.1.el9"])
def test_version_forms(text):
    assert ContainerdRelease.parse(text)[:2] == (1, 7)


@pytest.mark.parametrize("text", ["latest", "2", "1.7x"])
def test_what_is_no_version_is_refused(text):
    with pytest.raises(GpunodeError, match="not a containerd version"):
        ContainerdRelease.parse(text)


def test_the_operators_toolkit_becomes_the_default_only_on_request(etc):
    text = f"""version = 2
[{CRI}.containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
[{CRI}.containerd.runtimes.nvidia]
runtime_type = "io.containerd.runc.v2"
options.BinaryName = "/usr/local/nvidia/toolkit/nvidia-container-runtime"
"""
    etc.write(text)
    with pytest.raises(GpunodeError, match="GPU Operator's toolkit"):
        etc.run("1.7", nvidia_default=True, default_is_implied=True)
    assert etc.run("1.7", nvidia_default=True).after.default_runtime == "nvidia"
    assert not etc.run("1.7", nvidia_default=True, default_is_implied=True).changes
