"""Each way in which a path can come to lead to other content wakes the watcher."""

import errno
import queue

import pytest
from unit.plugin.fake_kubelet import PATIENCE

from gpunode.daemon import path_watch


def read(path):
    try:
        return path.read_text()
    except OSError:
        return None


@pytest.fixture
def follow():
    """Returns a wait until a callback has found a text in the file."""

    def follow(watched, file=None):
        seen = queue.SimpleQueue()
        path_watch.start([watched], lambda: seen.put(read(file or watched)))

        def until(text):
            while seen.get(timeout=PATIENCE) != text:
                pass

        until(read(file or watched))
        return until

    return follow


def test_a_file_that_comes_is_written_is_replaced_and_goes(tmp_path, follow):
    file = tmp_path / "a/b/config"
    until = follow(file)

    file.parent.mkdir(parents=True)
    file.write_text("new")
    until("new")
    file.write_text("in place")
    until("in place")
    with file.open():  # The old file outlives its name.
        (tmp_path / "draft").write_text("renamed")
        (tmp_path / "draft").replace(file)
        until("renamed")
    (tmp_path / "a").rename(tmp_path / "moved")
    until(None)


def test_a_config_map_s_swap_of_links(tmp_path, follow):
    for version in ("one", "two"):
        (tmp_path / version).mkdir()
        (tmp_path / version / "config").write_text(version)
    (tmp_path / "..data").symlink_to("one")
    (tmp_path / "config").symlink_to("..data/config")
    until = follow(tmp_path / "config")

    (tmp_path / "next").symlink_to(tmp_path / "one/../two")
    (tmp_path / "next").replace(tmp_path / "..data")
    until("two")
    (tmp_path / "two/config").write_text("edited")
    until("edited")


def test_a_folder_stands_for_its_files_and_what_its_links_lead_to(tmp_path, follow):
    folder, target = tmp_path / "cdi", tmp_path / "elsewhere"
    folder.mkdir()
    (folder / "loop").symlink_to("loop")
    (folder / "itself").symlink_to(".")
    target.write_text("old")
    until = follow(folder, folder / "spec")

    (folder / "spec").symlink_to(target)
    until("old")
    target.write_text("new")
    until("new")


def test_polls_where_there_is_no_inotify(tmp_path, follow, monkeypatch, caplog):
    def exhausted(result):
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr(path_watch._LIBC, "inotify_init1", exhausted)
    until = follow(tmp_path / "config")

    (tmp_path / "config").write_text("new")
    until("new")
    assert "Polling for changed files, because inotify fails: Too many open files" in caplog.text
