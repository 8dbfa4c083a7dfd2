import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.driver import preview, rollback
from ansible_collections.gpunode.k8s.plugins.module_utils.host import space
from ansible_collections.gpunode.k8s.plugins.module_utils.host.space import MIB

FULL, READ_ONLY, NOEXEC = {"f_bavail": 15}, {"f_flag": os.ST_RDONLY}, {"f_flag": os.ST_NOEXEC}


@pytest.fixture
def mount(monkeypatch):
    """Make every folder a roomy file system of its own, but for those under the one that is given."""

    def mount(top, fields):
        def statvfs(path):
            sound = {"f_frsize": MIB, "f_blocks": 9999, "f_bavail": 9999, "f_files": 9999, "f_favail": 9999}
            return SimpleNamespace(**{**sound, "f_flag": 0, **(fields if path.is_relative_to(top) else {})})

        monkeypatch.setattr(space.os, "statvfs", statvfs)
        monkeypatch.setattr(space, "_nearest", Folder)

    class Folder(type(Path())):
        def stat(self, **options):
            return SimpleNamespace(st_dev=str(self))

    return mount


def test_folders_on_one_disk_share_its_room(tmp_path):
    (tmp_path / "other").mkdir()
    room = os.statvfs(tmp_path)
    most = room.f_bavail * room.f_frsize * 3 // 4
    assert space.problems("it", [(tmp_path, most)]) == []
    (problem,) = space.problems("it", [(tmp_path, most), (tmp_path / "other", most)])
    assert f"{tmp_path}, {tmp_path}/other has" in problem


def test_the_mount_point_above_a_folder_is_named(mount):
    mount("/proc", NOEXEC)
    (problem,) = space.problems("it", [], [Path("/usr/bin"), Path("/proc/self/not/there")])
    assert problem.startswith("/proc is mounted noexec")


def driver_change(installs=True, pending=True, enterprise=False):
    packages = SimpleNamespace(
        lacking=installs,
        unbuilt=lambda: ["6.12"] if installs else [],
        choice=SimpleNamespace(kind=SimpleNamespace(build="dkms")),
    )
    case = SimpleNamespace(
        changes=SimpleNamespace(pending=pending),
        packages=packages,
        journal=SimpleNamespace(installing=False),
        plan=SimpleNamespace(switching=installs),
        node=SimpleNamespace(system=SimpleNamespace(enterprise=enterprise)),
    )
    return "\n".join(preview.space_problems(case, rebuilds_initramfs=False))


@pytest.mark.parametrize(
    ("top", "fields", "message", "stops_a_reload"),
    [
        ("/run", FULL, "The disk of /run/systemd has 15 MiB free, and the driver needs 16 MiB", True),
        ("/run", {"f_favail": 0}, "/run/systemd has run out of inodes", True),
        ("/etc", READ_ONLY, "has to write to /etc/modprobe.d", True),
        ("/usr", READ_ONLY, "has to write to /usr.", False),
        ("/var/lib/dpkg", NOEXEC, "has to run programs from /var/lib/dpkg", False),
        ("/var/lib/dkms", NOEXEC, "has to run programs from /var/lib/dkms", False),
    ],
)
def test_a_driver_change_is_refused_only_for_what_it_needs(mount, top, fields, message, stops_a_reload):
    mount(top, fields)
    assert message in driver_change()
    assert (message in driver_change(installs=False)) is stops_a_reload
    assert driver_change(installs=False, pending=False) == ""


@pytest.mark.parametrize(
    ("top", "fields"),
    [
        ("/run", NOEXEC),
        ("/tmp", NOEXEC),
        ("/var/tmp", NOEXEC),
        ("/boot", READ_ONLY),
        ("/", {"f_files": 0, "f_favail": 0}),
    ],
)
def test_usual_hardening_and_btrfs_stop_no_driver_change(mount, top, fields):
    mount(top, fields)
    assert driver_change() == ""


def test_rpm_needs_no_exec_for_its_scripts(mount):
    mount("/var/lib/dpkg", NOEXEC)
    assert driver_change(enterprise=True) == ""


@pytest.mark.parametrize(("fields", "offline"), [(FULL, "1"), ({}, None)])
def test_a_rollback_keeps_packages_from_systemd_only_while_run_is_full(mount, fields, offline):
    mount("/run", fields)
    with rollback._despite_full_run():
        assert os.environ.get("SYSTEMD_OFFLINE") == offline
    assert "SYSTEMD_OFFLINE" not in os.environ
