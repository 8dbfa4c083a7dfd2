"""Ansible as one task sees it. This is the only file that uses private attributes of Ansible's objects."""

from __future__ import annotations

import gc
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ansible import constants
from ansible.errors import AnsibleError, AnsibleFileNotFound
from ansible.playbook.handler import Handler
from ansible.plugins.action import ActionBase

from ...module_utils.base.errors import GpunodeError

Result = dict[str, Any]
_IN_STEP = ("linear", "ansible.builtin.linear")


def spare_imports_from_copying() -> None:
    """Call it once an action's imports are done, which Ansible has happen before it forks its workers.

    Each worker's garbage collections would otherwise scan, and so copy, all that is loaded.
    """
    gc.freeze()


class Runner:
    def __init__(self, action: ActionBase, variables: dict[str, Any]) -> None:
        self._action, task = action, action._task
        self.variables = variables
        self.task_id: str = task._uuid
        self.play_id: str = task.get_play()._uuid
        self.check_mode = bool(task.check_mode)
        self.diff_mode = bool(task.diff)
        self.is_delegated = bool(task.delegate_to)
        self.connected_host: str = task.delegate_to or variables["inventory_hostname"]
        self.discovered: dict[str, Any] = {}
        """The facts in which Ansible keeps the node's Python. It looks again unless the task returns them."""

    @property
    def in_step(self) -> bool:
        """Whether every host of the batch has ended the task before, and runs this one just once."""
        task = self._action._task
        return task.get_play().strategy in _IN_STEP and not isinstance(task, Handler)

    def plays_only(self, roles: Collection[str], last_action: str) -> bool:
        """Whether the play has no task but those of these roles and that action, and one set of variables."""
        play = self._action._task.get_play()
        tasks = [it for block in (*play.pre_tasks, *play.tasks, *play.post_tasks) for it in block.get_tasks()]
        return all(
            role.get_name() in roles and not (role.vars or role.get_role_params()) for role in play.roles
        ) and all(not it.get_vars() and (it._role or it.action == last_action) for it in tasks)

    @property
    def failure_is_handled(self) -> bool:
        """Whether the play would go on after this task's failure, and may then read its `msg`."""
        task = child = self._action._task
        inside = {task._uuid}
        while (child := child._parent) is not None:
            rescue = getattr(child, "rescue", None)
            if rescue and inside.isdisjoint(it._uuid for it in (*rescue, *child.always)):
                return True
            inside.add(child._uuid)
        return bool(task.failed_when or task.ignore_errors)

    @property
    def address(self) -> str | None:
        """Where Ansible reaches the host. None for the controller itself."""
        connection = self._action._connection
        remote = getattr(connection, "host", None) or connection._play_context.remote_addr
        return None if connection.transport == "local" else str(remote)

    def template(self, value: Any) -> Any:
        return self._action._templar.template(value)

    def is_set_by_user(self, name: str) -> bool:
        """False for a role's default, which shows in every task of a play that lists the role."""
        task, variables = self._action._task, self.variables
        if name not in variables:
            return False
        play = task.get_play()
        if name in variables["hostvars"][variables["inventory_hostname"]] or name in play.vars:
            return True
        defaults = (role.get_default_vars() for role in play.get_roles())
        return name in task.get_vars() or not any(
            name in it and it[name] == variables[name] for it in defaults
        )

    def find_file(self, name: str) -> Path | None:
        """Where Ansible's own modules would find a file on the controller."""
        try:
            return Path(self._action._find_needle("files", name))
        except AnsibleFileNotFound:
            return None

    def read_decrypted(self, path: Path) -> bytes:
        """The content of a file that Ansible Vault may have encrypted."""
        loader = self._action._loader
        try:
            plain = loader.get_real_file(str(path))
        except AnsibleError as error:
            raise GpunodeError(error.message) from None
        try:
            return Path(plain).read_bytes()
        finally:
            loader.cleanup_tmp_file(plain)

    def run_module(self, name: str, arguments: Mapping[str, Any], *, secret: bool = False) -> Result:
        with self._unlogged(secret):
            result = dict(self._action._execute_module(name, dict(arguments), task_vars=self.variables))
        self.discovered.update(result.pop("ansible_facts", {}))
        return result

    def run_action(self, name: str, **arguments: Any) -> Result:
        """Run one of Ansible's own actions for this host. Its failure is raised."""
        own, task = self._action, self._action._task.copy()
        task.action, task.args = name, arguments
        action = own._shared_loader_obj.action_loader.get(
            name,
            task=task,
            connection=own._connection,
            play_context=own._play_context,
            loader=own._loader,
            templar=own._templar,
            shared_loader_obj=own._shared_loader_obj,
        )
        result: Result = action.run(task_vars=self.variables)
        self.clean_up()  # A temporary directory may not outlive a reboot.
        if result.get("failed"):
            raise GpunodeError(result.get("msg") or f"{name} failed: {result}")
        return result

    def run_command(self, command: str) -> Result:
        """Run a command line as the SSH user, for a node whose Python cannot be used."""
        return dict(self._action._low_level_execute_command(command, sudoable=False))

    @property
    def staging(self) -> str:
        """A directory on the node that lasts as long as the task."""
        return str(self._action._connection._shell.tmpdir or self._action._make_tmp_path())

    def send(self, content: Path | bytes, name: str) -> str:
        """Put a file there, and return its path."""
        path = f"{self.staging}/{name}"
        if isinstance(content, bytes):
            return str(self._action._transfer_data(path, content))
        return str(self._action._transfer_file(str(content), path))

    def clean_up(self) -> None:
        self._action._remove_tmp_path(self._action._connection._shell.tmpdir)

    @contextmanager
    def _unlogged(self, secret: bool) -> Iterator[None]:
        """-vvv and ANSIBLE_DEBUG would print what a module takes and returns."""
        context = self._action._connection._play_context
        before = context.no_log, constants.DEFAULT_DEBUG
        if secret:
            context.no_log, constants.DEFAULT_DEBUG = True, False
        try:
            yield
        finally:
            context.no_log, constants.DEFAULT_DEBUG = before
