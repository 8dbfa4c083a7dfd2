"""The names of our systemd units, and of others' that hold GPUs."""

PLUGIN_UNIT = "gpunode-device-plugin.service"
NRI_UNIT = "gpunode-nri.service"
MIG_UNIT = "gpunode-mig.service"
DEVICES_UNIT = "gpunode-devices.service"
CDI_UNIT = "gpunode-cdi.service"
CDI_REFRESH_UNIT = "gpunode-cdi-refresh.service"
CDI_TRIGGER_UNIT = "gpunode-cdi-refresh.path"

# They stand in the way of both a MIG change and a reload of the driver. In the order of stopping.
MONITORS = (
    "dcgm-exporter.service",
    "nvidia-dcgm-exporter.service",
    "nvsm.service",
    "nvsm-core.service",
    "nvidia-dcgm.service",
    "dcgm.service",
)
