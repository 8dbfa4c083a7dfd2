"""An Ansible callback that keeps packed modules from one run to the next.

Ansible packs each module once in a run and then throws the result away. The tests make hundreds of short
runs, and packing would be a quarter of their time.
"""

import hashlib
import importlib
from pathlib import Path
from typing import Any

from ansible import constants
from ansible.plugins.callback import CallbackBase
from ansible.release import __version__

_CHECKOUT = Path(__file__).resolve().parents[3]
_PLUGINS = _CHECKOUT / "plugins"
_LAB = _CHECKOUT / ".lab"


def _plays_this_checkout() -> bool:
    try:
        collection = importlib.import_module("ansible_collections.gpunode.k8s")
    except ImportError:
        return False
    return Path(collection.__path__[0], "plugins").resolve() == _PLUGINS


def _digest() -> str:
    digest = hashlib.sha256(__version__.encode())
    for path in sorted(_PLUGINS.glob("module*/**/*.py")):
        digest.update(bytes(path) + b"\0" + path.read_bytes() + b"\0")
    return digest.hexdigest()[:16]


class CallbackModule(CallbackBase):  # type: ignore[misc]
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "packed_modules"

    def v2_playbook_on_start(self, playbook: Any) -> None:
        own = Path(constants.DEFAULT_LOCAL_TMP, "ansiballz_cache")
        if _LAB.is_dir() and not own.exists() and _plays_this_checkout():
            kept = _LAB / "packed" / _digest()
            kept.mkdir(parents=True, exist_ok=True)
            own.symlink_to(kept)
