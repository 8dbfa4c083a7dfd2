"""What a killed writer leaves behind goes with the next write of that file."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

from ansible_collections.gpunode.k8s.plugins.module_utils.base.files import write_atomically


def kill_while_writing(path):
    if not (child := os.fork()):
        os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
        try:
            write_atomically(path, "never")
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL


def test_the_next_write_removes_only_its_own_leftover(tmp_path):
    path, theirs = tmp_path / "a[1].json", tmp_path / ".a[1].json.mine.tmp"
    theirs.touch()
    kill_while_writing(path)
    assert len(list(tmp_path.iterdir())) == 2
    write_atomically(path, "whole")
    assert set(tmp_path.iterdir()) == {path, theirs}


def test_writers_at_work_are_left_alone(tmp_path):
    path, texts = tmp_path / "state.json", [str(number) * 1000 for number in range(100)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda text: write_atomically(path, text), texts))
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() in texts
