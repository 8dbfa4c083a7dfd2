"""containerd's own client, for the images in the namespace k8s.io."""

from __future__ import annotations

import json
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Callable

from ..base import versions
from ..base.errors import GpunodeError
from ..base.process import last_lines, require_success, run, search_path
from ..runtime.discovery import Runtime
from .store import IMPORT_SECONDS, REMOVAL_SECONDS

_SNAPSHOTTER = "io.containerd.snapshotter.v1."
_CHECK_SECONDS = 300


@dataclass(frozen=True)
class ImageCheck:
    """One row of `ctr images check`."""

    digest: str
    complete: bool
    """Whether its blobs are there. containerd can be told to discard those that it has unpacked."""
    unpacked: bool


class Ctr:
    def __init__(self, runtime: Runtime, snapshots: Path) -> None:
        """`snapshots` is the directory of the kubelet's snapshotter."""
        if runtime.distribution == "k0s" and runtime.program:
            program = [runtime.program, "ctr"]
        elif found := shutil.which("ctr", path=f"{Path(runtime.executable).parent}:{search_path()}"):
            program = [found]
        else:
            raise GpunodeError(
                f"There is no ctr beside {runtime.executable} or on PATH. Install containerd's."
            )
        self._argv = [*program, "--address", runtime.socket, "--namespace", "k8s.io", "images"]
        # From 2.0 the daemon does the work by default, and unpacks only for the snapshotter in its config.
        self._local = ["--local"] if versions.key(runtime.version or "0") >= (2,) else []
        _, named, snapshotter = snapshots.name.partition(_SNAPSHOTTER)
        self._snapshotter = [f"--snapshotter={snapshotter}"] if named else []

    def check(self, names: Sequence[str]) -> dict[str, ImageCheck]:
        """Those of the names that exist. It reads the table, as 1.7's --quiet also lists what is packed."""
        if not names:
            return {}
        argv = [*self._argv, "check", *self._snapshotter, *(f"name=={json.dumps(name)}" for name in names)]
        done = run(argv, check=False, timeout=_CHECK_SECONDS)
        rows = [line.split() for line in done.stdout.splitlines()[1:]]
        # It fails for an image that it cannot read, and still prints every row.
        if not rows:
            require_success(done, "ctr images check")
        return {row[0]: ImageCheck(row[2], row[3] == "complete", row[-1] == "true") for row in rows}

    def names_in(self, repository: str) -> list[str]:
        listed = run([*self._argv, "list", "--quiet"], timeout=_CHECK_SECONDS).stdout.split()
        return [name for name in listed if name.startswith(f"{repository}:")]

    def import_tar(self, write: Callable[[IO[bytes]], None], platform: str, subject: str) -> None:
        """Import and unpack the OCI archive that `write` streams."""
        # Without the platform, it would also look for the 32-bit manifest that an index lists.
        argv = [*self._argv, "import", *self._local, *self._snapshotter, f"--platform={platform}", "-"]
        with (
            tempfile.TemporaryFile() as log,
            subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=log, stderr=log) as ctr,
        ):
            assert ctr.stdin
            try:
                # It stops reading when it fails, and then says why.
                with suppress(BrokenPipeError), ctr.stdin:
                    write(ctr.stdin)
            finally:
                # Also if `write` fails: a ctr that is killed leaves a lease, which keeps its blobs for a day.
                with suppress(subprocess.TimeoutExpired):
                    ctr.wait(IMPORT_SECONDS)
                ctr.kill()
            if ctr.returncode is None:
                raise GpunodeError(f"ctr did not import {subject} in {IMPORT_SECONDS} s.")
            if ctr.returncode != 0:
                log.seek(0)
                said = last_lines(log.read().decode(errors="replace"), 5)
                raise GpunodeError(f"containerd did not take {subject}:\n{said}")

    def tag(self, source: str, name: str) -> None:
        run([*self._argv, "tag", *self._local, "--force", source, name])

    def label(self, name: str, labels: dict[str, str]) -> None:
        """An empty value removes the label."""
        run([*self._argv, "label", name, *(f"{key}={value}" for key, value in labels.items())])

    def remove(self, name: str) -> None:
        run([*self._argv, "remove", "--sync", name], timeout=REMOVAL_SECONDS)
