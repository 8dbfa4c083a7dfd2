from __future__ import annotations

DOCUMENTATION = r"""
module: node_images
short_description: Compare a node's images with archives, and import or remove them
description:
  - The node's half of M(gpunode.k8s.image_import).
options:
  archives:
    description: What the controller's archives hold, packed into one word.
    type: str
  staging:
    description: The folder that the controller sends archives to.
    type: str
  arrived:
    description: The copies there, by the path on the controller. They are deleted.
    type: dict
    default: {}
author: The gpunode.k8s maintainers
extends_documentation_fragment:
  - gpunode.k8s.attributes
  - gpunode.k8s.node
  - gpunode.k8s.images
"""

EXAMPLES = r"""
- name: Import an archive that is on the node
  gpunode.k8s.node_images:
    src: [/srv/trainer.tar]
    remote_src: true
"""

RETURN = r"""
images:
  description: Each image's name and ID, and whether this call changed it.
  returned: success
  type: list
  elements: dict
parcels:
  description: What the controller has yet to send.
  returned: success
  type: list
  elements: dict
platform:
  description: The node's, as images name it.
  returned: success
  type: str
"""

import os
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.base.entry import Result, run_module
from ..module_utils.base.errors import GpunodeError
from ..module_utils.base.locks import exclusive
from ..module_utils.base.packing import unpack
from ..module_utils.host.changes import Changes
from ..module_utils.images import request, selection, sources, stores
from ..module_utils.images.model import Archive
from ..module_utils.images.store import IMPORT_SECONDS
from ..module_utils.images.sync import Delivery, Parcel, Sync

ARGUMENT_SPEC = {
    **request.OPTIONS,
    "archives": {"type": "str"},
    "staging": {"type": "str"},
    "arrived": {"type": "dict", "default": {}},
}
_LOCK = Path("/run/gpunode-images.lock")
_CACHE = Path("/var/cache/gpunode/images")


def work(module: AnsibleModule) -> Result:
    if os.geteuid() != 0:
        raise GpunodeError("Only root reaches the container runtime. Set `become: true`.")
    params, changes = module.params, Changes("image_import", module.check_mode)
    platform, parcels = selection.platform_of(os.uname().machine), list[Parcel]()
    with ExitStack() as stack:
        if not module.check_mode:
            stack.enter_context(exclusive(_LOCK, IMPORT_SECONDS, "Another import of images", "Let it end."))
        if params["archives"]:
            archives = list(map(Archive.from_json, unpack(params["archives"])))
        else:
            paths = [Path(path).expanduser() for path in params["src"]]
            archives = sources.read(paths, _CACHE, changes.report.warnings, remember=not module.check_mode)
        sync = Sync(changes, stores.find(params["runtime"]))
        # Not earlier: finding the store can end the module, for the controller to run it again with PyYAML.
        for copy in params["arrived"].values():
            stack.callback(Path(copy).unlink, missing_ok=True)
        if params["state"] == "absent":
            ids: dict[str, str | None] = dict.fromkeys(request.unwanted(params, archives))
            sync.absent(list(ids))
        else:
            wanted = selection.select(archives, platform, params["default_name"])
            ids = {it.image.name: it.image.id for it in wanted}
            delivery = Delivery(Path(params["staging"]), params["arrived"]) if params["staging"] else None
            parcels = sync.present(wanted, params["keep_free_percent"], delivery)
    images = [{"name": name, "id": id, "changed": name in sync.changed} for name, id in ids.items()]
    result = changes.result(images=images, parcels=list(map(asdict, parcels)), platform=platform)
    return {"notices": result.pop("warnings"), "changes": result.pop("diff"), **result}


def main() -> None:
    run_module(ARGUMENT_SPEC, work)


if __name__ == "__main__":
    main()
