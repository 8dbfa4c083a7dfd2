"""The facts of a sound node that has joined a cluster."""

from ansible_collections.gpunode.k8s.plugins.module_utils.gpu.pci import Bus, PciGpu
from ansible_collections.gpunode.k8s.plugins.module_utils.host.system import Identity, System
from ansible_collections.gpunode.k8s.plugins.module_utils.lifecycle.facts import Facts
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.discovery import Kubelet, Runtime

FACTS = Facts(
    bus=Bus((PciGpu("0000:01:00.0", 0x2330, "nvidia"),)),
    system=System("debian", "13", "x86_64", "6.12", True, "/usr/bin/python3", "3.13"),
    identity=Identity("node", "machine", "boot"),
    kubelet=Kubelet("1.34.3", True, None, "/run/containerd/containerd.sock"),
    runtime=Runtime("containerd", "2.1.9", "/usr/bin/containerd", "containerd.service", None),
    root=True,
    provisioned=True,
    expected_gpus=None,
)
