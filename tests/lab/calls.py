"""Making the controller's calls on a lab node without Ansible."""

import json

from ansible_collections.gpunode.k8s.plugins.module_utils.messages import codec
from ansible_collections.gpunode.k8s.plugins.module_utils.messages.dispatch import Request
from ansible_collections.gpunode.k8s.plugins.plugin_utils.framework import node_code

from .client import Node


def deliver(node: Node, request: Request) -> list[str]:
    """The encoded answers."""
    arguments = {"request": codec.encode(request), "digest": node_code.DIGEST, "source": node_code.source()}
    module = (node_code.COLLECTION / "plugins/modules/node_call.py").read_text()
    script = module.replace("<<INCLUDE_ANSIBLE_MODULE_JSON_ARGS>>", json.dumps(arguments))
    return list(json.loads(node.run("python3", stdin=script).stdout)["answers"])
