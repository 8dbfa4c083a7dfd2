"""The one way to run another program."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
from collections.abc import Mapping, Sequence

from .errors import GpunodeError
from .waiting import Deadline

# A login through SSH and sudo does not always have the sbin directories on its PATH.
_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

# Programs in Python, such as dnf, read LANGUAGE first.
_C_LOCALE = {"LC_ALL": "C", "LANGUAGE": "C"}


def search_path() -> str:
    """The caller's PATH, then the system's directories."""
    return os.pathsep.join(filter(None, [os.environ.get("PATH"), _SYSTEM_PATH]))


def last_lines(text: str, count: int = 20) -> str:
    return "\n".join(text.strip().splitlines()[-count:])


def run(
    argv: Sequence[str],
    *,
    check: bool = True,
    timeout: float = 60,
    env: Mapping[str, str] | None = None,
    leaves_children: bool = False,
) -> subprocess.CompletedProcess[str]:
    """Run a program without a shell, in the C locale so that its output can be parsed.

    With `leaves_children`, it does not wait for those that outlive the program and keep its output open.
    DKMS leaves a `sleep 3`, and a package's script may leave a daemon.
    """
    command = shlex.join(argv)
    environment = {**os.environ, "PATH": search_path(), **_C_LOCALE, **(env or {})}
    try:
        if leaves_children:
            done = _run_until_exit(argv, timeout=timeout, env=environment)
        else:
            done = subprocess.run(
                argv,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=timeout,
                check=False,
                env=environment,
            )
    except OSError as error:
        raise GpunodeError(f"Cannot run `{command}`: {error.strerror}.") from error
    except subprocess.TimeoutExpired as error:
        raise GpunodeError(f"`{command}` did not finish within {timeout:g} s.") from error
    if check:
        require_success(done, command)
    return done


def _run_until_exit(
    argv: Sequence[str], *, timeout: float, env: Mapping[str, str]
) -> subprocess.CompletedProcess[str]:
    deadline, pipe = Deadline(timeout), subprocess.PIPE
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, env=env) as child:
        while True:
            # Asked first, so that one more round reads what it wrote last.
            ended = child.poll() is not None
            try:
                streams = child.communicate(timeout=0.1)
                break
            except subprocess.TimeoutExpired as waiting:
                streams = (waiting.stdout or b"", waiting.stderr or b"")
                if ended:
                    break
                if deadline.expired:
                    child.kill()
                    raise
    stdout, stderr = (re.sub(r"\r\n?", "\n", it.decode("utf-8", "replace")) for it in streams)
    return subprocess.CompletedProcess(argv, child.returncode, stdout, stderr)


def require_success(done: subprocess.CompletedProcess[str], command: str) -> None:
    if done.returncode != 0:
        output = last_lines(f"{done.stdout}\n{done.stderr}")
        raise GpunodeError(f"`{command}` exited with {done.returncode}:\n{output}")
