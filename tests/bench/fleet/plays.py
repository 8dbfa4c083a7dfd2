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

import yaml

from lab.client import Lab
from lab.layout import CHECKOUT

from . import machines
from .server import Server

NODES = "/api/v1/nodes"
SITE = yaml.safe_load((CHECKOUT / "playbooks/site.yml").read_text())[0]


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


def site(server: Server, hosts: list[str], *flags: str, **keywords: Any) -> Run:
    """The whole of site.yml."""
    return play(
        server, hosts, SITE["tasks"], *flags, roles=SITE["roles"], post_tasks=SITE["post_tasks"], **keywords
    )


def play(server: Server, hosts: list[str], tasks: list[dict[str, Any]], *flags: str, **keywords: Any) -> Run:
    """With the repository's ansible.cfg. `keywords` are the play's."""
    folder = server.folder
    of_lab = yaml.safe_load(Lab().inventory.read_text())["gpu_nodes"]["vars"]
    variables = {name: value for name, value in of_lab.items() if name.startswith("gpunode_mirror")}
    variables.update(ansible_connection="answering", ansible_python_interpreter="/usr/bin/python3")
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
