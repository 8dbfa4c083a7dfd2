import subprocess
import sys

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.base.process import run
from ansible_collections.gpunode.k8s.plugins.module_utils.packages.apt import commands

_HOLD = "import fcntl, sys; file = open(sys.argv[1], 'w'); fcntl.lockf(file, fcntl.LOCK_EX); print(); input()"


def test_dpkg_is_at_work_only_while_its_lock_is_held(tmp_path):
    lock = tmp_path / "lock-frontend"
    assert not commands.is_locked(lock)
    argv = [sys.executable, "-u", "-c", _HOLD, lock]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        assert commands.is_locked(lock)
        holder.communicate(b"\n")
    assert not commands.is_locked(lock)


def test_an_install_does_not_wait_for_what_a_script_leaves_running(tmp_path):
    waiting = tmp_path / "waiting"
    waiting.touch()
    script = 'while [ -e "$0" ]; do sleep 0.1; done & seq 30000; echo failed >&2; exit 3'
    try:
        done = run(["sh", "-c", script, str(waiting)], check=False, timeout=30, leaves_children=True)
    finally:
        waiting.unlink()
    assert (done.returncode, done.stdout.split()[-1], done.stderr) == (3, "30000", "failed\n")


def test_an_install_that_hangs_is_ended():
    with pytest.raises(GpunodeError, match="did not finish within 0 s"):
        run(["sleep", "600"], timeout=0, leaves_children=True)
