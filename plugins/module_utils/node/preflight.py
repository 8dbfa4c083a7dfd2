"""What stands between a node and being provisioned. Each problem names its fix."""

from __future__ import annotations

from collections.abc import Iterator

from .facts import Facts
from .kubernetes import SOCKETS

_SYSTEMS = (("debian", "12"), ("debian", "13"))
_ARCHITECTURES = ("x86_64", "aarch64")


def problems(facts: Facts) -> list[str]:
    if not facts.gpu_node:
        return []
    if not facts.root:
        return ["The play does not run as root here. Set `become: true`."]
    return [*_gpu_problems(facts), *_system_problems(facts), *_runtime_problems(facts)]


def _gpu_problems(facts: Facts) -> Iterator[str]:
    found = len(facts.bus.gpus)
    if facts.expected_gpus is not None and found != facts.expected_gpus:
        yield (
            f"The PCI bus has {found} NVIDIA GPUs, and gpunode_expected_gpus is {facts.expected_gpus}. "
            "Look for a failed GPU with `lspci -d 10de:` and `dmesg`, or correct the variable."
        )
    elif not found:
        yield (
            "This node had NVIDIA GPUs, and the PCI bus now has none. Look for the cause with `dmesg`. "
            "If they were removed on purpose, set `gpunode_expected_gpus: 0` for this host."
        )


def _system_problems(facts: Facts) -> Iterator[str]:
    system = facts.system
    if (system.distribution, system.release) not in _SYSTEMS:
        yield f"The OS is {system.distribution} {system.release}. Use Debian 12 or 13."
    if system.architecture not in _ARCHITECTURES:
        yield f"The architecture is {system.architecture}. Use an x86_64 or aarch64 machine."
    if not system.systemd:
        yield "systemd is not running, and the device plugin needs it. Boot the node with systemd."


def _runtime_problems(facts: Facts) -> Iterator[str]:
    """Whether its release can do what the variables ask is for the runtime's own backend to say."""
    kubelet, runtime = facts.kubelet, facts.runtime
    if facts.doubt:
        yield facts.doubt
    elif kubelet is None:
        yield (
            "No kubelet, k3s, RKE2, k0s or MicroK8s is installed. Install one. For a machine that gets its "
            "kubelet later, set gpunode_runtime to containerd or crio."
        )
    elif runtime is None:
        yield (
            f"No container runtime answers on {kubelet.runtime_socket}, the kubelet's endpoint. "
            "Install containerd or CRI-O, and start it."
        )
    elif runtime.name not in SOCKETS or not (
        runtime.distribution or runtime.unit == f"{runtime.name}.service"
    ):
        yield (
            f"The kubelet uses {runtime.executable}, run by {runtime.unit or 'no systemd unit'}. "
            "Use containerd.service, crio.service, or the containerd of k3s, RKE2, k0s or MicroK8s."
        )
    elif runtime.version is None and runtime.running:
        yield f"{runtime.executable} does not tell its version. See what its `--version` prints."
