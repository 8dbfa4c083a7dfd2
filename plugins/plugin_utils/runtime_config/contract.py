"""What node_runtime asks of a runtime's backend, and what it gets back."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from ..framework.task import Task


@dataclass(frozen=True)
class Wanted:
    cdi: bool
    """False leaves CDI as it is: pods that got their GPUs through it need it when a container restarts."""
    nri: bool | None
    """False takes back our own edit, and None leaves it as it is."""
    handler: bool | None
    """Whether to have the handler `nvidia`. False takes back our own, and None leaves it as it is."""
    handler_binary: str | None
    """None where there is no toolkit. The handler is then a plain copy of the default one."""
    default: bool
    """Whether `nvidia` is to be the default handler. False takes back our own edit."""
    present: bool = True
    """False takes back every edit of ours, CDI's too."""
    default_is_implied: bool = False
    """Whether `default` follows from CDI being off, and no variable asks for it."""

    @classmethod
    def of(cls, values: Mapping[str, Any], handler_binary: str | None) -> Wanted:
        """What a host's checked variables ask for."""
        nri, default = values["gpunode_nri_enabled"], bool(values["container_runtime_nvidia_default"])
        handler = values["container_runtime_nvidia_handler"]
        if handler is None and (default or not nri):
            handler = True
        return cls(values["gpunode_cdi_enabled"], nri, handler, handler_binary, default)


@dataclass(frozen=True)
class Outcome:
    """The settings are those in effect after the change."""

    changed: bool
    restarted: bool
    """In check mode it means that the running daemon does not have the settings yet."""
    cdi: bool
    nri: bool
    """Whether an external plugin can connect."""
    nri_socket: str
    default_runtime: str
    runtimes: list[str]
    spec_dirs: list[str]
    edited: list[str] = field(default_factory=list)
    """The admin's files that hold settings of ours."""
    files: list[str] = field(default_factory=list)
    """The files that are ours."""
    warnings: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """From `observe`: what stops the runtime's next start, or the pods of a handler."""
    operator_handlers: list[str] = field(default_factory=list)
    """The handlers that run the GPU Operator's toolkit."""
    diff: list[dict[str, str]] = field(default_factory=list)


class Backend(Protocol):
    """A module of this package. `runtime` is the fact of that name, and a refusal is a GpunodeError."""

    def ensure(self, task: Task, runtime: Mapping[str, Any], wanted: Wanted) -> Outcome:
        """Honours check mode. A stopped runtime is configured and not started."""

    def observe(self, task: Task, runtime: Mapping[str, Any]) -> Outcome:
        """Changes nothing. A setting counts only if the config has it and a running daemon has it too."""
