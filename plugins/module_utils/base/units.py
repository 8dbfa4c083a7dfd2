"""The names of our systemd units."""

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
