"""The table of components: what the collection can put on a node, in the order in which it does so.

Preflight, upgrade, verify and uninstall all go by it. A new daemon is one row here, a role, and the role's
function in plugin_utils/components.
"""

from __future__ import annotations

from dataclasses import dataclass

DRIVER_UNIT = "gpunode-driver.service"
PLUGIN_UNIT = "gpunode-device-plugin.service"
PLUGIN_READY_UNIT = "gpunode-plugin-ready.service"
# It serves at boot, until the pod of the DaemonSet can.
BOOT_PLUGIN_UNIT = "gpunode-boot-plugin.service"
PLUGIN_DAEMON_SET = "nvidia-device-plugin-daemonset"
NRI_UNIT = "gpunode-nri.service"
MIG_UNIT = "gpunode-mig.service"
DEVICES_UNIT = "gpunode-devices.service"
TOOLKIT_UNIT = "gpunode-toolkit-close.service"
CDI_UNIT = "gpunode-cdi.service"
CDI_REFRESH_UNIT = "gpunode-cdi-refresh.service"
CDI_TRIGGER_UNIT = "gpunode-cdi-refresh.path"


@dataclass(frozen=True)
class Component:
    role: str
    title: str
    """What messages call it."""
    units: tuple[str, ...] = ()
    gpu_holders: tuple[str, ...] = ()
    """Those of its units that keep GPUs open, and so have to let go for a driver change."""
    link: str | None = None
    """The link of verify's chain that checks it."""
    needs_program: bool = False
    """Whether it runs the gpunode program or uses its libraries."""
    needs_runtime: bool = False
    daemons: tuple[tuple[str, str], ...] = ()
    """Those of its units that keep the program running, each with its command, whose code restarts it."""


COMPONENTS = (
    Component("node_tools", "gpunode program"),
    Component("nvidia_driver", "driver", (DRIVER_UNIT,), link="module"),
    Component("container_toolkit", "toolkit", (TOOLKIT_UNIT,), needs_runtime=True),
    Component("mig", "MIG layout", (MIG_UNIT,), link="mig", needs_program=True),
    Component(
        "cdi",
        "CDI specs",
        (DEVICES_UNIT, CDI_UNIT, CDI_REFRESH_UNIT, CDI_TRIGGER_UNIT),
        daemons=((DEVICES_UNIT, "cdi watch"),),
        link="cdi",
        needs_program=True,
    ),
    Component("container_runtime", "container runtime", link="runtime", needs_runtime=True),
    Component("image_import", "images", needs_runtime=True),
    Component(
        "device_plugin",
        "device plugin",
        (PLUGIN_UNIT, PLUGIN_READY_UNIT, BOOT_PLUGIN_UNIT),
        gpu_holders=(PLUGIN_UNIT,),
        daemons=((PLUGIN_UNIT, "serve"),),
        link="plugin",
        needs_program=True,
        needs_runtime=True,
    ),
    # After the device plugin, whose config names the GPUs that no annotation may take.
    Component(
        "nri_plugin",
        "NRI plugin",
        (NRI_UNIT,),
        daemons=((NRI_UNIT, "nri"),),
        link="nri",
        needs_program=True,
        needs_runtime=True,
    ),
    Component("node_labels", "labels", link="labels", needs_program=True),
)
BY_ROLE = {component.role: component for component in COMPONENTS}
