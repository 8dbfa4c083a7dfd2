"""The files beside the generated config, and which of them the distribution reads."""

from __future__ import annotations

import posixpath
from dataclasses import dataclass, replace

from ....module_utils.base.errors import GpunodeError
from ....module_utils.runtime.containerd.snapshot import Snapshot
from ....module_utils.runtime.distributions.rancher import startup
from ..containerd.config_file import ContainerdRelease
from .template import Template


def _pattern(drop_in: str) -> str:
    return f"{posixpath.dirname(drop_in)}/*.toml"


@dataclass(frozen=True)
class RancherLayout:
    snapshot: Snapshot
    release: ContainerdRelease

    @property
    def template(self) -> Template:
        """The one in use, or else the one to make. With containerd 2, the v3 one shadows the other."""
        new, old = (Template(p, self.snapshot.texts[p]) for p in startup.templates(self.snapshot.root))
        if self.release.major < 2 or (new.text is None and old.text is not None):
            return old
        if new.is_ours and old.text is not None:
            raise GpunodeError(
                f"{old.path} is ignored, because gpunode.k8s made {new.path} before it. "
                f"Delete {new.path}, restart the service and run again."
            )
        return new

    @property
    def drop_ins(self) -> list[str]:
        """Our drop-ins that exist."""
        return [p for p in startup.drop_ins(self.snapshot.root) if self.snapshot.texts[p] is not None]

    @property
    def drop_in(self) -> str | None:
        """The one to use. On 1.x an import would replace the whole CRI table.

        A block stays in its template, as deleting a template of version 2 changes the imported directory.
        """
        if self.release.major < 2 or self.template.block:
            return None
        imported = (p for p in startup.drop_ins(self.snapshot.root) if _pattern(p) in self.snapshot.matches)
        generated = self.snapshot.texts[self.snapshot.root] or ""
        return next((p for p in imported if f"/{p.split('/')[-2]}/*.toml" in generated), None)

    def loaded(self, config: str, drop_in: str | None = None) -> Snapshot:
        """The files that containerd would find, given the texts of the config and of our drop-in."""
        matches = {
            pattern: [path for path in found if path not in self.drop_ins]
            for pattern, found in self.snapshot.matches.items()
        }
        texts = {**self.snapshot.texts, self.snapshot.root: config}
        if drop_in and (path := self.drop_in):
            texts[path] = drop_in
            matches[_pattern(path)] = sorted([*matches[_pattern(path)], path])
        return replace(self.snapshot, texts=texts, matches=matches)
