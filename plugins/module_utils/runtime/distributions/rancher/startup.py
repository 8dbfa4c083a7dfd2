"""What the next start of k3s or RKE2 will put into containerd's config, besides the template."""

from __future__ import annotations

import posixpath
import shutil
from dataclasses import dataclass, field

from ....base.errors import GpunodeError
from ....host import systemd
from . import service as services

OPERATOR_TOOLKIT = "/usr/local/nvidia/toolkit"
# k3s and RKE2 look for runtimes in these before they look on their PATH.
SEARCHED_FIRST = [OPERATOR_TOOLKIT, "/opt/kwasm/bin"]
_OPTIONS_FILE = "99-gpunode.yaml"


def templates(config: str) -> list[str]:
    """The templates that may stand beside a generated config, the newer kind first."""
    return [f"{posixpath.dirname(config)}/{name}.toml.tmpl" for name in ("config-v3", "config")]


def drop_ins(config: str) -> list[str]:
    """Where our drop-in goes with each of them."""
    return [f"{path.removesuffix('.tmpl')}.d/99-gpunode.toml" for path in templates(config)]


@dataclass(frozen=True)
class Startup:
    search_path: list[str]
    toolkit_runtime: str | None
    """The nvidia-container-runtime on that path."""
    options_file: str
    """Our drop-in for config.yaml, whether it exists or not."""
    default_runtime: str | None
    """The option as it is without our drop-in."""
    overruled_by: str | None
    """What sets that option after our drop-in."""
    untried: list[str] = field(default_factory=list)
    """The admin's config files that were written after the unit started."""

    @classmethod
    def read(cls, program: str, unit: str) -> Startup:
        service = services.load(program, unit)
        if service is None:
            raise GpunodeError(f"{unit} no longer runs {program}. Run the play again.")
        ours = service.drop_in_directory / _OPTIONS_FILE
        default, overruled_by = None, None
        for default, file in service.settings("default-runtime", without=ours)[-1:]:
            if file is None:
                overruled_by = f"the flag --default-runtime={default} of {unit}"
            elif file.parent == ours.parent and file.name > ours.name:
                overruled_by = f"default-runtime in {file}"
        started = systemd.started_at(unit) if service.running else None
        search_path = [*SEARCHED_FIRST, *service.search_path.split(":")]
        return cls(
            search_path=search_path,
            toolkit_runtime=shutil.which("nvidia-container-runtime", path=":".join(search_path)),
            options_file=str(ours),
            default_runtime=default or None,
            overruled_by=overruled_by,
            untried=[
                str(path)
                for path in service.files
                if started and path != ours and path.stat().st_mtime > started
            ],
        )
