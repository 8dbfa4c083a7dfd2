"""Where the collection keeps its own files on a node, and where it expects others'."""

from pathlib import Path

PROGRAM_HOME = Path("/opt/gpunode")
PROGRAM_LIBRARIES = PROGRAM_HOME / "current/lib"
PROGRAM_LINK = Path("/usr/local/bin/gpunode")
STATE_FILE = Path("/var/lib/gpunode/state.json")
SIGNING_KEYS = Path("/var/lib/gpunode/signing")
PLUGIN_CONFIG = Path("/etc/gpunode/device-plugin.yaml")
# A directory of its own, so that the plugin's sandbox need not let it write the state file.
PLUGIN_STATE = Path("/var/lib/gpunode/plugin")
# In that directory. It is rewritten when the CDI specs are due to be written again.
CDI_STAMP = "cdi.stamp"
# Names a file that the plugin renews for as long as it responds.
HEARTBEAT_VARIABLE = "GPUNODE_HEARTBEAT_FILE"
CDI_SETTINGS = Path("/etc/gpunode/cdi.json")
# Why the node cannot deliver GPUs. The device plugin may only read it.
OBSTACLES = Path("/run/gpunode-devices/obstacles.json")
# It is there while the role container_runtime has made nvidia the default handler.
DEFAULT_HANDLER = Path("/etc/gpunode/default-handler.json")
CDI_LOCK = Path("/run/gpunode-cdi.lock")
MIG_LAYOUT = Path("/etc/gpunode/mig.json")
MIG_STOPPED_UNITS = Path("/run/gpunode-mig.json")

# The directories of CDI specs.
STATIC_SPECS = Path("/etc/cdi")
GENERATED_SPECS = Path("/var/run/cdi")

CONTAINERD_CONFIG = "/etc/containerd/config.toml"
NVIDIA_RUNTIME = "/usr/bin/nvidia-container-runtime"
KUBELET_SOCKET = Path("/var/lib/kubelet/device-plugins/kubelet.sock")
POD_RESOURCES_SOCKET = Path("/var/lib/kubelet/pod-resources/kubelet.sock")
