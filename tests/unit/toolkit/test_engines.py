"""Which of Docker's and Podman's containers the hardening would cut off."""

import json

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.host import docker
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime import engines
from ansible_collections.gpunode.k8s.plugins.module_utils.toolkit import closing

ALL = "NVIDIA_VISIBLE_DEVICES=all"
GPUS = {"DeviceRequests": [{"Driver": "", "Count": -1, "DeviceIDs": None, "Capabilities": [["gpu"]]}]}
CDI = {"DeviceRequests": [{"Driver": "cdi", "Count": 0, "DeviceIDs": ["nvidia.com/gpu=all"]}]}
NVIDIA = {"Runtime": "nvidia"}


def write(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(value if isinstance(value, str) else json.dumps(value))


@pytest.fixture
def install(tmp_path, monkeypatch):
    """The node has only the programs that a test installs."""
    monkeypatch.setattr(docker, "search_path", lambda: str(tmp_path / "bin"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")

    def install(name, script=""):
        write(tmp_path / "bin" / name, f"#!/bin/sh\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)

    return install


def named(root):
    return closing.outside_users(engines.toolkit_clients(None, root))


def in_docker(root, env, host, running=True, data="var/lib/docker"):
    folder = root / data / "containers/a1"
    write(
        folder / "config.v2.json", {"Name": "/trainer", "State": {"Running": running}, "Config": {"Env": env}}
    )
    write(folder / "hostconfig.json", {"Runtime": "runc", "RestartPolicy": {"Name": "no"}, **host})


@pytest.mark.parametrize(
    ("env", "host", "running", "cut_off"),
    [
        (None, GPUS, True, True),
        ([ALL], NVIDIA, True, True),
        (["CUDA_VERSION=8.0"], NVIDIA, True, True),
        (None, {**GPUS, "RestartPolicy": {"Name": "unless-stopped"}}, False, True),
        (None, GPUS, False, False),
        ([ALL], {}, True, False),
        ([], NVIDIA, True, False),
        ([ALL], {**NVIDIA, **CDI}, True, False),
        (None, {**GPUS, "Privileged": True}, True, False),
        ([ALL], {**NVIDIA, "CapAdd": ["CAP_SYS_ADMIN"]}, True, False),
        (None, {"DeviceRequests": [{"Driver": "amd", "Count": -1, "Capabilities": [["gpu"]]}]}, True, False),
    ],
)
def test_a_docker_container_is_named_if_the_variable_is_its_way(
    tmp_path, install, env, host, running, cut_off
):
    install("dockerd")
    in_docker(tmp_path, env, host, running)
    assert named(tmp_path) == (["Docker container trainer"] if cut_off else [])


def test_what_a_removed_docker_left_does_not_count(tmp_path, install):
    in_docker(tmp_path, None, GPUS)
    assert named(tmp_path) == []


def test_dockers_own_directory_and_runtime_names_are_followed(tmp_path, install):
    install("dockerd")
    runtimes = {"gpu": {"path": "/usr/bin/nvidia-container-runtime"}}
    write(tmp_path / "etc/docker/daemon.json", {"data-root": "/data/docker", "runtimes": runtimes})
    in_docker(tmp_path, [ALL], {"Runtime": "gpu"}, data="data/docker")
    assert named(tmp_path) == ["Docker container trainer"]
    assert docker.container_name("a1", tmp_path) == "trainer"


@pytest.mark.parametrize(
    ("version", "spec", "cut_off"), [("29.2.0", 1, 0), ("29.2.0", 0, 1), ("28.5.1", 1, 1)]
)
def test_a_recent_docker_serves_the_gpus_flag_by_cdi(tmp_path, install, version, spec, cut_off):
    install("dockerd", f"echo Docker version {version}, build 1234567")
    install("nvidia-cdi-hook")
    write(tmp_path / "var/run/cdi/spec.yaml", "kind: nvidia.com/gpu" if spec else "kind: amd.com/gpu")
    in_docker(tmp_path, None, GPUS)
    assert len(named(tmp_path)) == cut_off


@pytest.mark.parametrize(
    ("runtime", "hook", "env", "flags", "cut_off"),
    [
        ("crun", True, ALL, [], True),
        ("/usr/bin/nvidia-container-runtime", False, "NVIDIA_VISIBLE_DEVICES=void", [], True),
        ("crun", False, ALL, [], False),
        ("crun", True, ALL, ["--device", "nvidia.com/gpu=all"], False),
    ],
)
def test_a_podman_container_is_named_under_the_toolkit(tmp_path, install, runtime, hook, env, flags, cut_off):
    shown = {
        "Name": "llm",
        "OCIRuntime": runtime,
        "State": {"Running": True},
        "Config": {"Env": [env], "CreateCommand": ["podman", "run", *flags, "image"]},
        "HostConfig": {"RestartPolicy": {"Name": ""}},
    }
    install("podman", f"[ $1 = ps ] && echo a1 || echo '{json.dumps([shown])}'")
    write(tmp_path / "var/lib/containers/storage/db.sql", "")
    if hook:
        path = "/usr/bin/nvidia-container-runtime-hook"
        write(tmp_path / "usr/share/containers/oci/hooks.d/oci-nvidia-hook.json", {"hook": {"path": path}})
    assert named(tmp_path) == (["Podman container llm"] if cut_off else [])
