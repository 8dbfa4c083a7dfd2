"""Who would lose by the hardening, and which strategies then bring a pod its GPUs."""

import json
from types import SimpleNamespace

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.cri import wire
from ansible_collections.gpunode.k8s.plugins.module_utils.cri.containers import Container
from ansible_collections.gpunode.k8s.plugins.module_utils.device_plugin import delivery
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.live import Live
from ansible_collections.gpunode.k8s.plugins.module_utils.toolkit import closing, packages

WITH_GPUS, WITHOUT = 7, 8
ALL = "NVIDIA_VISIBLE_DEVICES=all"
PRIVILEGED = {"bounding": ["CAP_SYS_ADMIN"]}
MOUNT = {"source": "/dev/null", "destination": "/var/run/nvidia-container-devices/GPU-1"}


@pytest.fixture
def proc(tmp_path):
    (tmp_path / f"{WITH_GPUS}/root/dev").mkdir(parents=True)
    (tmp_path / f"{WITH_GPUS}/root/dev/nvidiactl").touch()
    return tmp_path


def container(*env, name="ml/train/main", pid=WITH_GPUS, capabilities=None, args=(), **spec):
    return Container(name, pid, {"process": {"env": env, "capabilities": capabilities, "args": args}, **spec})


@pytest.mark.parametrize(
    ("found", "relies"),
    [
        (container(ALL), True),
        (container("NVIDIA_VISIBLE_DEVICES=GPU-1,GPU-2"), True),
        (container("CUDA_VERSION=8.0"), True),
        (container(ALL, mounts=[{**MOUNT, "source": "/var/lib/kubelet/pods/1/volumes/a"}]), True),
        (container(ALL, pid=WITHOUT), False),
        (container(ALL, "NVIDIA_VISIBLE_DEVICES=void"), False),
        (container("NVIDIA_VISIBLE_DEVICES=", "CUDA_VERSION=8.0"), False),
        (container(ALL, capabilities=PRIVILEGED), False),
        (container(ALL, mounts=[MOUNT]), False),
        (container(ALL, mounts=[MOUNT], annotations={"applied": '{"nvidia.com/gpu": "a=1"}'}), False),
        (container(annotations={"site.example/a": "nvidia.com/gpu=0,nvidia.com/gpu=1"}), True),
        (container(ALL, annotations={"cdi.k8s.io/a": "nvidia.com/gpu=0"}), True),
        (container("NVIDIA_VISIBLE_DEVICES=void", annotations={"cdi.k8s.io/a": "nvidia.com/gpu=0"}), False),
    ],
)
def test_a_container_is_named_if_the_variable_is_its_only_way(proc, found, relies):
    refusal = closing.Dependents(closing.running_users([found], proc)).refusal
    assert "their GPUs: ml/train/main. Set" in refusal if relies else refusal is None


@pytest.mark.parametrize(
    ("env", "args", "relies"),
    [
        ([], ["nvidia-device-plugin"], True),
        (["DEVICE_LIST_STRATEGY=envvar,cdi-cri"], [], False),
        (["DEVICE_LIST_STRATEGY=envvar"], ["--device-list-strategy", "volume-mounts"], False),
    ],
)
def test_nvidias_plugin_is_named_while_it_hands_out_the_variable(env, args, relies):
    name = "kube-system/plugin/nvidia-device-plugin-ctr"
    plugins = closing.envvar_plugins([container(*env, name=name, args=args, capabilities=PRIVILEGED)])
    refusal = closing.Dependents(plugins=plugins).refusal
    assert f"as {name} hands them out" in refusal if relies else refusal is None


def test_a_long_list_is_cut(proc):
    many = [container(ALL, name=f"ml/{number:03}/main") for number in range(250)]
    assert "ml/049/main and 200 more" in closing.Dependents(closing.running_users(many, proc)).refusal


@pytest.mark.parametrize(
    ("strategy", "takes_variable", "message"),
    [
        ("envvar", False, "ignores the variable"),
        ("envvar", True, None),
        ("annotations under the cdiAnnotationPrefix a/", False, "ignores annotations"),
        ("annotations under the cdiAnnotationPrefix a/", True, None),
    ],
)
def test_a_handler_alone_does_not_deliver(strategy, takes_variable, message):
    obstacle = delivery.obstacle([strategy], True, ["nvidia"], True, takes_variable)
    assert message in obstacle if message else obstacle is None


@pytest.mark.parametrize(
    ("strategy", "cdi", "binary", "message"),
    [
        ("cdi-cri", False, "/usr/bin/nvidia-container-runtime", "CDI is off"),
        ("cdi-cri", True, "", None),
        ("volume-mounts", True, "", "nvidia handler is not the toolkit"),
        ("volume-mounts", False, "/usr/bin/nvidia-container-runtime", None),
    ],
)
def test_the_running_containerd_has_to_serve_the_strategy(strategy, cdi, binary, message):
    live = Live(cdi, [], "runc", {"nvidia": {"BinaryName": binary}, "other": {"BinaryName": "nvidia-x"}}, [])
    obstacle = delivery.containerd_obstacle([strategy], live)
    assert message in obstacle if message else obstacle is None


def test_an_old_toolkit_is_refused_if_pods_are_to_reach_it():
    old, safe = ({"nvidia-container-toolkit-base": SimpleNamespace(upstream=v)} for v in ("1.17.8", "1.19.1"))
    assert packages.check_age(safe, exposed=True) == []
    assert "known container escapes" in packages.check_age(old, exposed=False)[0]
    with pytest.raises(GpunodeError, match="container_runtime_nvidia_handler: false"):
        packages.check_age(old, exposed=True)


def test_no_other_variable_of_an_image_leaves_the_node(monkeypatch):
    entries = ["NVIDIA_API_KEY=hunter2", "CUDA_TOKEN=hunter2", "NVIDIA_VISIBLE_DEVICES=all", "CUDA_VERSION=9"]
    info = json.dumps({"imageSpec": {"config": {"Env": entries}}}).encode()
    answer = wire.encode(2, wire.encode(1, b"info") + wire.encode(2, info))
    monkeypatch.setattr(closing.client, "call", lambda *_, **__: answer)
    found = closing.image_environments("socket", ["nim"])
    assert found == {"nim": {"NVIDIA_VISIBLE_DEVICES": "all", "CUDA_VERSION": "9"}}
