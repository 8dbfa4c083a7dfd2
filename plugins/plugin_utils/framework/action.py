"""The common frame of the collection's actions."""

from __future__ import annotations

import importlib
import sys
from typing import Any, ClassVar

from ansible.plugins.action import ActionBase

from ...module_utils.base.errors import GpunodeError
from . import output
from .runner import Result, Runner, spare_imports_from_copying
from .task import Task


def require(*libraries: str) -> None:
    """Fail with the way to install them if the controller lacks any of these libraries."""
    for library in libraries:
        try:
            importlib.import_module(library)
        except ImportError as error:
            raise GpunodeError(
                f"The controller's Python cannot import {library} ({error}). "
                f"Run `{sys.executable} -m pip install {library}`."
            ) from error


class Action(ActionBase):
    """Validates the task's arguments against `argument_spec`, and calls `work`.

    The result is what `work` returns, with `changed`, the diff and the warnings from the task's report.
    """

    argument_spec: ClassVar[dict[str, Any]] = {}
    _supports_check_mode = True

    def __init_subclass__(cls) -> None:
        spare_imports_from_copying()

    def work(self, task: Task, params: dict[str, Any]) -> Result:
        raise NotImplementedError

    def failure(self, task: Task, error: GpunodeError, result: Result) -> Result:
        return {**result, "failed": True, "msg": output.for_admin(str(error))}

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> Result:
        super().run(tmp, task_vars)
        _, params = self.validate_argument_spec(self.argument_spec)
        runner = Runner(self, task_vars or {})
        task, problem, result = Task.begin(runner), None, Result()
        try:
            result = self.work(task, params)
        except GpunodeError as error:
            problem = error
        finally:
            task.state.summary += task.report.summary
            task.state.save(task.host)
            runner.clean_up()
        for warning in dict.fromkeys(task.report.warnings):
            output.warn(f"{task.host}: {warning}")
        result = {"changed": task.report.changed, **result}
        if runner.diff_mode and task.report.diff:
            result["diff"] = task.report.diff
        if runner.discovered:
            result["ansible_facts"] = {**runner.discovered, **result.get("ansible_facts", {})}
        if "msg" in result:
            result["msg"] = output.for_admin(result["msg"])
        return self.failure(task, problem, result) if problem else result


class RoleAction(Action):
    """An action that only the collection's roles use. Its error is printed once, as plain sentences."""

    names_host = True
    """False has Ansible print an error that many hosts share just once."""

    def failure(self, task: Task, error: GpunodeError, result: Result) -> Result:
        if task.runner.failure_is_handled or not output.is_for_people():
            return super().failure(task, error, result)
        if changes := output.changes(task.host, task.check_mode, task.state.summary):
            output.show(changes)
        text = output.for_admin(output.listed(error.problems))
        raise output.PlainFailure(f"{task.host}: {text}" if self.names_host else text, result=result)
