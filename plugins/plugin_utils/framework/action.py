"""The common frame of the modules that do some or all of their work on the controller."""

from __future__ import annotations

import gc
import importlib
import io
import sys
import time
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import yaml
from ansible import constants
from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from ...module_utils.base.entry import Result
from ...module_utils.base.errors import GpunodeError, without_url_credentials
from ...module_utils.maintenance import lock
from . import node_lock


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


@contextmanager
def packing_quickly() -> Iterator[None]:
    """Ansible parses all of a module's files to pack it. Garbage collection is a third of that time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _yaml_archive() -> bytes:
    """The controller's PyYAML, which ansible-core needs too, as a zip of its pure Python files."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path in sorted(Path(yaml.__file__).parent.glob("*.py")):
            archive.writestr(f"yaml/{path.name}", path.read_bytes(), zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def execute(
    action: ActionBase,
    module: str,
    task_vars: dict[str, Any] | None,
    arguments: Result | None = None,
    *,
    locked: bool = False,
) -> Result:
    """Run a module on the node, by default with the task's arguments.

    One that may change the node takes the node's lock, and so does any other with `locked`. One that needs
    PyYAML on a node without it is run again, with a copy that lasts as long as the task.
    """
    environment: dict[str, str] = {}

    def once() -> Result:
        # Ansible adds its own keys to the arguments.
        given = dict(action._task.args if arguments is None else arguments)
        before = action._task.environment
        action._task.environment = [*(before or ()), environment]
        try:
            with packing_quickly():
                done = action._execute_module(module_name=module, module_args=given, task_vars=task_vars)
        finally:
            action._task.environment = before
        return dict(done)

    if not action._task.check_mode and (locked or node_lock.is_needed_by(module)):
        environment[lock.VARIABLE] = lock.Request(node_lock.this_run()).encode()
    result = once()
    while "lock_holder" in result and node_lock.has_ended(holder := lock.Run(**result.pop("lock_holder"))):
        environment[lock.VARIABLE] = lock.Request(node_lock.this_run(), ended=holder).encode()
        result = once()
    if not result.get("needs_yaml"):
        return result
    archive = f"{action._connection._shell.tmpdir or action._make_tmp_path()}/yaml.zip"
    action._transfer_data(archive, _yaml_archive())
    action._fixup_perms2([archive], execute=False)
    environment["PYTHONPATH"] = archive
    return once()


class ControllerAction(ActionBase):
    """Validates the task's arguments against `argument_spec`, then calls `work`.

    Texts under the result's `warnings` key are shown as Ansible warnings.
    """

    argument_spec: ClassVar[dict[str, Any]]
    _supports_check_mode = True
    task_vars: dict[str, Any]
    _lock_renewed = 0.0

    def work(self, params: dict[str, Any]) -> Result:
        raise NotImplementedError

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> Result:
        super().run(tmp, task_vars)
        self.task_vars, self._lock_renewed = task_vars or {}, time.monotonic()
        _, params = self.validate_argument_spec(self.argument_spec)
        try:
            result = {"changed": False, **self.work(params)}
        except GpunodeError as error:
            return {"changed": False, "failed": True, "msg": str(error)}
        finally:
            self._remove_tmp_path(self._connection._shell.tmpdir)
        if not self._task.diff:
            result.pop("diff", None)
        for warning in result.pop("warnings", None) or ():
            host = self.task_vars.get("inventory_hostname")
            Display().warning(without_url_credentials(f"{host}: {warning}"))
        return result

    def values_of(self, names: Iterable[str]) -> dict[str, Any]:
        """Those of these variables that the host has, with their templates rendered."""
        names, earlier = list(names), self.earlier
        given = (name for name in names if name in self.task_vars and name not in earlier)
        values = {name: self._templar.template(self.task_vars[name]) for name in given}
        return {**values, **{name: earlier[name] for name in names if earlier.get(name) is not None}}

    @property
    def earlier(self) -> dict[str, Any]:
        """The values that an upgrade goes back to. No variable would do: none outranks `-e`. None unsets."""
        return self._templar.template(self.task_vars.get("__upgrade_earlier")) or {}

    @property
    def check_mode(self) -> bool:
        return bool(self._task.check_mode)

    @property
    def as_if_drained(self) -> bool:
        """Whether this is a dry run for an upgrade, which will make the GPUs idle."""
        return bool(self._task.check_mode and self.task_vars.get("__upgrade_planning"))

    @property
    def staging(self) -> str:
        """A folder on the node that lasts as long as the task."""
        return str(self._connection._shell.tmpdir or self._make_tmp_path())

    def send(self, file: Path, name: str) -> str:
        """Copy a file there, and return its path."""
        return str(self._transfer_file(str(file), f"{self.staging}/{name}"))

    def on_node(self, module: str, **arguments: Any) -> Result:
        """Run a module on the node, the collection's unless the name is qualified. Its failure is raised."""
        result = execute(
            self, module if "." in module else f"gpunode.k8s.{module}", self.task_vars, arguments
        )
        if result.get("failed"):
            raise GpunodeError(result.get("msg") or f"The module {module} failed: {result}")
        if warnings := result.get("warnings"):
            # Ansible wraps a module's warnings in objects, which print as their fields.
            result["warnings"] = [it if isinstance(it, str) else it.event.msg for it in warnings]
        return result

    def renew_lock(self) -> None:
        """Show runs on other controllers that this one is alive. Call it often during a long wait."""
        if not self.check_mode and time.monotonic() - self._lock_renewed > lock.SILENCE_SECONDS / 4:
            self._lock_renewed = time.monotonic()
            self.on_node("node_lock")

    def on_node_unlogged(self, module: str, **arguments: Any) -> Result:
        """For a module that takes or returns secrets, which -vvv and ANSIBLE_DEBUG would print."""
        context = self._connection._play_context
        no_log, context.no_log = context.no_log, True
        debug, constants.DEFAULT_DEBUG = constants.DEFAULT_DEBUG, False
        try:
            return self.on_node(module, **arguments)
        finally:
            context.no_log, constants.DEFAULT_DEBUG = no_log, debug
