"""The proxy through which a node downloads.

It travels in a call's arguments. A task's `environment` would be on the command lines of ssh and sudo,
and sudo writes its own to the journal.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...module_utils.base.errors import GpunodeError
from ..framework.task import Task

# proxy_env is the variable of NVIDIA's role.
_VARIABLES = ("gpunode_proxy", "gpunode_no_proxy", "proxy_env")


def environment(values: Mapping[str, Any]) -> dict[str, str]:
    """The environment variables that a host's proxy settings stand for."""
    proxy, direct, given = map(values.get, _VARIABLES)
    if proxy:
        hosts = direct if isinstance(direct, str) else ",".join(map(str, direct or ()))
        return {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": hosts}
    if given and not isinstance(given, Mapping):
        raise GpunodeError("proxy_env is not a mapping of environment variables. Use gpunode_proxy instead.")
    return {str(name): str(value) for name, value in (given or {}).items()}


def of(task: Task) -> dict[str, str]:
    return environment(task.values_of(_VARIABLES))
