"""The facts of a GPU node, for the tests of the plugins' roles."""

from typing import Any

from ansible_collections.gpunode.k8s.plugins.module_utils.gpu.pci import Bus, PciGpu
from ansible_collections.gpunode.k8s.plugins.module_utils.host.system import Identity, System
from ansible_collections.gpunode.k8s.plugins.module_utils.lifecycle.facts import Facts
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.discovery import Kubelet, Runtime


def facts_of(
    root: str = "/var/lib/kubelet",
    socket: str = "/run/containerd/containerd.sock",
    runtime: Any = (),
    joined: bool = False,
    **more: Any,
) -> Facts:
    usual: dict[str, Any] = {
        "bus": Bus((PciGpu("0000:01:00.0", 0x2330, "nvidia"),)),
        "system": System("debian", "13", "x86_64", "6.12", True, "/usr/bin/python3", "3.13"),
        "identity": Identity("node", "machine", "boot"),
        "kubelet": Kubelet("1.34.3", True, None, socket, root, joined=joined),
        "runtime": Runtime(
            "containerd", "2.1.9", "/usr/bin/containerd", "containerd.service", None, socket, **dict(runtime)
        ),
        "root": True,
        "provisioned": True,
        "expected_gpus": None,
    }
    return Facts(**{**usual, **more})
