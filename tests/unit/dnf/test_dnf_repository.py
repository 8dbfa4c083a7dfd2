from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.host.system import System
from ansible_collections.gpunode.k8s.plugins.module_utils.packages import repository as keys
from ansible_collections.gpunode.k8s.plugins.module_utils.packages.dnf import headers, repository, rpm
from ansible_collections.gpunode.k8s.plugins.module_utils.packages.repository import Key, Mirror, Repository

RHEL = System("rhel", "9.6", "aarch64", "5.14.0-1.el9.aarch64+64k", True, "/usr/bin/python3", "3.9")
CUDA = Repository("driver", "https://vendor.test", "rhel9/aarch64", "key", "D42D0685", Path("unused"), None)


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setattr(repository, "fetch_key", lambda source: Key("armoured\n", b"", "the key"))


@pytest.mark.parametrize(
    ("settings", "serves"),
    [
        ("baseurl=https://vendor.test/rhel9/aarch64/", True),
        ("baseurl = https://vendor.test/rhel$releasever/${basearch}", True),
        ("baseurl=https://other.test/\n  https://$site/rhel9/$arch", True),
        ("baseurl=https://vendor.test/rhel9/aarch64\nenabled=False", False),
        ("#baseurl=https://vendor.test/rhel9/aarch64", False),
        ("baseurl=https://vendor.test/rhel9/aarch64-old", False),
        ("not a setting", False),
    ],
)
def test_ours_gives_way_to_an_enabled_repository_at_the_same_url(etc, changes, settings, serves):
    (etc / "dnf/vars/site").write_text("vendor.test\n")
    assert repository.ensure(changes, CUDA, RHEL)
    (etc / "yum.repos.d/cuda.repo").write_text(f"[cuda]\nname=100% CUDA\n{settings}\n")
    repository.ensure(changes, CUDA, RHEL)
    assert list(repository.serving(CUDA.url, RHEL)) == ["cuda" if serves else "gpunode-driver"]
    assert len(changes.record.files) == (0 if serves else 2)


@pytest.mark.parametrize(("unsigned", "checks"), [(False, ("1", "0")), (True, ("0", "1"))])
def test_the_packages_or_their_index_are_checked_with_the_fetched_key(changes, unsigned, checks):
    repository.ensure(changes, replace(CUDA, unsigned_rpms=unsigned), RHEL)
    (settings,) = repository.serving(CUDA.url, RHEL).values()
    assert (settings["gpgcheck"], settings["repo_gpgcheck"]) == checks
    assert Path(settings["gpgkey"].removeprefix("file://")).read_text() == "armoured\n"


@pytest.mark.parametrize("settings", ["repo_gpgcheck=1", "gpgcheck=1\ngpgkey=file:///nowhere/key"])
def test_ours_stays_where_the_other_entry_has_no_key(etc, changes, settings):
    repository.ensure(changes, CUDA, RHEL)
    (etc / "yum.repos.d/cuda.repo").write_text(f"[cuda]\nbaseurl={CUDA.url}\n{settings}\n")
    with pytest.raises(GpunodeError, match=r"The repository \[cuda\] .* has no key"):
        repository.ensure(changes, CUDA, RHEL)
    assert "gpunode-driver" in repository.serving(CUDA.url, RHEL)


def test_an_entry_with_no_key_passes_where_rpm_may_have_the_mirrors_own(etc, changes):
    mirrored = replace(CUDA, mirror=Mirror("https://mirror.test", frozenset()))
    (etc / "yum.repos.d/cuda.repo").write_text(f"[cuda]\nbaseurl={mirrored.url}\ngpgcheck=1\n")
    assert not repository.ensure(changes, mirrored, RHEL)


def test_an_unlisted_key_of_an_earlier_run_has_to_leave_rpm_and_dnf(etc, changes, monkeypatch):
    mirrored = replace(CUDA, mirror=Mirror("https://mirror.test", frozenset()))
    repository.ensure(changes, mirrored, RHEL)
    keyring, key_file = b"\xc6\x03\x04ab", etc / "pki/rpm-gpg/RPM-GPG-KEY-gpunode-driver"
    key_file.write_text(keys.armour(keyring))
    name = f"gpg-pubkey-{keys.fingerprints(keyring).pop()[-8:].lower()}-62589a51"
    in_rpm = SimpleNamespace(stdout=f"gpg-pubkey-350d275d-6279464b\n{name}\n")
    monkeypatch.setattr(repository, "run", lambda argv, check: in_rpm)
    monkeypatch.setattr(repository, "cache", lambda: etc / "cache")
    for folder in ("gpunode-driver-0123456789abcdef", "baseos-0123456789abcdef"):
        (etc / "cache" / folder / "pubring").mkdir(parents=True)
    with pytest.raises(GpunodeError, match=f"`rpm --erase {name}`"):
        repository.ensure(changes, mirrored, RHEL)
    in_rpm.stdout = in_rpm.stdout.replace(name, "")
    assert repository.ensure(changes, mirrored, RHEL)
    assert key_file.read_text() == "armoured\n"
    assert [it.name for it in (etc / "cache").iterdir()] == ["baseos-0123456789abcdef"]


class Offer:
    def __init__(self, listing):
        self.builds = rpm.parse(listing)

    def available(self, names):
        return [build for build in self.builds if build.name in names]


def test_the_tracking_headers_are_those_of_an_installed_kernel(changes):
    present = rpm.parse("\n".join(f"kernel-64k-core 0:5.14.0-{n}.el9 aarch64" for n in (9, 10)))
    offer = Offer("\n".join(f"kernel-64k-devel-matched 0:5.14.0-{n}.el9 aarch64" for n in (9, 10, 11)))
    assert headers.tracking(changes, offer, present) == ["kernel-64k-devel-matched-5.14.0-10.el9.aarch64"]
    assert headers.tracking(changes, Offer(""), present) == []
    assert "Install kernel-64k-devel-matched with the next kernel upgrade" in changes.report.warnings[0]


def test_rhel_is_told_how_to_get_epel():
    message = str(headers.no_dkms(RHEL, has_epel=False))
    assert "--enable=codeready-builder-for-rhel-9-aarch64-rpms" in message
    assert "epel-release-latest-9.noarch.rpm" in message
