"""Stands in for SSH and the machine behind it. It gives each call's recorded answer at once."""

import json
import re
from pathlib import Path
from typing import Any

from ansible.plugins.connection import ConnectionBase
from bench.fleet import machines

from ansible_collections.gpunode.k8s.plugins.module_utils.messages import codec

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
        request = codec.decode(re.findall(rb'"request": "([^"]+)"', in_data)[0])
        answers = [machines.answer(self._play_context.remote_addr, it, Path.cwd()) for it in request.calls]
        return 0, json.dumps({"installed": True, "answers": answers}).encode(), b""

    def put_file(self, *_: Any) -> None:
        raise OSError("The benchmark's machines have no files.")

    fetch_file = put_file

    def _connect(self) -> None:
        self._connected = True

    def close(self) -> None:
        self._connected = False
