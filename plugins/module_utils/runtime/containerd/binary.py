"""Asks the containerd binary what it can tell without a daemon."""

from __future__ import annotations

import re
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from subprocess import CompletedProcess

from ...base.errors import GpunodeError
from ...base.files import write_atomically
from ...base.process import last_lines, run, search_path
from ..service import find_program

_DEFAULT_ADDRESS = "/run/containerd/containerd.sock"
_ADDRESS = re.compile(
    r"""^\s*\[(?:grpc|plugins\.['"]io\.containerd\.server\.v1\.grpc['"])\]\s+address = ['"](.+)['"]$""",
    re.MULTILINE,
)


@dataclass(frozen=True)
class ContainerdBinary:
    path: str

    @classmethod
    def find(cls, executable: str | None) -> ContainerdBinary | None:
        found = find_program(executable, "containerd")
        return cls(found) if found else None

    def version(self) -> str:
        output = run([self.path, "--version"]).stdout
        found = re.match(r"containerd \S+ (\S+)", output)
        if not found:
            raise GpunodeError(f"{self.path} is not containerd: its --version says {output.strip()!r}.")
        return found[1]

    def ctr(self) -> str:
        found = shutil.which("ctr", path=f"{Path(self.path).parent}:{search_path()}")
        if not found:
            raise GpunodeError(f"A restart is checked with ctr, which is not beside {self.path} or on PATH.")
        return found

    def _dump(self, config: str) -> CompletedProcess[str]:
        return run([self.path, "--config", config, "config", "dump"], check=False)

    def rejection(self, config: str) -> str | None:
        """Why containerd would not start with a config file, or None if it loads it."""
        done = self._dump(config)
        # Standard output is the config itself, passwords included.
        return last_lines(done.stderr, 3) if done.returncode != 0 else None

    def address(self, config: str) -> str:
        """The socket that a config tells the daemon to serve."""
        addresses = _ADDRESS.findall(self._dump(config).stdout)
        return str(addresses[-1]).removeprefix("unix://") if addresses else _DEFAULT_ADDRESS

    def validate(self, trial: Sequence[Sequence[str]]) -> None:
        """Have containerd load (path, text) pairs, saved privately as 0.toml, 1.toml and so on."""
        with tempfile.TemporaryDirectory(prefix="gpunode-") as directory:
            copies = {f"{directory}/{number}.toml": pair for number, pair in enumerate(trial)}
            for copy, (_, text) in copies.items():
                write_atomically(Path(copy), text, mode=0o600)
            reason = self.rejection(f"{directory}/0.toml")
        if reason is not None:
            for copy, (path, _) in copies.items():
                reason = reason.replace(copy, path)
            raise GpunodeError(
                f"containerd rejects the config in {trial[0][0]}, so nothing was changed:\n{reason}"
            )
