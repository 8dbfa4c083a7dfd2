"""Configures MicroK8s's containerd, whose config is made from a template at each start."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ...module_utils.base.errors import GpunodeError
from ...module_utils.runtime.distributions.microk8s import MANIFEST, TEMPLATE, manifest_value
from .containerd.backend import ContainerdBackend
from .containerd.effective import RUNC_SHIM, ContainerdConfig, load
from .contract import DesiredConfig, RuntimeState
from .toml_document import Table

# Without cgroup v2, MicroK8s gives runc an older shim. It always ships this one too.
_PLACEHOLDERS = {"${RUNTIME}": "runc", "${RUNTIME_TYPE}": RUNC_SHIM}


def _filled(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _filled(inner) for name, inner in value.items()}
    return _PLACEHOLDERS.get(value, value) if isinstance(value, str) else value


class _TemplateConfig(ContainerdConfig):
    """The placeholders stand inside strings, so the template is edited as the TOML that it is."""

    def cri_table(self) -> Table:
        return dict(_filled(super().cri_table()))


class MicroK8s(ContainerdBackend):
    def converge(self, wanted: DesiredConfig) -> RuntimeState:
        template = self._template()
        if manifest_value(self.reading.snapshot.texts[str(MANIFEST)] or "", "confinement") == "strict":
            raise GpunodeError(
                "This MicroK8s is strictly confined, so its containerd reaches neither the driver nor the "
                "CDI specs. Install it with `snap install microk8s --classic`."
            )
        if self.release < (1, 7) and (wanted.cdi or wanted.nri):
            raise GpunodeError(
                f"CDI needs containerd 1.7 or later, and this MicroK8s has {self.version}. Refresh it to "
                "the newest release of the channel 1.30 or a later one, or set gpunode_cdi_enabled: false."
            )
        return template.converge(wanted)

    def observe(self) -> RuntimeState:
        return self._template().observe()

    def _template(self) -> ContainerdBackend:
        """The same containerd, with the template for its config."""
        snapshot = replace(self.reading.snapshot, root=TEMPLATE)
        if snapshot.texts[TEMPLATE] is None:
            raise GpunodeError(
                f"{TEMPLATE} is missing, so MicroK8s cannot start containerd. Restore it, or copy the one in "
                f"{MANIFEST.parents[1]}/default-args."
            )
        config = _TemplateConfig(load(snapshot, self.release), self.release)
        return ContainerdBackend(self.task, self.reading, self.version, config, self.validates)
