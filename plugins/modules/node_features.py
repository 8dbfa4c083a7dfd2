"""The node's half of node_labels."""

from __future__ import annotations

DOCUMENTATION = r"""
module: node_features
short_description: Read a node's GPU labels, and keep the file for Node Feature Discovery
description:
  - Internal. M(gpunode.k8s.node_labels) runs this module on the node.
  - The labels follow the device plugin's config file where there is one.
options:
  has_gpus:
    description: V(false) gives no labels, and does not ask the driver.
    type: bool
    default: true
  plugin_config:
    description: A config's text, in place of the device plugin's file, which a dry run has not replaced.
    type: str
  nfd_folder:
    description: The folder for the file. Unset removes the file.
    type: path
  without:
    description: Keys to leave out of the file.
    type: list
    elements: str
    default: []
  write:
    description: V(false) only tells whether the file would change.
    type: bool
    default: true
author: The gpunode.k8s maintainers
extends_documentation_fragment:
  - gpunode.k8s.attributes
  - gpunode.k8s.node
"""

EXAMPLES = r"""
- name: Read the labels
  gpunode.k8s.node_features:
    write: false
"""

RETURN = r"""
labels:
  description: The labels. Null in check mode if the driver is not usable yet.
  returned: success
  type: dict
notes:
  description: Where the labels say less than the whole truth.
  returned: success
  type: list
  elements: str
withdrawn:
  description: The keys that the file loses.
  returned: success
  type: list
  elements: str
"""

from pathlib import Path

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.base.entry import Result, run_module
from ..module_utils.base.prerequisites import MissingPrerequisiteError
from ..module_utils.host.changes import Changes
from ..module_utils.labels import install

ARGUMENT_SPEC = {
    "has_gpus": {"type": "bool", "default": True},
    "plugin_config": {"type": "str"},
    "nfd_folder": {"type": "path"},
    "without": {"type": "list", "elements": "str", "default": []},
    "write": {"type": "bool", "default": True},
}


def work(module: AnsibleModule) -> Result:
    params = module.params
    changes = Changes("node_labels", module.check_mode or not params["write"])
    labels: dict[str, str] = {}
    notes: list[str] = []
    if params["has_gpus"]:
        try:
            labels, notes = install.read_labels(params["plugin_config"])
        except MissingPrerequisiteError as error:
            if not module.check_mode:
                raise
            message = f"The labels would be read once the driver is usable. {error}"
            return {"changed": True, "msg": message, "labels": None, "withdrawn": [], "notes": [], "diff": []}
    for_file = {key: value for key, value in labels.items() if key not in params["without"]}
    withdrawn = install.publish(changes, for_file, params["nfd_folder"] and Path(params["nfd_folder"]))
    return changes.result(labels=labels, withdrawn=withdrawn, notes=notes)


def main() -> None:
    run_module(ARGUMENT_SPEC, work)


if __name__ == "__main__":
    main()
