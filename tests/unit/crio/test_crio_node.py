"""The node's half: flags, the live config, and what a restart may and may not do."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.host import unit_command
from ansible_collections.gpunode.k8s.plugins.module_utils.host.changes import Changes
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime import rollout
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.crio import daemon, node, status
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.crio.daemon import CrioBinary, flags_of
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.live import Features, Live

STAND_IN = Path(__file__).parents[2] / "lab/files/crio/stand_in.py"
CRUN = {"runtime_path": "/usr/libexec/crio/crun", "runtime_root": "/run/crun"}
NOW = Live(True, ["/var/run/cdi"], "crun", {"crun": CRUN, "nvidia": CRUN}, [])
TEXT = "[crio.nri]\nenable_nri = true\n"


def test_a_units_flags_are_expanded_as_systemd_does(tmp_path):
    (tmp_path / "crio").write_text(
        '# A=--enable-nri\r\nA="--enable-nri=false \\\r\n  -d /etc/d"\r\n'
        "B = --runtimes a:/a:/r --log-level debug\r\n"
    )
    shown = (
        "ExecStart={ path=/bin/nice ; argv[]=/bin/nice -c 5 /usr/bin/crio $A $B $C --nri-listen=${D}/s "
        "-nri-disable-connections --runtimes=b:/b:/r ; ignore_errors=no ; pid=9 }\n"
        'Environment=A=lost "D=/run/a b" CONTAINER_CONFIG_DIR=/lost CONTAINER_DEFAULT_RUNTIME=a\n'
        f"EnvironmentFiles={tmp_path}/none (ignore_errors=yes)\n"
        f"EnvironmentFiles={tmp_path}/crio (ignore_errors=no)\n"
    )
    assert flags_of(unit_command.parse(shown)) == {
        "enable-nri": ["false"],
        "config-dir": ["/etc/d"],
        "runtimes": ["a:/a:/r", "b:/b:/r"],
        "nri-listen": ["/run/a b/s"],
        "nri-disable-connections": ["true"],
        "default-runtime": ["a"],
    }


def test_the_live_config_is_read_without_a_toml_parser(tmp_path):
    text = """[crio]
  runroot = "/run/s"
  [crio.runtime]
    default_runtime = "a.b"
    cdi_spec_dirs = ["/etc/cdi", "/x = y"]
    [crio.runtime.runtimes]
      [crio.runtime.runtimes."a.b"]
        runtime_path = "/bin/a"
        [crio.runtime.runtimes."a.b".default_annotations]
          runtime_path = "no"
  [crio.nri]
    enable_nri = true
    nri_listen = "/run/n"
"""
    handlers = {"a.b": {"runtime_path": "/bin/a", "runtime_root": ""}}
    assert status.parse(text) == status.CrioStatus(
        Live(True, ["/etc/cdi", "/x = y"], "a.b", handlers, ["/run/n"], [], {"a.b": "/bin/a"}), "/run/s"
    )
    assert status.parse(f"{text}nri_disable_connections = true").live.sockets == []
    assert status.parse("404 page not found") is None
    assert status.ask(str(tmp_path / "none.sock")) is None


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def test_only_monitors_of_containers_in_the_units_cgroup_count(tmp_path, monkeypatch):
    unit = "/system.slice/crio.service"
    processes = [
        ("/usr/libexec/crio/conmon\0-c\0a", f"0::{unit}"),
        ("conmonrs", f"4:memory:/kubepods\n1:name=systemd:{unit}/sub"),
        ("conmon\0-e", f"0::{unit}"),
        ("conmon", f"3:cpu:{unit}\n0::{unit}2"),
        ("/usr/bin/crio", f"0::{unit}"),
        ("conmon", f"0::{unit}"),
    ]
    for pid, (argv, groups) in enumerate(processes):
        put(tmp_path / f"{pid}/cmdline", argv)
        put(tmp_path / f"{pid}/cgroup", groups)
    monkeypatch.setattr(daemon.time, "sleep", lambda _: put(tmp_path / "5/cgroup", "0::/kubepods"))
    assert daemon.monitors_in(unit, tmp_path) == 2


@pytest.fixture
def check(tmp_path):
    """Runs the pods `plain` and `gpu`, and has `ended`, which was on the handler `gone`."""
    for pid, (name, handler) in enumerate([("plain", ""), ("gpu", "nvidia"), ("ended", "gone")]):
        inside = {"io.kubernetes.cri-o.SandboxID": name}
        pod = {"io.kubernetes.pod.namespace": "ns", "io.kubernetes.pod.name": name}
        sandbox = {**inside, **pod, "io.kubernetes.cri-o.RuntimeHandler": handler}
        for container, notes in ((name, sandbox), (f"{name}-main", inside)):
            put(
                tmp_path / f"overlay-containers/{container}/userdata/config.json",
                json.dumps({"annotations": notes}),
            )
        put(tmp_path / f"overlay-containers/{name}-main/userdata/pidfile", str(pid))
    for pid in "01":
        put(tmp_path / "proc" / pid / "stat", "")
    return lambda **then: daemon.check_handlers(
        str(tmp_path), NOW, replace(NOW, **then), "/run/crun", tmp_path / "proc"
    )


def test_a_handler_that_pods_use_cannot_go(check):
    check()
    with pytest.raises(GpunodeError, match=r"handler nvidia, .* pods ns/gpu\. Nothing"):
        check(handlers={"crun": CRUN})


def test_a_new_default_has_to_know_the_running_containers(check, tmp_path):
    program = put(tmp_path / "runtime", '#!/bin/sh\ntest "$1 $2" = "--root=/run/crun state"\n')
    program.chmod(0o755)
    other = {"runtime_path": str(program), "runtime_root": ""}
    check(default_runtime="other", handlers={**NOW.handlers, "other": other})
    with pytest.raises(GpunodeError, match=r"crun \(the default\), .* pods ns/plain\."):
        check(
            default_runtime="other", handlers={**NOW.handlers, "other": {**other, "runtime_root": "/run/x"}}
        )


class Daemon:
    """Its restarts go as `faults` says. It notes what each would have loaded."""

    id = unit = "crio.service"
    stopped = False
    started = None

    def __init__(self, etc, *faults):
        self.flags, self.loaded, self._etc, self._faults = {}, [], etc, list(faults)

    def started_at(self):
        return self.started

    def serves_cri(self):
        return True

    def check_restart_is_safe(self, then, default_root):
        pass

    def restart(self, needed):
        self.loaded.append({path.name: path.read_text() for path in self._etc.drop_ins.iterdir()})
        fault = self._faults.pop(0)
        if fault is KeyboardInterrupt:
            raise fault
        return fault


@pytest.fixture
def apply(etc, tmp_path, monkeypatch):
    monkeypatch.setattr(rollout, "PENDING_DIRECTORY", tmp_path / "run")

    def apply(daemon, text=TEXT, binary=None, files=None, check_mode=False, **needed):
        monkeypatch.setattr(node, "_find", lambda _: (binary, daemon))
        update = node.CrioUpdate(files or etc.files(), text, True, True, NOW, Features(**needed), "/run/crun")
        changes = Changes("container_runtime", check_mode)
        restarted = node.apply(changes, node.CrioInstallation(), update)
        return {"changed": changes.pending, "restarted": restarted}

    return apply


def test_a_killed_run_is_finished_and_can_still_be_rolled_back(etc, apply):
    daemon = Daemon(etc, KeyboardInterrupt, "It is down.", None)
    with pytest.raises(KeyboardInterrupt):
        apply(daemon)
    etc.write(".99-gpunode.conf.ab12cd34.tmp", "[crio")
    daemon.stopped = True
    with pytest.raises(GpunodeError, match=r"It is down.\nThe earlier config was restored"):
        apply(daemon)
    assert daemon.loaded == [{"99-gpunode.conf": TEXT}, {"99-gpunode.conf": TEXT}, {}]
    assert etc.contents() == {}
    assert not rollout.is_pending(daemon.id)


@pytest.mark.parametrize("check_mode", [False, True])
def test_only_the_admins_files_can_hold_an_untried_edit(etc, apply, check_mode):
    daemon = Daemon(etc)
    daemon.started = 1.0
    apply(None, text="# Ours.")
    assert apply(daemon, check_mode=True)["restarted"]
    etc.write("50-site.conf", "[crio]\nroot = '/srv'\n")
    before = etc.contents()
    with pytest.raises(GpunodeError, match=r"50-site\.conf has changed since crio\.service last started"):
        apply(daemon, check_mode=check_mode)
    assert etc.contents() == before


def test_the_folder_never_holds_a_temporary_file(etc, apply, monkeypatch):
    sources, rename = [], Path.replace
    monkeypatch.setattr(Path, "replace", lambda path, target: sources.append(path) or rename(path, target))
    apply(None)
    assert {path.parent for path in sources} == {etc.path}
    assert etc.contents() == {etc.ours: TEXT.encode()}


def test_a_stopped_unit_is_configured_and_not_started(etc, apply):
    daemon = Daemon(etc)
    daemon.stopped = True
    assert apply(daemon) == {"changed": True, "restarted": False}
    assert apply(daemon) == {"changed": False, "restarted": False}


def test_a_missing_program_is_refused_except_in_a_dry_run(etc, apply):
    handlers = {"nvidia": {"runtime_path": "/nowhere"}}
    assert apply(Daemon(etc), check_mode=True, handlers=handlers)["restarted"]
    with pytest.raises(GpunodeError, match="would run /nowhere"):
        apply(Daemon(etc), handlers=handlers)
    assert etc.contents() == {}


def test_an_edit_since_the_survey_stops_the_run(etc, apply):
    files = etc.files()
    etc.write("20", "")
    with pytest.raises(GpunodeError, match="changed while this task ran"):
        apply(None, files=files)


def test_the_binarys_complaint_names_the_real_file(etc, apply, tmp_path):
    program = put(tmp_path / "bin/crio", f'#!/bin/sh\nexec {sys.executable} {STAND_IN} "$@"\n')
    program.chmod(0o755)
    etc.write("20/site", "[crio")
    with pytest.raises(GpunodeError, match=f"(?s)CRI-O rejects.*{etc.drop_ins}/20/site"):
        apply(None, binary=CrioBinary(str(program)))
    assert not etc.ours.exists()


def test_the_unit_decides_where_the_config_is(etc):
    daemon = Daemon(etc)
    daemon.flags = {"config": [""], "config-dir": [str(etc.drop_ins)]}
    with pytest.raises(GpunodeError, match="Leave `config_dir` out"):
        node.locate(None, str(etc.path), daemon)
