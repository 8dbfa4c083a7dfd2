import io
import subprocess
import sys
import zipfile

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.host import release
from ansible_collections.gpunode.k8s.plugins.module_utils.host.changes import Changes
from ansible_collections.gpunode.k8s.plugins.plugin_utils.artifacts import program

LIBRARIES = dict.fromkeys(
    ["grpc.py", "prometheus_client.py", "pynvml.py", "yaml.py", "google/protobuf/message.py"], ""
)
WORKING = {**LIBRARIES, "gpunode/cli.py": "def main(): return 0"}


@pytest.fixture
def deliver(tmp_path):
    def deliver(name, files, digest=None):
        path = tmp_path / "program.zip"
        with zipfile.ZipFile(path, "w") as archive:
            for member, text in files.items():
                archive.writestr(member, text)
        changes = Changes("node_tools", False, tmp_path / "state.json")
        archives = {str(path): digest or release.sha256(path)}
        release.ensure(changes, name, archives, tmp_path / "home", tmp_path / "gpunode")

    return deliver


def test_two_releases_are_kept(tmp_path, deliver):
    for name in "abc":
        deliver(name, WORKING)
    assert (release.current(tmp_path / "home"), release.current(tmp_path / "home", "previous")) == ("c", "b")
    assert sorted(path.name for path in (tmp_path / "home/releases").iterdir()) == ["b", "c"]


def test_a_release_is_kept_for_as_long_as_it_runs(tmp_path, deliver):
    deliver("a", WORKING)
    plugin = "import mmap, sys; f = open(sys.argv[1], 'r+b'); m = mmap.mmap(f.fileno(), 0); input('up')"
    argv = [sys.executable, "-c", plugin, tmp_path / "home/current/bin/gpunode"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as running:
        assert running.stdout.read(2) == b"up"
        for name in "bcd":
            deliver(name, WORKING)
        running.communicate(b"\n")
    assert sorted(path.name for path in (tmp_path / "home/releases").iterdir()) == ["a", "c", "d"]
    deliver("e", WORKING)
    assert sorted(path.name for path in (tmp_path / "home/releases").iterdir()) == ["d", "e"]


@pytest.mark.parametrize(
    ("files", "digest", "message"),
    [
        ({**WORKING, "grpc.py": "raise ImportError('wrong glibc')"}, None, "wrong glibc"),
        (LIBRARIES, None, "No module named 'gpunode'"),
        (WORKING, "0" * 64, "damaged on its way"),
    ],
)
def test_a_release_that_does_not_run_never_becomes_current(tmp_path, deliver, files, digest, message):
    deliver("good", WORKING)
    with pytest.raises(GpunodeError, match=message):
        deliver("bad", files, digest)
    assert release.current(tmp_path / "home") == "good"
    assert [path.name for path in (tmp_path / "home/releases").iterdir()] == ["good"]


def test_an_edited_file_is_noticed(tmp_path, deliver):
    deliver("a", WORKING)
    assert release.intact(tmp_path / "home", "a")
    (tmp_path / "home/current/lib/yaml.py").write_text("#")
    assert not release.intact(tmp_path / "home", "a")


def test_somebody_elses_command_is_not_replaced(tmp_path, deliver):
    (tmp_path / "gpunode").write_text("theirs")
    with pytest.raises(GpunodeError, match="not this collection's"):
        deliver("a", WORKING)
    assert (tmp_path / "gpunode").read_text() == "theirs"


def test_the_archive_has_the_core_and_no_time_in_it():
    members = zipfile.ZipFile(io.BytesIO(program.archive())).infolist()
    names = [member.filename for member in members]
    assert {"gpunode/cli.py", "gpunode/module_utils/gpu/nvml/library.py"} <= set(names)
    assert names == sorted(set(names))
    assert {member.date_time for member in members} == {(1980, 1, 1, 0, 0, 0)}


def test_the_release_id_follows_the_source_and_the_target():
    amd, arm = (program.Target("/usr/bin/python3.13", "3.13", machine) for machine in ("x86_64", "aarch64"))
    assert (
        len({program.release_id(b"a", amd), program.release_id(b"b", amd), program.release_id(b"a", arm)})
        == 3
    )
