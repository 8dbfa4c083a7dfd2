"""`python -m gpu.module NAME ARGUMENTS`: does a module's work in check mode, and prints its result.

The machine may have no Ansible. So the module's action runs without the framework, which only passes on
its arguments, its calls to the node and its result.
"""

from __future__ import annotations

import importlib
import json
import sys
from types import SimpleNamespace
from typing import Any

from ansible_collections.gpunode.k8s.plugins.module_utils.host.changes import Changes

from .machine import do_without_ansible

_PLUGINS = "ansible_collections.gpunode.k8s.plugins"


def main(name: str, arguments: str) -> None:
    do_without_ansible()
    modules: dict[str, Any] = sys.modules
    framework = SimpleNamespace(Action=object, Result=dict, Task=object, require=None)
    for part in ("action", "runner", "task"):
        modules[f"{_PLUGINS}.plugin_utils.framework.{part}"] = framework
    action = importlib.import_module(f"{_PLUGINS}.action.{name}").ActionModule()
    changes = Changes(name, check_mode=True)
    node = SimpleNamespace(
        read=lambda function, *given: function(*given),
        change=lambda role, function, *given: function(changes, *given),
    )
    defaults = {key: option.get("default") for key, option in action.argument_spec.items()}
    result = action.work(SimpleNamespace(node=node, warn=changes.warn), defaults | json.loads(arguments))
    print(json.dumps({**result, "diff": changes.report.diff, "warnings": changes.report.warnings}))


if __name__ == "__main__":
    main(*sys.argv[1:])
