"""The node under test, and site.yml with the suite's variables."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from lab.client import Lab, Node
from lab.plays import Outcome, Player

TENANT, MONITORING = "faults-tenant", "faults-monitoring"
VARIABLES = {
    "gpunode_nri_enabled": True,
    "nri_plugin_gpu_namespaces": [TENANT],
    "nri_plugin_management_namespaces": [MONITORING],
    # So the runtime's config is edited, and the toolkit sees every pod's NVIDIA_VISIBLE_DEVICES.
    "container_runtime_nvidia_handler": True,
    "container_runtime_nvidia_default": True,
}


@dataclass(frozen=True)
class Site:
    lab: Lab
    node: Node
    variables: Mapping[str, Any] = field(default_factory=lambda: VARIABLES)

    def run(self, playbook: str = "site.yml", *, fails: bool = False, **changed: Any) -> Outcome:
        player = Player(self.lab, **self.variables)
        return player.playbook(playbook, self.node.name, fails=fails, **changed)

    def require_converged(self) -> None:
        """site.yml, which ends with verify, passes and has nothing to do."""
        outcome = Player(self.lab, **self.variables).playbook("site.yml", self.node.name, "--diff")
        if outcome.changed != {self.node.name: 0}:
            raise AssertionError(f"The node had not converged:\n{outcome.output}")
