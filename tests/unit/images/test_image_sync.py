"""The plan, over the directory of a distribution that has not started. The runtimes are in the scenario."""

import os
import shutil
from pathlib import Path

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.host import space
from ansible_collections.gpunode.k8s.plugins.module_utils.host.changes import Changes
from ansible_collections.gpunode.k8s.plugins.module_utils.images import auto_import, contents, formats, sync
from ansible_collections.gpunode.k8s.plugins.module_utils.images.sync import (
    Shipment,
    Sync,
    Transfer,
    load_record,
)
from ansible_collections.gpunode.k8s.plugins.plugin_utils.components.image_import import partial_archive
from lab.archives import Picture, docker, oci

ONE, TWO, NEW = Picture("one"), Picture("two"), Picture("new")
A, B = "a.test/a:1", "a.test/b:1"


class Node:
    def __init__(self, root):
        self.root, self.directory = root, auto_import.ImportDirectory(root / "node/images")

    def sync(self, check_mode=False):
        self.changes = Changes("image_import", check_mode, self.root / "node/state.json")
        return Sync(
            self.changes,
            auto_import.StoppedDistribution(self.directory, "k3s"),
            self.root / "node/images.json",
        )

    def present(self, path, delivery=None, check_mode=False, keep=0):
        self.wanted = sync.select([formats.scan(path)], "linux/amd64", None)
        return self.sync(check_mode).present(self.wanted, keep, delivery)

    def ids(self):
        found = (image for file in self.directory.path.iterdir() for image in formats.scan(file).images)
        return sorted((image.name, image.id) for image in found)


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path)


def test_a_name_is_replaced_and_removed_by_itself(node, save):
    node.present(save(docker({A: ONE, B: TWO})))
    node.present(save(oci({A: ONE, B: TWO})))
    assert not node.changes.pending
    node.present(save(docker({A: NEW})))
    assert node.ids() == [(A, NEW.id), (B, TWO.id)]
    node.sync().absent([A, "a.test/never:1"])
    assert node.ids() == [(B, TWO.id)]
    assert load_record(node.root / "node/images.json") == {B: TWO.id}
    node.sync().absent([A])
    assert not node.changes.pending
    assert sorted(path.name for path in (node.root / "node").iterdir()) == ["images", "images.json"]


def test_a_dry_run_and_a_full_disk_change_nothing(node, save):
    node.present(save(docker({A: ONE})), check_mode=True)
    assert [entry["after"] for entry in node.changes.report.diff] == [f"{ONE.id}\n"]
    with pytest.raises(GpunodeError, match="is to stay free"):
        node.present(save(docker({A: ONE})), keep=100)
    assert not (node.root / "node").exists()


def test_only_the_images_that_are_lacking_travel(node, save, tmp_path):
    node.present(save(docker({A: ONE})))
    path = save(docker({A: ONE, B: TWO}), "both.tar.gz")
    (parcel,) = node.present(path, Shipment(tmp_path, {}))
    assert (parcel.names, parcel.whole, node.changes.pending) == ([B], False, False)
    file = partial_archive(node.wanted[1].archive, [node.wanted[1].image], tmp_path)
    assert [image.id for image in formats.scan(file).images] == [TWO.id]
    assert node.present(path, Shipment(tmp_path, {str(path): str(file)})) == []
    assert node.ids() == [(A, ONE.id), (B, TWO.id)]


def test_a_file_travels_as_it_is_if_the_node_can_read_it(node, save, tmp_path, monkeypatch):
    path = save(oci({A: ONE}), "x.tar.zst")
    assert [it.whole for it in node.present(path, Shipment(tmp_path, {}))] == [True]
    monkeypatch.setattr(contents, "can_read", lambda kind: False)
    assert [it.whole for it in node.sync().present(node.wanted, 0, Shipment(tmp_path, {}))] == [False]


def test_the_next_parcel_takes_the_room_of_the_one_that_arrived(tmp_path):
    (tmp_path / "copy").write_bytes(bytes(70))
    coming = [Transfer("b", [B], True, 100), Transfer("c", [A], True, 90)]
    assert Shipment(tmp_path, {"a": f"{tmp_path}/copy"}).needs(coming) == [(tmp_path, 30)]


def test_a_copy_that_differs_is_not_imported(node, save, tmp_path):
    path, other = save(docker({A: ONE})), save(docker({A: TWO}), "copy.tar")
    with pytest.raises(GpunodeError, match="damaged on its way"):
        node.present(path, Shipment(tmp_path, {str(path): str(other)}))
    assert not node.directory.path.exists()
    assert not (node.root / "node/images.json").exists()


def test_a_failure_leaves_on_record_only_the_images_that_arrived(node, save):
    node.present(save(docker({B: TWO})))
    paths = [save(docker({A: ONE}), "1.tar"), save(docker({B: NEW}), "2.tar")]
    wanted = sync.select(list(map(formats.scan, paths)), "linux/amd64", None)
    save(docker({}), "2.tar")
    for _ in range(2):
        with pytest.raises(GpunodeError, match="it lacks blobs/"):
            node.sync().present(wanted, 0, None)
        assert node.ids() == [(A, ONE.id), (B, TWO.id)]
        assert load_record(node.root / "node/images.json") == dict(node.ids())
        assert not node.directory.staging.exists()


def test_the_next_run_removes_what_a_killed_one_left(node, save):
    node.present(path := save(docker({A: ONE})))
    node.directory.staging.mkdir()
    (node.directory.staging / "half.tar").touch()
    node.present(path, check_mode=True)
    assert (node.changes.pending, node.directory.staging.exists()) == (True, True)
    node.present(path)
    assert (node.changes.pending, node.directory.staging.exists()) == (True, False)


def test_the_pause_image_stays(node, save):
    node.present(save(docker({"a.test/pause:1": ONE})))
    node.sync().absent(["a.test/pause:1"])
    assert node.ids() == [("a.test/pause:1", ONE.id)]
    assert "no pod starts without" in node.changes.report.warnings[0]
    assert not node.changes.pending


def test_a_file_that_microk8s_has_taken_is_still_known(node, save):
    node.present(save(docker({A: ONE})))
    (file,) = node.directory.path.iterdir()
    shutil.move(file, f"{file}.loaded")
    assert node.directory.id_of(A) == ONE.id
    node.present(save(docker({A: NEW})))
    assert node.ids() == [(A, NEW.id)]


def test_needs_on_one_disk_add_up(tmp_path, monkeypatch):
    monkeypatch.setattr(
        os, "statvfs", lambda path: os.statvfs_result((0, 1 << 20, 100, 50, 40, 0, 0, 0, 0, 0))
    )
    needs = [(tmp_path, 15 << 20), (tmp_path / "not/yet", 10 << 20)]
    space.require(needs, 15)
    with pytest.raises(GpunodeError, match=r"40 MiB free\. This needs about 25 MiB there, and 16 %"):
        space.require(needs, 16)


@pytest.mark.parametrize("text", ["", "[]", '{"version": 2, "images": {}}'])
def test_a_record_that_cannot_be_read_is_never_overwritten(tmp_path, text):
    Path(tmp_path, "images.json").write_text(text)
    with pytest.raises(GpunodeError, match=r"is damaged|has format version 2"):
        load_record(tmp_path / "images.json")
