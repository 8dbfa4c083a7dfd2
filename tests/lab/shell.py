"""The collection's error type and command runner, and progress lines."""

import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# `python -m lab` runs with only tests/ on its path.
sys.path.append(str(Path(__file__).resolve().parents[2] / "collections"))

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError as LabError
from ansible_collections.gpunode.k8s.plugins.module_utils.base.files import read_text, write_atomically
from ansible_collections.gpunode.k8s.plugins.module_utils.base.process import last_lines, run, search_path

__all__ = [
    "LabError",
    "capture",
    "last_lines",
    "read_text",
    "run",
    "say",
    "search_path",
    "step",
    "write_atomically",
    "write_private",
]


def capture(
    argv: list[str], *, what: str, stdin: str | None, check: bool
) -> subprocess.CompletedProcess[str]:
    """Like `run`, for a command that reads input and may take as long as a play."""
    try:
        done = subprocess.run(
            argv,
            input=stdin or "",
            capture_output=True,
            text=True,
            errors="replace",
            timeout=600,
            check=False,
        )
    except subprocess.TimeoutExpired as error:
        raise LabError(f"{what} did not finish within {error.timeout:g} s.") from error
    if check and done.returncode != 0:
        raise LabError(f"{what} exited with {done.returncode}:\n{last_lines(done.stdout + done.stderr)}")
    return done


def write_private(path: Path, text: str) -> None:
    write_atomically(path, text, mode=0o600)


def say(text: str) -> None:
    sys.stderr.write(f"lab: {text}\n")


@contextmanager
def step(what: str) -> Iterator[None]:
    """Announce a step, and repeat it every 20 s until it ends."""
    started = time.monotonic()
    ended = threading.Event()

    def remind() -> None:
        while not ended.wait(20):
            say(f"still {what} ({time.monotonic() - started:.0f} s)")

    say(what)
    threading.Thread(target=remind, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
