"""When changes to the driver's files have the specs written again, and when they take the GPUs away."""

import json

import pytest

from gpunode.cdi_watch import DeviceWatch
from gpunode.module_utils.cdi.coverage import missing_paths
from gpunode.module_utils.cdi.names import FILE_NAMES, PLUGIN_KIND
from lab.sim import DRIVER_VERSION

NVVM, CUDA = f"libnvidia-nvvm.so.{DRIVER_VERSION}", f"libcuda.so.{DRIVER_VERSION}"


class Watching:
    def __init__(self, node):
        self._stamp = node.root / "cdi.stamp"
        self._keeper = DeviceWatch(node.root, node.root)
        self.requests(2)

    def requests(self, seconds):
        """How often it asks for new specs in this time."""
        count = 0
        for _ in range(seconds):
            self._keeper.tick()
            count += self._stamp.exists()
            self._stamp.unlink(missing_ok=True)
        return count

    def obstacles(self):
        return {(it.cause, it.affects): it.reason for it in self._keeper.obstacles()}


@pytest.fixture
def watch(node):
    (node.root / "var").mkdir()
    (node.root / "var/run").symlink_to("../run")
    node.generate()
    return Watching(node)


def test_a_renamed_library_has_the_specs_written_again(node, watch):
    (node.libraries / NVVM).rename(node.libraries / f"libnvidia-nvvm4.so.{DRIVER_VERSION}")
    assert watch.requests(3) == 1
    node.generate()
    assert [it for it in missing_paths([node.specs]) if not it.startswith("/dev/")] == []
    assert (watch.requests(60), watch.obstacles()) == (0, {})


@pytest.mark.parametrize("edit", ["mounts", "hooks"])
def test_any_file_that_a_spec_names_counts(node, watch, edit):
    file, path = node.root / "opt-helper", node.specs / FILE_NAMES[PLUGIN_KIND]
    file.touch()
    spec = json.loads(path.read_text())
    spec["containerEdits"][edit] = [
        {"hostPath": str(file), "containerPath": "/x"}
        if edit == "mounts"
        else {"hookName": "createContainer", "path": str(file)}
    ]
    path.write_text(json.dumps(spec))
    assert watch.requests(5) == 0
    file.unlink()
    assert watch.requests(3) == 1


def test_a_library_that_comes_back_later_is_taken_up_again(node, watch):
    (node.libraries / NVVM).rename(node.root / "away")
    assert watch.requests(3) == 1
    node.generate()
    assert watch.requests(30) == 0
    (node.root / "away").rename(node.libraries / NVVM)
    assert watch.requests(3) == 1


def test_other_packages_and_half_unpacked_files_are_no_news(node, watch):
    for name in ("libssl.so.3", f"{NVVM}.dpkg-new", f"{NVVM};67a1b2c3", "libcudart.so.13.0.1"):
        (node.libraries / name).touch()
    assert watch.requests(30) == 0


def test_a_long_package_run_makes_few_requests_and_one_after_its_end(node, watch):
    (node.libraries / NVVM).unlink()
    counts = []
    for second in range(55):
        (node.libraries / f"libnvidia-part{second}.so.1").touch()
        counts.append(watch.requests(1))
    assert sum(counts[:6]) == 1
    assert sum(counts) <= 6
    assert watch.requests(60) == 1


def test_specs_that_stay_stale_take_the_gpus_away_until_they_are_written(node, watch):
    (node.libraries / NVVM).unlink()
    watch.requests(15)
    assert watch.obstacles() == {}
    watch.requests(10)
    assert NVVM in watch.obstacles()["cdi_file_missing", "cdi"]
    node.generate()
    watch.requests(1)
    assert watch.obstacles() == {}


def test_libraries_of_another_driver_get_no_specs_and_take_the_gpus_away(node, watch):
    (node.libraries / CUDA).rename(node.libraries / "libcuda.so.999.1")
    assert watch.requests(30) == 0
    assert set(watch.obstacles()) == {("driver_mismatch", "cdi"), ("driver_mismatch", "toolkit")}
    assert (
        f"999.1 and the loaded kernel module is {DRIVER_VERSION}"
        in watch.obstacles()["driver_mismatch", "cdi"]
    )

    restarted = Watching(node)
    assert restarted.obstacles() == watch.obstacles()

    (node.libraries / "libcuda.so.999.1").rename(node.libraries / CUDA)
    assert (watch.requests(3), watch.obstacles()) == (1, {})


def test_a_leftover_library_beside_a_driver_that_lives_elsewhere_is_no_mismatch(node):
    (node.libraries / CUDA).rename(node.root / CUDA)
    assert Watching(node).obstacles() == {}
