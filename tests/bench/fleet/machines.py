"""Copies of one provisioned lab node: each one's Node object, and its answers to the controller."""

import base64
import hashlib
import json
import zlib
from pathlib import Path
from typing import Any

from ansible_collections.gpunode.k8s.plugins.module_utils.base.files import write_atomically
from ansible_collections.gpunode.k8s.plugins.module_utils.host.system import read_identity
from ansible_collections.gpunode.k8s.plugins.module_utils.messages import codec
from ansible_collections.gpunode.k8s.plugins.module_utils.messages.dispatch import Call, Request
from lab import calls
from lab.client import Lab
from lab.plays import Player

GPU = "nvidia.com/gpu"
ORIGINAL = "hgx"


def provision_original() -> None:
    lab = Lab()
    lab.reset(ORIGINAL)
    Player(lab).playbook("site.yml", ORIGINAL)


def host_name(number: int) -> str:
    return f"gpu-{number:04}"


def node_name(host: str) -> str:
    """One in ten has a name that its host does not know, and is found by its boot ID."""
    return f"worker-{host}" if host.endswith("3") else host


def node(host: str) -> dict[str, Any]:
    """With the 50 images that a kubelet reports, which make a Node large."""
    resources = {"cpu": "224", "memory": "2Ti", "pods": "110", GPU: "8"}
    images = [f"registry.example.com/team/image-{number}" for number in range(50)]
    return {
        "metadata": {"name": node_name(host), "labels": {"kubernetes.io/hostname": node_name(host)}},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "conditions": [{"type": "Ready", "status": "True"}],
            "addresses": [{"type": "Hostname", "address": node_name(host)}],
            "nodeInfo": {"machineID": _id("machine", host), "bootID": _id("boot", host)},
            "images": [
                {"names": [f"{it}@sha256:{_id(it, '')}", f"{it}:1"], "sizeBytes": 2**30} for it in images
            ],
        },
    }


def answer(host: str, call: Call, kept: Path) -> str:
    """What the lab's node answered when the function was first called, under this host's identity."""
    original = codec.decode(_recorded(Call(codec.name_of(read_identity), (), {}), kept)).value
    text = zlib.decompress(base64.b64decode(_recorded(call, kept))).decode()
    own = host, _id("machine", host), _id("boot", host)
    for theirs, ours in zip((original.hostname, original.machine_id, original.boot_id), own, strict=True):
        text = text.replace(json.dumps(theirs), json.dumps(ours))
    return base64.b64encode(zlib.compress(text.encode(), 1)).decode()


def _recorded(call: Call, kept: Path) -> str:
    path = kept / f"{call.function} {call.check_mode}.answer"
    if not path.exists():
        write_atomically(path, calls.deliver(Lab().node(ORIGINAL), Request([call]))[0])
    return path.read_text()


def _id(kind: str, host: str) -> str:
    return hashlib.sha256(f"{kind} {host}".encode()).hexdigest()
