"""The collection's node code as the controller has it, for the module node_call."""

from __future__ import annotations

import base64
import hashlib
import json
import zlib
from pathlib import Path

import yaml

from . import run_memory

COLLECTION = Path(__file__).resolve().parents[3]
_DIRECTORY = COLLECTION / "plugins/module_utils"

# Read at import, and so once in a run: see run_memory.
FILES = {
    f"gpunode/module_utils/{path.relative_to(_DIRECTORY)}": path.read_bytes()
    for path in sorted(_DIRECTORY.rglob("*.py"), key=str)
}
DIGEST = hashlib.sha256(b"\0".join(FILES.values())).hexdigest()


def source() -> str:
    """All that a bare node needs. That includes the controller's PyYAML, which is pure Python."""
    with run_memory.entry("node code") as kept:
        if not kept:
            library = {f"yaml/{it.name}": it.read_bytes() for it in Path(yaml.__file__).parent.glob("*.py")}
            files = {"gpunode/__init__.py": b"", **FILES, **library}
            texts = json.dumps({name: content.decode() for name, content in files.items()})
            kept["source"] = base64.b64encode(zlib.compress(texts.encode())).decode()
        return str(kept["source"])
