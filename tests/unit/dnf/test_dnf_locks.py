from dataclasses import replace

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.host.system import System
from ansible_collections.gpunode.k8s.plugins.module_utils.packages import family
from ansible_collections.gpunode.k8s.plugins.module_utils.packages.dnf import locks, repository
from ansible_collections.gpunode.k8s.plugins.module_utils.packages.dnf.manager import Dnf
from ansible_collections.gpunode.k8s.plugins.module_utils.packages.model import Family

ROCKY = System("rocky", "9.6", "x86_64", "5.14.0-1.el9.x86_64", True, "/usr/bin/python3", "3.9")
DRIVER = Family("driver", None, ("nvidia-driver-cuda",), ("*nvidia*",), "version", "580")
PLUGIN = f"{locks.PLUGIN} 0:4.3.0-1.el9 noarch"
INSTALLED = (PLUGIN, "nvidia-driver-cuda 3:595.84-1.el9 x86_64", "nvidia-fabricmanager 0:595.84-1 x86_64")
THEIRS = "\n# Friday\nkernel-0:5.14.0-1.el9.*\n!nvidia-settings-3:*\nlibnvidia-container1-0:1.20.0-1.*"


@pytest.mark.parametrize(
    ("line", "name", "version", "kind"),
    [
        ("nvidia-imex-570-570.1-*.*", "nvidia-imex-570", "570.1", "pin"),
        ("nvidia-imex-570-0:570.1-1.*", "nvidia-imex-570", "570.1", "hold"),
        ("libnvidia-ml-3:595.84-1.el9.*", "libnvidia-ml", "595.84", "hold"),
        ("libnvidia-ml-3:595.84-*", "libnvidia-ml", "595.84", None),
        ("libnvidia-ml-3:595*", "libnvidia-ml", "595*", None),
    ],
)
def test_a_line_is_read_as_dnf_reads_it(line, name, version, kind):
    (lock,) = locks.parse(f"# {line}\n!{line}\n {line} \n")
    assert (lock.name, lock.version, lock.is_pin, lock.is_hold) == (
        name,
        version,
        kind == "pin",
        kind == "hold",
    )


def test_a_pin_becomes_a_hold_and_moves_with_the_family(changes, rpmdb):
    rpmdb(*INSTALLED)
    repository.lock_list().write_text(THEIRS)
    dnf = Dnf(ROCKY)
    dnf.pin(changes, DRIVER, "595.84")
    assert locks.read() == f"{THEIRS}\nnvidia-driver-cuda-595.84-*.*\n"
    assert not dnf.installed()["nvidia-driver-cuda"].held

    family.hold(changes, dnf, DRIVER, "595.84")
    held = f"{THEIRS}\nnvidia-driver-cuda-3:595.84-1.el9.*\nnvidia-fabricmanager-0:595.84-1.*\n"
    dnf.pin(changes, DRIVER, "595.84")
    assert locks.read() == held
    assert dnf.installed()["nvidia-fabricmanager"].held

    dnf.pin(changes, DRIVER, "610.1")
    assert locks.read() == f"{THEIRS}\nnvidia-driver-cuda-610.1-*.*\nnvidia-fabricmanager-610.1-*.*\n"
    assert (changes.record.edited, changes.record.files) == ([str(repository.lock_list())], [])

    changes.undo_writes()
    assert locks.read() == THEIRS


def test_an_undo_leaves_a_list_since_dnf_fails_without_one(changes, rpmdb):
    rpmdb(PLUGIN)
    Dnf(ROCKY).pin(changes, DRIVER, "595.84")
    changes.undo_writes()
    assert repository.lock_list().read_text() == ""


def test_the_pin_of_an_abandoned_choice_goes():
    other = replace(DRIVER, packages=("kmod-nvidia-latest-dkms",))
    assert (
        locks.pinned(locks.pinned("", other, "580.1", ()), DRIVER, "595.84", ())
        == "nvidia-driver-cuda-595.84-*.*\n"
    )


def test_an_admins_wider_lock_stays_and_is_warned_of(changes, rpmdb):
    rpmdb(*INSTALLED)
    repository.lock_list().write_text("nvidia-driver-cuda-3:595*\n")
    dnf = Dnf(ROCKY)
    family.hold(changes, dnf, DRIVER, "595.84")
    dnf.pin(changes, DRIVER, "595.84")
    assert locks.read().startswith("nvidia-driver-cuda-3:595*\nnvidia-driver-cuda-3:595.84-1.el9.*\n")
    assert "Delete these lines: nvidia-driver-cuda-3:595*." in changes.report.warnings[0]


def test_the_list_is_where_the_plugin_says(etc):
    (etc / "dnf/plugins/versionlock.conf").write_text("[main]\nlocklist = /srv/locks\n")
    assert str(repository.lock_list()) == "/srv/locks"


@pytest.mark.parametrize(
    ("file", "option"), [("dnf.conf", "plugins"), ("plugins/versionlock.conf", "enabled")]
)
def test_a_plugin_that_is_off_is_refused(etc, changes, file, option):
    (etc / "dnf" / file).write_text(f"[main]\n{option}=0\n")
    with pytest.raises(GpunodeError, match=f"Set {option}=1 in .*{file}"):
        Dnf(ROCKY).pin(changes, DRIVER, "595.84")


def test_a_companion_is_held_at_its_own_version(changes, rpmdb):
    direct, dnf = "nvidia-fabricmanager-direct", Dnf(ROCKY)
    driver = replace(DRIVER, extras=(direct,), companions=(direct,))
    for version, own in [("620.70.06", "2.0.0.rel106"), ("630.1", "3.0.0")]:
        rpmdb(PLUGIN, f"nvidia-driver-cuda 3:{version}-1.el9 x86_64", f"{direct} 0:{own}-1 x86_64")
        family.hold(changes, dnf, driver, version)
        dnf.pin(changes, driver, version)
        assert [lock.line for lock in locks.parse(locks.read()) if lock.name == direct] == [
            f"{direct}-0:{own}-1.*"
        ]
    assert changes.report.warnings == []


def test_the_kernels_hold_follows_an_upgrade_and_leaves_the_admins_lock(changes, rpmdb):
    dnf, theirs = Dnf(ROCKY), "kernel-core-0:5.14.0-1.el9.*\n"
    driver = replace(DRIVER, companions=("kernel-core", "kernel-64k-modules"))
    repository.lock_list().write_text(theirs)
    kernels = []
    for release in (1, 2):
        kernels += [f"{name} 0:5.14.0-{release}.el9 x86_64" for name in driver.companions]
        rpmdb(PLUGIN, *kernels)
        family.hold(changes, dnf, driver, "595.84")
        ours = f"kernel-64k-modules-5.14.0-{release}.el9.*\nkernel-core-5.14.0-{release}.el9.*\n"
        assert locks.read() == theirs + ours
    dnf.release(changes, driver.companions)
    assert (locks.read(), changes.record.holds) == (theirs, [])


def test_an_earlier_pin_on_built_modules_becomes_a_hold(changes, rpmdb):
    rpmdb(PLUGIN, "kmod-nvidia-open 3:595.84-1.el9 x86_64")
    repository.lock_list().write_text("kmod-nvidia-open-595.84-*.*\n")
    family.hold(changes, Dnf(ROCKY), DRIVER, "595.84")
    assert locks.read() == "kmod-nvidia-open-3:595.84-1.el9.*\n"
