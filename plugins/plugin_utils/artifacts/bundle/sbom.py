"""The bundle's bill of materials, in CycloneDX 1.5."""

from __future__ import annotations

import json
from collections.abc import Mapping
from urllib.parse import quote

from .manifest import OWN_IMAGES, Entry


def encode(release: str, files: Mapping[str, Entry]) -> bytes:
    own = {
        "type": "application",
        "name": "gpunode.k8s",
        "version": release,
        "licenses": [{"license": {"id": "Apache-2.0"}}],
    }
    components = [_component(path, entry) for path, entry in sorted(files.items()) if entry.name]
    bill = {"bomFormat": "CycloneDX", "specVersion": "1.5", "version": 1, "metadata": {"component": own}}
    return f"{json.dumps({**bill, 'components': components}, indent=1)}\n".encode()


def _component(path: str, entry: Entry) -> dict[str, object]:
    component: dict[str, object] = {
        "bom-ref": path,
        "type": "container" if path.startswith(("images/", f"{OWN_IMAGES}/")) else "library",
        "name": entry.name,
        "hashes": [{"alg": "SHA-256", "content": entry.sha256}],
    }
    if entry.version:
        component.update(version=entry.version, purl=_purl(path, entry))
    if entry.origin.startswith(("http", "docker:")):
        component["externalReferences"] = [{"type": "distribution", "url": entry.origin}]
    return component


def _purl(path: str, entry: Entry) -> str:
    if path.endswith(".whl"):
        return entry.origin
    kind, os = path.rpartition(".")[2], path.split("/")[1].rpartition("-")[0]
    epoch, _, version = entry.version.rpartition(":") if kind == "rpm" else ("", "", entry.version)
    qualifiers = f"distro={os}" + f"&epoch={epoch}" * bool(epoch)
    return f"pkg:{kind}/{os.partition('-')[0]}/{quote(entry.name)}@{quote(version)}?{qualifiers}"
