"""A containerd release, as far as it decides how a config is read."""

from __future__ import annotations

import re
from typing import NamedTuple

from ....module_utils.base.errors import GpunodeError


class Release(NamedTuple):
    major: int
    minor: int
    patch: int = 0

    @classmethod
    def parse(cls, text: str) -> Release:
        """Read a version as containerd or a package manager spells it."""
        found = re.fullmatch(r"(?:\d+:)?[vV]?(\d+)\.(\d+)(?:\.(\d+))?(?:[-.+~]\S*)?", text.strip())
        if not found:
            raise GpunodeError(
                f"{text!r} is not a containerd version. Set containerd_version to one such as 1.7.24 or 2.1."
            )
        return cls(int(found[1]), int(found[2]), int(found[3] or 0))

    @property
    def newest_config(self) -> int:
        return 2 if self.major < 2 else 3 if self < (2, 3) else 4

    @property
    def is_known(self) -> bool:
        """Whether its rules were read from its source. A later release is judged by its own binary."""
        return self < (2, 5)

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"
