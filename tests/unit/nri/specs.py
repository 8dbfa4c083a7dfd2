"""The CDI specs of a node with three GPUs. The last is cut in two, and no index is its GPU's minor."""

import json

KEY = "nvidia.cdi.k8s.io"
GPU = "nvidia.com/gpu"
PLUGIN = "k8s.device-plugin.nvidia.com/gpu"
MANAGEMENT = "management.nvidia.com/gpu=all"
UUIDS = [f"GPU-{digit * 8}-aaaa-bbbb-cccc-0123456789ab" for digit in "012"]
MIGS = [f"MIG-{digit * 8}-aaaa-bbbb-cccc-0123456789ab" for digit in "34"]
NODES = ["/dev/nvidia2", "/dev/nvidia0", "/dev/nvidia1"]
CAPS = [[f"/dev/nvidia-caps/nvidia-cap{minor}" for minor in pair] for pair in ((12, 13), (21, 22))]
LIBRARY = ("/usr/lib64/libcuda.so.1", "/opt/driver/libcuda.so.580")
COMMON = {
    "env": ["NVIDIA_VISIBLE_DEVICES=void"],
    "deviceNodes": [{"path": "/dev/nvidiactl", "hostPath": "/dev/zero"}],
    "mounts": [{"containerPath": LIBRARY[0], "hostPath": LIBRARY[1], "options": ["ro", "rbind"]}],
}


def nodes(*paths):
    """Every machine has /dev/null, so it stands in for the host's node."""
    return {"deviceNodes": [{"path": path, "hostPath": "/dev/null"} for path in paths]}


def write_spec(folder, kind, devices, common=None, file=None):
    spec = {
        "cdiVersion": "1.1.0",
        "kind": kind,
        "devices": [{"name": name, "containerEdits": edits} for name, edits in devices.items()],
        "containerEdits": common or {},
    }
    folder.mkdir(exist_ok=True)
    (folder / (file or f"{kind.replace('/', '-')}.json")).write_text(json.dumps(spec))


def write_specs(folder):
    each = {name: nodes(NODES[index]) for index in range(3) for name in (str(index), UUIDS[index])}
    each |= {name: nodes(NODES[2], *CAPS[slot]) for slot in range(2) for name in (f"2:{slot}", MIGS[slot])}
    every = nodes(*NODES)
    write_spec(folder, PLUGIN, each, COMMON)
    others = {"all": every, "every": every, "pair": nodes(*NODES[:2]), "first": nodes(NODES[0])}
    write_spec(folder, GPU, each | others | {"slices": nodes(NODES[2], *CAPS[0], *CAPS[1])}, COMMON)
    write_spec(folder, "management.nvidia.com/gpu", {"all": every, "0": nodes(NODES[0])}, COMMON)
    write_spec(folder, "k8s.device-plugin.nvidia.com/gds", {"all": nodes("/dev/nvidia-fs0")})
    write_spec(folder, "k8s.device-plugin.nvidia.com/imex-channel", {"0": nodes("/dev/imex/channel0")})
    write_spec(folder, "example.com/fpga", {"0": nodes("/dev/fpga0")})
    write_spec(folder, "notnvidia.com/gpu", {"0": nodes(NODES[0])})
