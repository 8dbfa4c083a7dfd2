from __future__ import annotations

DOCUMENTATION = r"""
module: node_toolkit_files
short_description: The node's side of M(gpunode.k8s.node_toolkit)
description:
  - Writes the toolkit's config as planned, then installs the packages, then returns the config.
options:
  version:
    description: A full version or its first parts. Unset keeps the installed one, or takes the newest.
    type: str
  runtime:
    description: The fact of that name.
    type: dict
    required: true
  install:
    description: Whether to see to the packages.
    type: bool
    required: true
  preview:
    description: Changes nothing, as in check mode.
    type: bool
    default: false
  guard:
    description: Finds what relies on the toolkit reading C(NVIDIA_VISIBLE_DEVICES) or annotations.
    type: bool
    default: false
  exposed:
    description: Whether pods are to get a handler for the toolkit. One with known escapes is then refused.
    type: bool
    default: false
  edit:
    description: The packed edit of the config.
    type: str
  images:
    description: Images whose environments to return.
    type: list
    elements: str
    default: []
  closing:
    description: The packed hardening that the node is to finish later. Empty cancels it.
    type: str
author: The gpunode.k8s maintainers
extends_documentation_fragment:
  - gpunode.k8s.attributes
  - gpunode.k8s.node
  - gpunode.k8s.node.mirror
  - gpunode.k8s.node.proxy
  - gpunode.k8s.node.stock
"""

EXAMPLES = r"""
- name: Read the toolkit's config
  gpunode.k8s.node_toolkit_files:
    runtime: "{{ ansible_facts.gpunode.runtime }}"
    install: false
"""

RETURN = r"""
version:
  description: The toolkit's version. Null without O(install), and where check mode cannot tell.
  returned: success
  type: str
reloads_systemd:
  description: Whether the change includes a reload of systemd.
  returned: success
  type: bool
undelivered:
  description: The bundle's files that have to be sent before the install.
  returned: success
  type: list
  elements: str
text:
  description: The config, packed.
  returned: success
  type: str
record:
  description: What the config said before it was first edited.
  returned: success
  type: dict
accepts_variable:
  description: Whether the config honours the variable.
  returned: success
  type: bool
dependents:
  description: The containers and plugins that rely on it. Null without O(guard), and if it is closed.
  returned: success
  type: dict
handlers:
  description: With O(guard), the runtime's handlers that run the toolkit. An empty name is the default one.
  returned: success
  type: list
  elements: str
images:
  description: The environment of each of O(images) that the node has.
  returned: success
  type: dict
closing:
  description: Whether a hardening is C(pending), and whether its unit is C(installed).
  returned: success
  type: dict
hidden_runtimes:
  description: The paths of runc and crun, if the toolkit would not find them by name.
  returned: success
  type: list
  elements: str
unwritable:
  description: Why the config could not be edited, such as a read-only file system.
  returned: success
  type: list
  elements: str
changes:
  description: The diff of the packages and their sources.
  returned: success
  type: list
  elements: dict
notices:
  description: Warnings for the caller to show.
  returned: success
  type: list
  elements: str
"""

from dataclasses import asdict
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.base.entry import Result, run_module
from ..module_utils.base.errors import GpunodeError
from ..module_utils.base.packing import unpack
from ..module_utils.host.changes import Changes
from ..module_utils.host.system import read_system
from ..module_utils.packages import managers, offline_repository, proxy
from ..module_utils.packages.repository import MIRROR_OPTIONS, Mirror
from ..module_utils.runtime.containerd import live as containerd
from ..module_utils.runtime.crio import status as crio
from ..module_utils.toolkit import closing, dependents, node, packages, settings

ARGUMENT_SPEC = {
    "version": {"type": "str"},
    "runtime": {"type": "dict", "required": True},
    "install": {"type": "bool", "required": True},
    "preview": {"type": "bool", "default": False},
    "guard": {"type": "bool", "default": False},
    "exposed": {"type": "bool", "default": False},
    "edit": {"type": "str"},
    "images": {"type": "list", "elements": "str", "default": []},
    "closing": {"type": "str"},
    **MIRROR_OPTIONS,
    **proxy.PROXY_OPTIONS,
    **offline_repository.STOCK_OPTIONS,
}
_ROLE = "container_toolkit"


def _toolkit_handlers(runtime: dict[str, Any]) -> list[str]:
    if runtime["name"] == "crio":
        live = answer.live if (answer := crio.ask(runtime["socket"])) else None
    else:
        live = containerd.ask(runtime["socket"])
    return node.handlers(live) if live else []


def work(module: AnsibleModule) -> Result:
    params = module.params
    proxy.use(params["proxy"])
    changes = Changes(_ROLE, module.check_mode or params["preview"])
    runtime, needed_by, handlers = params["runtime"], None, []
    if params["guard"] and (settings.accepts().variable or settings.takes_annotations()):
        needed_by, handlers = asdict(dependents.find(runtime["socket"])), _toolkit_handlers(runtime)
    if params["closing"] == "":
        closing.cancel(changes)
    if params["edit"]:
        node.edit(changes, params["edit"])
    if params["closing"]:
        closing.schedule(changes, closing.Closing.parse(unpack(params["closing"])))
    version, undelivered, system = None, list[str](), read_system()
    if not system.installable:
        changes.report.warnings += packages.check_foreign(system, params["version"], params["exposed"])
    elif params["install"]:
        mirror = Mirror.parse(params["mirror_url"], params["mirror_fingerprints"], params["mirror_ca"])
        with offline_repository.opened(
            params["stock"], params["arrived"], _ROLE, changes.check_mode
        ) as bundled:
            origin = bundled or mirror
            version, undelivered = packages.ensure(
                changes, system, params["version"], origin, params["exposed"]
            )
        if changes.check_mode and changes.pending and (obstacles := packages.storage_problems(system)):
            raise GpunodeError("\n".join(obstacles))
    else:
        changes.report.warnings += packages.check_age(
            managers.for_system(system).installed(), params["exposed"]
        )
    done = changes.result()
    return {
        "changed": done["changed"] or bool(params["edit"]),
        "version": version,
        "reloads_systemd": changes.report.reloads_systemd,
        "undelivered": undelivered,
        "changes": done["diff"],
        "notices": done["warnings"],
        "dependents": needed_by,
        "handlers": handlers,
        "images": dependents.image_environments(runtime["socket"], params["images"]),
        "closing": {"pending": closing.read() is not None, "installed": closing.is_installed()},
        **node.survey(params["runtime"]),
    }


def main() -> None:
    run_module(ARGUMENT_SPEC, work)


if __name__ == "__main__":
    main()
