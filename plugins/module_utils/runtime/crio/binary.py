"""What the crio binary can tell without a daemon."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ...base.errors import GpunodeError
from ...base.files import write_atomically
from ...base.process import last_lines, run
from ..service import find_program
from .flags import Flags


@dataclass(frozen=True)
class Binary:
    path: str

    @classmethod
    def find(cls, executable: str | None) -> Binary | None:
        found = find_program(executable, "crio")
        return cls(found) if found else None

    def version(self) -> str:
        output = run([self.path, "--version"]).stdout
        found = re.match(r"crio version (\S+)", output)
        if not found:
            raise GpunodeError(f"{self.path} is not CRI-O: its --version says {output.strip()!r}.")
        return found[1]

    def validate(self, texts: Mapping[str, str], flags: Flags) -> str:
        """Have CRI-O load copies of these files, in this order, from a private folder. Returns their sum."""
        # A file may name a default handler that a flag defines, and the other way round.
        given = [f"--{name}={v}" for name in ("default-runtime", "runtimes") for v in flags.get(name, ())]
        with tempfile.TemporaryDirectory(prefix="gpunode-") as folder:
            copies = {f"{folder}/{number:06}.conf": path for number, path in enumerate(texts)}
            for copy, path in copies.items():
                write_atomically(Path(copy), texts[path], mode=0o600)
            done = run(
                [self.path, "--config=/dev/null", f"--config-dir={folder}", *given, "config"], check=False
            )
        if done.returncode != 0:
            reason = last_lines(done.stderr, 1)
            for copy, path in copies.items():
                reason = reason.replace(copy, path)
            raise GpunodeError(f"CRI-O rejects its config, so nothing was changed:\n{reason}")
        return done.stdout
