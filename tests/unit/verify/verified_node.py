"""What a healthy node with one GPU says of itself."""

from dataclasses import replace

from ansible_collections.gpunode.k8s.plugins.module_utils.gpu.inventory import Gpu
from ansible_collections.gpunode.k8s.plugins.module_utils.gpu.pci import Bus, PciGpu
from ansible_collections.gpunode.k8s.plugins.module_utils.host.system import Identity, System
from ansible_collections.gpunode.k8s.plugins.module_utils.lifecycle.facts import Facts
from ansible_collections.gpunode.k8s.plugins.module_utils.lifecycle.verify.check import Inspection
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.discovery import Kubelet, Runtime
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config.contract import RuntimeState

KUBELET = Kubelet("1.34.1", True, None, "/run/containerd/containerd.sock")
RUNTIME = Runtime("containerd", "2.1.9", "/usr/bin/containerd", "containerd.service", "/etc/config.toml")
FACTS = Facts(
    bus=Bus((PciGpu("0000:18:00.0", 0x2330, None),)),
    system=System("debian", "13", "x86_64", "6.12.0", True, "/usr/bin/python3.13", "3.13"),
    identity=Identity("a", "b", "c"),
    kubelet=KUBELET,
    runtime=RUNTIME,
    root=True,
    provisioned=True,
    expected_gpus=None,
    toolkit_runtime="/usr/bin/nvidia-container-runtime",
)
STATE = RuntimeState(
    cdi=True,
    nri=False,
    nri_socket="",
    default_runtime="runc",
    runtimes=["runc"],
    spec_dirs=[],
    restarted=False,
)


def inspection(facts=None, **changed):
    healthy = Inspection(
        replace(FACTS, **(facts or {})),
        driver="595",
        health={Gpu(0, "GPU-0", "H100", 0, "0000:18:00.0", None, None, (9, 0), None): "healthy"},
        resources={"nvidia.com/gpu": {"capacity": 1, "allocatable": 1}},
        plugin_running=True,
        strategies=["cdi-cri"],
        toolkit_takes_variable=True,
        toolkit_takes_annotations=True,
    )
    return replace(healthy, **changed)
