"""The common frame of every module's main()."""

from __future__ import annotations

import os
from contextlib import nullcontext
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, Callable

from ..maintenance import lock
from .errors import GpunodeError
from .prerequisites import MissingPrerequisiteError, import_library

if TYPE_CHECKING:
    from ansible.module_utils.basic import AnsibleModule

Result = dict[str, Any]


class NeedsYamlError(Exception):
    """The node has no PyYAML. It is no GpunodeError, so that it ends the module wherever it is raised."""


def import_yaml() -> Any:
    """Import PyYAML. Without it the module ends, and the controller runs it again with its own copy.

    So call this only before the module changes anything.
    """
    try:
        return import_library("yaml", package="PyYAML")
    except MissingPrerequisiteError as error:
        raise NeedsYamlError(str(error)) from error


def diff_entry(subject: str, before: str, after: str) -> dict[str, str]:
    """One item of a result's `diff` list."""
    return {"before_header": subject, "after_header": subject, "before": before, "after": after}


def lock_request() -> lock.Request | None:
    """The run that asks for the node's lock. None for a module that only reads, or that is not root."""
    text = os.environ.get(lock.VARIABLE)
    return lock.Request.decode(text) if text and os.geteuid() == 0 else None


def run_module(
    argument_spec: dict[str, Any],
    work: Callable[[AnsibleModule], Result],
    locked: Callable[[dict[str, Any]], bool] = lambda params: True,
) -> None:
    """Parse the arguments, do the work under the node's lock, and turn our errors into a failed task.

    Texts under the result's `warnings` key are shown as Ansible warnings.
    """
    # Here, as `gpunode doctor` imports this file with no Ansible.
    from ansible.module_utils.basic import AnsibleModule

    module = AnsibleModule(argument_spec=argument_spec, supports_check_mode=True)
    try:
        request = lock_request()
        with lock.held(request) if request and locked(module.params) else nullcontext():
            result = work(module)
    except lock.HeldError as error:
        module.fail_json(msg=str(error), lock_holder=asdict(error.holder))
    except NeedsYamlError as error:
        module.fail_json(msg=str(error), needs_yaml=True)
    except (GpunodeError, OSError) as error:
        module.fail_json(msg=str(error))
    for warning in result.pop("warnings", ()):
        module.warn(warning)
    module.exit_json(**{"changed": False, **result})
