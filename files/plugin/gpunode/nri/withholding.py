"""Reads the exclusions and the quarantine from the device plugin's files, whether or not it runs."""

from __future__ import annotations

import time
from contextlib import suppress
from pathlib import Path

from ..health import quarantine
from ..module_utils.base.errors import GpunodeError
from ..module_utils.base.files import version_of
from ..module_utils.gpu.selectors import gpu_selector
from ..module_utils.nri import identity
from ..module_utils.nri.policy import Withheld
from ..module_utils.plugin_config import document, load
from .flags import Settings
from .worker import LateError, Worker

# A file that is written in place is half there for a moment, and half a config is often a valid one.
_SETTLE_SECONDS = 0.2
_PROBE_SECONDS = 0.3


class Withholding:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._in_file: tuple[str, ...] = ()
        self._text: str | None = None  # The config that was last accepted.
        self._prober = Worker()
        self._probed: dict[str, identity.Probed] = {}

    def read(self) -> Withheld:
        """Raises GpunodeError where a file exists and cannot be used."""
        try:
            excluded = (*self._settings.excluded, *self._excluded_in_file())
            quarantined = tuple(gpu_selector(id) or id for id in quarantine.read(self._settings.state_dir))
        except GpunodeError as error:
            raise GpunodeError(
                f"No GPU is given while the node cannot tell which are excluded or quarantined. {error}"
            ) from error
        with suppress(LateError, GpunodeError, OSError):  # The last answer will do.
            self._probed = self._prober.run(identity.probe, _PROBE_SECONDS)
        return Withheld(excluded, quarantined, self._probed)

    def _excluded_in_file(self) -> tuple[str, ...]:
        """As in the device plugin, a file that goes missing or is emptied lifts no exclusion."""
        path = self._settings.config_file
        if path is not None and _exists(path) and (text := _settled_text(path)) != self._text:
            config = load.from_text(text, str(path))
            if not config.empty:
                self._in_file = config.excluded
            self._text = text
        return self._in_file


def _exists(path: Path) -> bool:
    """When in doubt it does, so that reading it gives the error."""
    try:
        path.lstat()
    except OSError as error:
        return not isinstance(error, (FileNotFoundError, NotADirectoryError))
    return True


def _settled_text(path: Path) -> str:
    version, text = version_of(path), document.read(path)
    with suppress(OSError):
        if abs(time.time() - path.stat().st_mtime) < _SETTLE_SECONDS:
            time.sleep(_SETTLE_SECONDS)
    if version_of(path) != version:
        raise GpunodeError(f"{path} is being written. The kubelet will try again.")
    return text
