"""Running ansible-playbook over the benchmark's machines."""

import json
import os
import subprocess
import sys
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lab.layout import CHECKOUT

from . import machines
from .server import Server

NODES = "/api/v1/nodes"
FACTS: dict[str, Any] = {"gpunode.k8s.node_facts": {}}
# Those of site.yml's tasks before the role verify that reach the API server.
LABELLING = [
    FACTS,
    *({f"gpunode.k8s.node_{name}": {}} for name in ("runtime_class", "plugin_label", "labels")),
]
VERIFYING = [{"ansible.builtin.import_role": {"name": "gpunode.k8s.verify"}}]


@dataclass(frozen=True)
class Run:
    succeeded: bool
    output: str
    requests: Counter[str]
    seconds: float
    cpu_seconds: float
    """Of ansible-playbook and all its workers."""
    largest_mib: float
    """The peak resident memory of the largest of them."""


def register(server: Server, count: int) -> list[str]:
    """Leave the cluster with this many new nodes and nothing of ours. Returns their hosts."""
    for kind in (NODES, "/apis/node.k8s.io/v1/runtimeclasses"):
        server.call("DELETE", kind)
    hosts = list(map(machines.host_name, range(count)))
    for host in hosts:
        server.call("POST", NODES, machines.node(host))
    server.requests()
    return hosts


def play(server: Server, hosts: list[str], tasks: list[dict[str, Any]], *flags: str, **keywords: Any) -> Run:
    """With the repository's ansible.cfg. `keywords` are the play's."""
    folder = server.folder
    variables = {"ansible_connection": "answering", "ansible_python_interpreter": "/usr/bin/python3"}
    (folder / "hosts.json").write_text(
        json.dumps({"gpu_nodes": {"hosts": dict.fromkeys(hosts), "vars": variables}})
    )
    (folder / "play.json").write_text(
        json.dumps([{"hosts": "gpu_nodes", "gather_facts": False, "tasks": tasks, **keywords}])
    )
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "LC_ALL": "C.UTF-8",
        "KUBECONFIG": str(server.kubeconfig),
        "PYTHONPATH": str(CHECKOUT / "tests"),
        "ANSIBLE_CONFIG": str(CHECKOUT / "ansible.cfg"),
        "ANSIBLE_CONNECTION_PLUGINS": str(Path(__file__).with_name("connection_plugins")),
    }
    command = [sys.executable, "-m", "ansible", "playbook", "-i", "hosts.json", "play.json", *flags]
    with (folder / "play.log").open("w+") as log:
        started = time.monotonic()
        process = subprocess.Popen(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds, cpu_seconds = time.monotonic() - started, usage.ru_utime + usage.ru_stime
        log.seek(0)
        return Run(
            not process.returncode,
            log.read(),
            server.requests(),
            seconds,
            cpu_seconds,
            usage.ru_maxrss / 1024,
        )
