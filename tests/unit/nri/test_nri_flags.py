"""The command's settings, and the status file's format."""

import argparse
import fcntl
from contextlib import closing
from pathlib import Path

import pytest

from gpunode import cli
from gpunode.module_utils.base.errors import GpunodeError
from gpunode.module_utils.base.status_files import PLUGIN_RUNS, StatusFile
from gpunode.module_utils.nri import status
from gpunode.module_utils.nri.policy import NamespaceRules
from gpunode.nri import flags

ON = "--enable-nri-plugin --nri-namespace=gpu-operator"
MORE = "--nri-management-cdi-device-namespaces"


def read(words="", **environ):
    parser = argparse.ArgumentParser()
    flags.add_flags(parser)
    return flags.read(parser.parse_args(words.split()), environ)


def test_nvidias_two_flags_are_enough():
    assert read(ON, NRI_SOCKET="", NRI_PLUGIN_INDEX="") == flags.Settings(
        NamespaceRules(("gpu-operator",), None),
        Path("/var/run/nri/nri.sock"),
        10,
        "gpunode",
        (Path("/etc/cdi"), Path("/var/run/cdi")),
        Path("/etc/gpunode/device-plugin.yaml"),
        (),
        Path("/var/lib/gpunode/plugin"),
        Path("/run/gpunode-nri/status.json"),
    )


def test_variables_say_the_same_as_flags_and_yield_to_them():
    environ = {
        "ENABLE_NRI_PLUGIN": "true",
        "NRI_NAMESPACE": "a",
        "NRI_MANAGEMENT_CDI_DEVICE_NAMESPACES": "b, c,d",
        "NRI_SOCKET": "/s",
        "NRI_PLUGIN_INDEX": "0",
        "NRI_PLUGIN_NAME": "nvidia-toolkit",
    }
    words = f"-p -nri-namespace a {MORE} b,c {MORE}=d --nri-socket /s --nri-plugin-index=00"

    found = read(**environ)

    assert found == read(words, NRI_PLUGIN_NAME="nvidia-toolkit")
    assert (found.rules.authorised, found.socket, found.index) == (tuple("abcd"), Path("/s"), 0)
    assert found.name == "nvidia-toolkit"
    assert read(f"{MORE}=e", **environ).rules.authorised == ("a", "e")
    assert read("--enable-nri-plugin=false", **environ) is None


def test_an_empty_allow_list_allows_none():
    assert read(f"{ON} --nri-gpu-namespaces=").rules.gpu_namespaces == ()
    assert read(ON, NRI_GPU_NAMESPACES="").rules.gpu_namespaces == ()
    assert read(f"{ON} --nri-gpu-namespaces=a,b").rules.gpu_namespaces == ("a", "b")


@pytest.mark.parametrize(
    ("words", "environ", "reason"),
    [
        ("-p", {}, "--nri-namespace or NRI_NAMESPACE must name the one"),
        ("-p --nri-namespace=a,b", {}, "must name the one"),
        ("-p --nri-namespace=*", {}, "--nri-namespace has the wildcard"),
        (f"{ON} {MORE}=a,team-*", {}, f"{MORE} has the wildcard 'team-\\*'"),
        (ON, {"NRI_GPU_NAMESPACES": "*"}, "NRI_GPU_NAMESPACES has the wildcard"),
        (f"{ON} {MORE}=Ops", {}, "'Ops', which is not a namespace's name"),
        (f"{ON} --nri-plugin-index=100", {}, "from 0 to 99"),
        (ON, {"NRI_PLUGIN_NAME": "a b"}, "NRI_PLUGIN_NAME must be made of"),
        ("", {"ENABLE_NRI_PLUGIN": "maybe"}, "ENABLE_NRI_PLUGIN must be true or false"),
    ],
)
def test_a_bad_setting_is_refused(words, environ, reason):
    with pytest.raises(GpunodeError, match=reason):
        read(words, **environ)


def test_a_plugin_that_is_off_says_so_and_ends(caplog):
    assert cli.main(["nri", "--enable-nri-plugin=false"]) == 0
    assert "The NRI plugin is off" in caplog.text


@pytest.mark.parametrize(("text", "reason"), [('{"version": 2}', "has version 2"), ("[", "is damaged")])
def test_an_unusable_status_file_is_named(tmp_path, text, reason):
    path = tmp_path / "status.json"
    with closing(StatusFile(path, PLUGIN_RUNS)) as file:
        file.publish(status.render(status.NriStatus()))
        assert status.read(path) == status.NriStatus()
        file.publish(text)
        with pytest.raises(GpunodeError, match=reason):
            status.read(path)
        path.write_text(status.render(status.NriStatus(connected=True)))
        with pytest.raises(GpunodeError, match="is damaged"):
            status.read(path)
    assert status.read(path) is None


def test_a_running_plugin_of_the_last_release_is_believed(tmp_path):
    path = tmp_path / "status.json"
    path.write_text('{"version": 1, "connected": true}')
    with path.open() as stream:
        fcntl.flock(stream, fcntl.LOCK_EX)
        assert status.read(path) == status.NriStatus(connected=True)
    assert status.read(path) is None
