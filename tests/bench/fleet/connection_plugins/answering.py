"""Stands in for SSH and the machine behind it. It runs nothing, and gives each module's answer at once."""

import json
import re
from typing import Any

from ansible.plugins.connection import ConnectionBase
from bench.fleet import machines

DOCUMENTATION = """
name: answering
short_description: The benchmark's machines
description: Answers for a healthy machine.
"""


class Connection(ConnectionBase):  # type: ignore[misc]
    transport = "answering"
    has_pipelining = always_pipeline_modules = True

    def is_pipelining_enabled(self, wrap_async: bool = False) -> bool:
        return True

    def exec_command(self, cmd: str, in_data: bytes = b"", sudoable: bool = True) -> tuple[int, bytes, bytes]:
        module = re.findall(rb"gpunode\.k8s\.plugins\.modules\.(\w+)", in_data)[0].decode()
        return 0, json.dumps(machines.answer(self._play_context.remote_addr, module)).encode(), b""

    def put_file(self, *_: Any) -> None:
        raise OSError("The benchmark's machines have no files.")

    fetch_file = put_file

    def _connect(self) -> None:
        self._connected = True

    def close(self) -> None:
        self._connected = False
