"""Containers that a reload of systemd would cut off, and the guards before every reload."""

import re
from pathlib import Path

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.host import docker, reload_risk, systemd, unit_files
from ansible_collections.gpunode.k8s.plugins.module_utils.host.changes import Changes
from ansible_collections.gpunode.k8s.plugins.module_utils.host.reload_risk import Exposed
from ansible_collections.gpunode.k8s.plugins.module_utils.packages.apt import commands as apt
from ansible_collections.gpunode.k8s.plugins.module_utils.packages.dnf import commands as dnf

UNIT = "gpunode-test.service"
ID = "a1" * 32
SYSTEMCTL = """case "$1 $2" in
    "show --property=DeviceAllow") cat "$HERE/allowed";;
    "show --property=NeedDaemonReload") echo NeedDaemonReload=$(cat "$HERE/stale");;
    show*) printf 'LoadState=loaded\\nActiveState=active\\nUnitFileState=enabled\\n';;
    *) echo "$1" >>"$HERE/calls";;
esac"""


@pytest.fixture(autouse=True)
def programs(tmp_path, monkeypatch):
    scripts = dict.fromkeys(("apt-get", "dpkg", "dnf", "rpm"), 'echo packages >>"$HERE/calls"')
    for name, script in {**scripts, "systemctl": SYSTEMCTL}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    for name, text in {"allowed": "DeviceAllow=/dev/char/1:3 rwm\n", "stale": "no", "calls": ""}.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setenv("HERE", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setattr(systemd, "UNIT_DIRECTORY", tmp_path / "units")
    monkeypatch.setattr(docker, "container_name", {ID: "trainer"}.get)


def process(proc, pid, cgroup, *, parent=1, argv=("sh",), devices=()):
    folder = proc / str(pid)
    (folder / "root/dev").mkdir(parents=True)
    for name in devices:
        (folder / "root/dev" / name).touch()
    (folder / "cgroup").write_text(f"0::{cgroup}\n")
    (folder / "status").write_text(f"PPid:\t{parent}\n")
    (folder / "cmdline").write_text("\0".join(argv))
    (folder / "exe").symlink_to(argv[0])


def node_with(tmp_path, scope, monitor=("conmon",), devices=("nvidiactl", "nvidia2")):
    proc = tmp_path / "proc"
    process(proc, 1, "/init.scope", devices=("nvidiactl", "nvidia2"))
    process(proc, 20, "/system.slice/engine.service", argv=monitor)
    process(proc, 21, f"/machine.slice/{scope}", parent=20, devices=devices)
    process(proc, 22, f"/machine.slice/{scope}", parent=21, devices=devices)
    return proc


@pytest.mark.parametrize(
    ("scope", "monitor", "found"),
    [
        (f"docker-{ID}.scope", ["shim"], Exposed("Docker container trainer", False)),
        (f"libpod-{ID}.scope/container", ["conmon", "-n", "llm"], Exposed("Podman container llm", False)),
        (f"crio-{ID}.scope", ["conmon", "-n", "k8s_main_train_ml_uid_0"], Exposed("ml/train/main", True)),
        (
            f"nerdctl-{ID}.scope",
            ["shim", "-namespace", "default", "-id", "job"],
            Exposed("containerd container default/job", False),
        ),
    ],
)
def test_a_container_of_any_engine_is_named_once(tmp_path, scope, monitor, found):
    assert reload_risk.exposed(node_with(tmp_path, scope, monitor)) == [found]


def test_a_gpu_that_systemd_knows_is_safe(tmp_path):
    (tmp_path / "allowed").write_text("DeviceAllow=/dev/char/195:2 rw\n")
    assert reload_risk.exposed(node_with(tmp_path, f"docker-{ID}.scope")) == []


def test_a_container_without_a_scope_is_safe(tmp_path):
    assert reload_risk.exposed(node_with(tmp_path, f"docker/{ID}")) == []


def test_the_hosts_own_dev_gives_no_gpu(tmp_path):
    proc = node_with(tmp_path, f"docker-{ID}.scope", devices=())
    for pid in ("21", "22"):
        (proc / pid / "root/dev").rmdir()
        (proc / pid / "root/dev").symlink_to(proc / "1/root/dev")
    assert reload_risk.exposed(proc) == []


@pytest.fixture
def changes(tmp_path, monkeypatch):
    """Of a node that has one unit of ours, and then starts a container at risk."""
    changes = Changes("role", False, tmp_path / "state.json")
    monkeypatch.setattr(reload_risk, "exposed", list)
    unit_files.ensure_unit(changes, UNIT, "old", ["release 1"])
    (tmp_path / "calls").write_text("")
    monkeypatch.setattr(reload_risk, "exposed", lambda: [Exposed("ml/train/main", True)])
    return changes


@pytest.mark.parametrize(
    "change",
    [
        lambda changes: unit_files.ensure_unit(changes, UNIT, "new", ["release 1"]),
        lambda changes: unit_files.remove_unit(changes, UNIT),
        lambda changes: unit_files.enable(changes, UNIT),
        lambda changes: unit_files.disable(changes, UNIT),
        lambda changes: apt.install(["toolkit"]),
        lambda changes: apt.purge(["toolkit"]),
        lambda changes: dnf.DnfSession("x86_64").install(["toolkit"]),
        lambda changes: dnf.erase(["toolkit"]),
    ],
)
def test_whatever_reloads_is_refused_before_it_changes_anything(tmp_path, changes, change):
    with pytest.raises(GpunodeError, match=r"ml/train/main\. First drain the node"):
        change(changes)
    assert ((tmp_path / "calls").read_text(), (tmp_path / "units" / UNIT).read_text()) == ("", "old")


def test_a_new_release_and_a_download_reload_nothing(tmp_path, changes):
    unit_files.ensure_unit(changes, UNIT, "old", ["release 2"])
    apt.install(["toolkit"], "--download-only")
    assert (tmp_path / "calls").read_text().split() == ["reset-failed", "restart", "packages"]


def test_a_run_that_was_killed_before_its_reload_is_finished(tmp_path, changes, monkeypatch):
    monkeypatch.setattr(reload_risk, "exposed", list)
    (tmp_path / "units" / UNIT).write_text("new")
    (tmp_path / "stale").write_text("yes")
    unit_files.ensure_unit(changes, UNIT, "new", ["release 1"])
    assert (tmp_path / "calls").read_text().split() == ["daemon-reload", "reset-failed", "restart"]


def test_pods_do_not_count_on_a_node_that_will_be_drained(changes, monkeypatch):
    reload_risk.require_none(but_pods=True)
    monkeypatch.setattr(reload_risk, "exposed", lambda: [Exposed("Docker container trainer", False)])
    with pytest.raises(GpunodeError, match=r"trainer\. First stop the containers outside"):
        reload_risk.require_none(but_pods=True)


def test_several_units_are_asked_about_at_once(tmp_path):
    shown = "LoadState=loaded\nActiveState=active\nUnitFileState=enabled\n\n"
    shown += "LoadState=not-found\nActiveState=inactive\nUnitFileState="
    (tmp_path / "systemctl").write_text(f'#!/bin/sh\necho "$1" >>"$HERE/calls"\necho "{shown}"\n')
    assert systemd.statuses("a.service", "b.path") == {
        "a.service": systemd.UnitStatus(True, "active", "enabled"),
        "b.path": systemd.UnitStatus(False, "inactive", ""),
    }
    assert (tmp_path / "calls").read_text() == "show\n"


def sources_with(pattern):
    root = Path(__file__).parents[3]
    sources = [*root.glob("plugins/**/*.py"), *root.glob("files/plugin/**/*.py")]
    return {f"{path.parent.name}/{path.name}" for path in sources if re.search(pattern, path.read_text())}


def test_nothing_reloads_systemd_past_the_guard():
    assert sources_with(r'"(/\S*/)?(systemctl|journalctl)"') == {"host/systemd.py"}
    assert sources_with(r"\brun_reloading\b") == {"host/systemd.py", "host/unit_files.py"}
    assert not sources_with(
        r'"systemctl",\s*"(daemon-reload|daemon-reexec|(re|dis|en)(en)?able|(un)?mask)"'
        r'(?![^]]*"--no-reload")'
    )
