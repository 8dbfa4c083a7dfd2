"""The config that k0s makes of its drop-ins, and the one drop-in that is ours."""

from __future__ import annotations

from dataclasses import replace

from ....module_utils.base.errors import GpunodeError
from ....module_utils.runtime.change import Change
from ....module_utils.runtime.containerd.snapshot import Snapshot
from ....module_utils.runtime.distributions.k0s import CONFIG
from ..options import Wanted
from ..toml_document import Key, dotted
from . import planner
from .config_file import ConfigFile
from .effective import CRI_V2, NRI, RUNC_SHIM, RUNTIMES, Config, Section
from .loader import load
from .release import Release

FOLDER = "/etc/k0s/containerd.d"
PATTERN = f"{FOLDER}/*.toml"
# Later names win.
DROP_IN = f"{FOLDER}/zz-gpunode.toml"
_MARK = "# k0s_managed=true"
_HEADER = "# Written by gpunode.k8s. Put your own settings in another file.\n"
UPGRADE = (
    f"k0s 1.36 does not start while {DROP_IN} has version 2. To upgrade, stop k0s, replace its program, "
    "play the role container_runtime, and start k0s. That role also mends a k0s that already fails."
)
# What k0s itself sets, as far as it bears on our settings.
_GENERATED = {
    2: f'[{dotted(("plugins", CRI_V2, *RUNTIMES, "runc"))}]\nruntime_type = "{RUNC_SHIM}"\n',
    3: "",
}


def _version(release: Release) -> int:
    """k0s 1.36 brought containerd 2, and takes no other version than 3."""
    return 2 if release.major < 2 else 3


def is_managed(snapshot: Snapshot, release: Release) -> bool:
    """Whether k0s writes containerd.toml. If not, it is the admin's."""
    text = snapshot.texts[CONFIG]
    if text is None:
        return True
    lines = text.splitlines()
    return _MARK in (lines if release.major < 2 else lines[:1])


class DropIns(Config):
    """Up to 1.35, k0s merges the files that have a CRI table into one, which containerd loads last."""

    @property
    def ours(self) -> ConfigFile:
        return next(file for file in self.files if file.path == DROP_IN)

    def _in_effect(self, sections: list[Section]) -> list[Section]:
        if self.release.major > 1:
            return super()._in_effect(sections)
        present = [section for section in sections if section.get() is not None]
        return [each for each in present if each.file.get("plugins", CRI_V2) is not None] or present[-1:]

    def cri_home(self, key: Key) -> Section:
        home = super().cri_home(key)
        overrides_ours = self.files.index(home.file) > self.files.index(self.ours)
        if overrides_ours and home.get(*key) is not None:
            return home
        return Section(self.ours, self.cri_names(self.ours)[0])

    def nri_home(self, key: Key) -> Section:
        """An admin's table is edited where it is, as one of ours could replace it whole."""
        home = super().nri_home(key)
        return home if home.get() is not None else Section(self.ours, NRI)


def _blank(release: Release) -> str:
    note = "".join(f"# {line.rstrip('.')}.\n" for line in UPGRADE.split(". ")) if release.major < 2 else ""
    return f"{_HEADER}{note}version = {_version(release)}\n"


def _outdated(snapshot: Snapshot, release: Release) -> ConfigFile | None:
    """Our drop-in, if it was written for another release of k0s."""
    file = ConfigFile(DROP_IN, snapshot.texts[DROP_IN], release)
    return file if file.original is not None and file.get("version") != _version(release) else None


def config_of(snapshot: Snapshot, release: Release) -> DropIns:
    """It always has our drop-in, blank if there is none that this release reads."""
    version = _version(release)
    ours = None if _outdated(snapshot, release) else snapshot.texts[DROP_IN]
    root = f'version = {version}\nimports = ["{PATTERN}"]\n{_GENERATED[version]}'
    texts = {**snapshot.texts, CONFIG: root, DROP_IN: ours or _blank(release)}
    matches = {**snapshot.matches, PATTERN: sorted({*snapshot.matches[PATTERN], DROP_IN})}
    files = load(Snapshot(CONFIG, texts, matches), release)
    for file in files:
        refused = file.get("version") not in (None, 3) or file.get("plugins", CRI_V2) is not None
        if version == 3 and file.path in matches[PATTERN] and refused:
            raise GpunodeError(
                f"k0s 1.36 and later do not start with {file.path}. Give it `version = 3`, and move its "
                f"{CRI_V2} settings to the tables of that version."
            )
    return DropIns(files, release)


def plan(snapshot: Snapshot, release: Release, wanted: Wanted) -> planner.Plan:
    outdated = _outdated(snapshot, release)
    if (
        outdated
        and wanted.nvidia_runtime is None
        and any(e.feature == "nvidia_runtime" for e in outdated.edits)
    ):
        wanted = replace(wanted, nvidia_runtime=True)
    config = config_of(snapshot, release)
    planned = planner.plan_for(config, wanted)
    if planned.before == planned.after and not outdated:
        # k0s restarts containerd for any write.
        return replace(planned, changes=[])
    before = snapshot.texts[DROP_IN]
    after = config.ours.text if set(config.ours.get()) != {"version"} else None
    changes = [change for change in planned.changes if change.path != DROP_IN]
    return replace(planned, changes=changes + [Change(DROP_IN, before, after)] * (before != after))
