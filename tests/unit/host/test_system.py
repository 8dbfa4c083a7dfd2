"""Which supported system an os-release file is, or derives from."""

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.host.system import (
    System,
    parse_derivation,
    parse_os_release,
)


def system_of(fields):
    text = fields.replace("; ", "\n")
    return System(*parse_os_release(text), "x86_64", "6.8.0", True, "python3", "3.12", parse_derivation(text))


@pytest.mark.parametrize(
    ("fields", "base", "major"),
    [
        ('ID=ubuntu; ID_LIKE=debian; VERSION_ID="26.04"; UBUNTU_CODENAME=resolute', "ubuntu", "26.04"),
        ('ID=ubuntu; ID_LIKE=debian; VERSION_ID="28.04"; UBUNTU_CODENAME=unheard', "ubuntu", "28.04"),
        (
            'ID=linuxmint; ID_LIKE="ubuntu debian"; VERSION_ID="22.1"; VERSION_CODENAME=xia; '
            "UBUNTU_CODENAME=noble",
            "ubuntu",
            "24.04",
        ),
        ('ID=pop; ID_LIKE="ubuntu debian"; VERSION_ID="28.04"; UBUNTU_CODENAME=unheard', "ubuntu", "28.04"),
        ('ID=linuxmint; ID_LIKE=debian; VERSION_ID="6"; DEBIAN_CODENAME=bookworm', "debian", "12"),
        ("ID=debian; VERSION_CODENAME=forky", "debian", "14"),
        ('ID="ol"; ID_LIKE="fedora"; VERSION_ID="9.6"; PLATFORM_ID="platform:el9"', "el", "9"),
        ('ID="centos"; ID_LIKE="rhel fedora"; VERSION_ID="10"', "el", "10"),
        ('ID="rhel"; ID_LIKE="centos fedora"; VERSION_ID="11.0"', "el", "11"),
        ('ID="navix"; ID_LIKE="rhel fedora"; VERSION_ID="9.4"; PLATFORM_ID="platform:el9"', "el", "9"),
        ('ID="clone"; ID_LIKE="rhel centos fedora"; VERSION_ID="10.1"', "el", "10"),
    ],
)
def test_the_driver_installs_on_a_supported_system_and_on_those_that_derive_from_it(fields, base, major):
    system = system_of(fields)
    assert (system.base, system.major, system.installable) == (base, major, True)


@pytest.mark.parametrize(
    ("fields", "base"),
    [
        ('ID="amzn"; ID_LIKE="fedora"; VERSION_ID="2023"; PLATFORM_ID="platform:al2023"', None),
        ('ID="amzn"; ID_LIKE="centos rhel fedora"; VERSION_ID="2"', None),
        ('ID=fedora; VERSION_ID=42; PLATFORM_ID="platform:f42"', None),
        ('ID="anolis"; ID_LIKE="rhel fedora centos"; VERSION_ID="23"; PLATFORM_ID="platform:an23"', None),
        ('ID="sles"; ID_LIKE="suse"; VERSION_ID="15.6"', None),
        ('ID=azurelinux; VERSION_ID="3.0"', None),
        ('ID=kali; ID_LIKE=debian; VERSION_ID="2026.3"; VERSION_CODENAME=kali-rolling', None),
        ('ID="rocky"; VERSION_ID="8.10"; PLATFORM_ID="platform:el8"', "el"),
        ('ID=ubuntu; VERSION_ID="20.04"', "ubuntu"),
        ("ID=debian; VERSION_CODENAME=sid", "debian"),
        ("", None),
    ],
)
def test_no_driver_is_installed_on_another_or_an_older_system(fields, base):
    system = system_of(fields)
    assert (system.base, system.installable) == (base, False)
