"""Notices edits of the config file, however they are made."""

from __future__ import annotations

import time
from typing import Callable

from ..module_utils.base.files import version_of
from ..module_utils.plugin_config.load import emptied
from ..module_utils.plugin_config.model import Config

# A file that is written in place is half there for a moment, and half a config is often a valid one.
_SETTLE_SECONDS = 0.2


class ConfigWatch:
    """Polls the path, which also sees a ConfigMap's swap of a link above it."""

    def __init__(self, load: Callable[[], Config]) -> None:
        self._load = load
        self.first = load()
        self._text = self.first.text
        self._seen: object = None  # So the first look reads it again, and an edit in between is not lost.

    def forget(self) -> None:
        """Have the next look read the file, changed or not."""
        self._seen = None

    def look(self) -> Config | None:
        """The config, if the file has changed since the last look. Raises GpunodeError for a bad one."""
        path = self.first.file
        if path is None or (version := (version_of(path),)) == self._seen:
            return None
        time.sleep(_SETTLE_SECONDS)
        if (version_of(path),) != version:
            return None
        self._seen = version
        config = self._load()
        if (version_of(path),) != version:
            return None
        if config.empty and config.text != self._text:
            raise emptied(path)
        self._text = config.text
        return config
