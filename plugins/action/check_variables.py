"""Checks a host's variables, and reads the admin kubeconfig of gpunode_kubeconfig_host."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from ..module_utils.base.errors import GpunodeError
from ..plugin_utils.framework.action import RoleAction
from ..plugin_utils.framework.runner import Result
from ..plugin_utils.framework.task import Task
from ..plugin_utils.kube import access
from ..plugin_utils.settings import variables


class ActionModule(RoleAction):
    names_host = False

    def work(self, task: Task, params: dict[str, Any]) -> Result:
        variables.check_all(task)
        if (server := access.named_host(task)) == task.runner.connected_host:
            # The error is kept for those tasks that need the cluster.
            with suppress(GpunodeError):
                access.through(task, server)
        return {}
