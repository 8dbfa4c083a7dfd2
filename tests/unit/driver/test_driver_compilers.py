import subprocess
from pathlib import Path

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.driver import dkms
from ansible_collections.gpunode.k8s.plugins.module_utils.host.changes import Changes

UEK, RHCK = "6.12.0-100.28.2.2.el9uek.x86_64", "5.14.0-570.12.1.0.1.el9_6.x86_64"
CONFIGS = {
    UEK: 'CONFIG_CC_VERSION_TEXT="gcc (GCC) 14.2.1 20250110 (Red Hat 14.2.1-7)"\nCONFIG_GCC_VERSION=140201\n',
    RHCK: 'CONFIG_CC_VERSION_TEXT="gcc (GCC) 11.5.0 20240719 (Red Hat)"\nCONFIG_GCC_VERSION=110500\n',
}


@pytest.mark.parametrize(
    ("text", "debs"),
    [
        ('"x86_64-linux-gnu-gcc-12 (Ubuntu 12.3.0-1ubuntu1~22.04) 12.3.0"', ["gcc-12", "g++-12"]),
        ('"aarch64-linux-gnu-gcc-13 (Ubuntu 13.3.0-6ubuntu2~24.04) 13.3.0"', ["gcc-13", "g++-13"]),
        ('"gcc-12 (Debian 12.2.0-14+deb12u1) 12.2.0"', ["gcc-12", "g++-12"]),
        ('"gcc (Ubuntu 11.4.0-1ubuntu1~22.04) 11.4.0"', []),
        ('"Ubuntu clang version 18.1.3"', []),
    ],
)
def test_a_kernels_configuration_names_its_compiler(text, debs):
    config = f"# Linux\nCONFIG_CC_VERSION_TEXT={text}\nCONFIG_MODULES=y\n"
    assert dkms.compiler_debs(config, cxx=True) == debs
    assert dkms.compiler_debs(config, cxx=False) == debs[:1]


def test_uek_names_a_gcc_toolset():
    assert dkms.compiler_rpms(CONFIGS[UEK], cxx=True) == [
        "gcc-toolset-14-gcc",
        "gcc-toolset-14-gcc-c++",
    ]


@pytest.fixture
def oracle(tmp_path, monkeypatch):
    monkeypatch.setattr(dkms, "ROOT", tmp_path)
    files = {
        **{f"lib/modules/{kernel}/build/.config": config for kernel, config in CONFIGS.items()},
        "opt/rh/gcc-toolset-14/enable": "echo toolset 14\n",
        "usr/sbin/dkms": 'source "$build_environment"\n',
        "etc/dkms/framework.conf": "# build_environment=\n",
    }
    for path, text in files.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    return Changes("nvidia_driver", False, tmp_path / "state.json")


def test_dkms_gets_the_toolset_only_for_the_kernel_that_was_built_with_it(oracle, tmp_path):
    dkms.enable_toolset(oracle, [RHCK])
    assert oracle.record.files == []
    dkms.enable_toolset(oracle, [RHCK, UEK])
    (settings,) = tmp_path.glob("etc/dkms/framework.conf.d/*.conf")
    script = Path(settings.read_text().rpartition("build_environment=")[2].strip()).read_text()
    script = script.replace('"/', f'"{tmp_path}/')
    said = [subprocess.check_output(["bash", "-c", f"kernelver={it}\n{script}"], text=True) for it in CONFIGS]
    assert said == ["toolset 14\n", ""]


def test_the_admins_build_environment_stays(oracle, tmp_path):
    (tmp_path / "etc/dkms/framework.conf").write_text("build_environment=/opt/rh/gcc-toolset-14/enable\n")
    dkms.enable_toolset(oracle, [UEK])
    assert oracle.record.files == []


def test_a_dkms_that_cannot_be_given_a_toolset_is_refused(oracle, tmp_path):
    (tmp_path / "usr/sbin/dkms").write_text("#!/bin/bash\n")
    with pytest.raises(GpunodeError, match=r"built with gcc-toolset-14.*dnf upgrade dkms"):
        dkms.enable_toolset(oracle, [UEK])
