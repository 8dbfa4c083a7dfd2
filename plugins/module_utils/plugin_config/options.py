"""Every setting that has a flag, under the names of NVIDIA's device plugin and GPU feature discovery."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import Any, NamedTuple

from . import values
from .model import Config

_PLUGIN, _LABELS, _BOTH = ("plugin",), ("labels",), ("plugin", "labels")


class Option(NamedTuple):
    flags: str  # The name, then its aliases.
    variables: str  # The first that exists counts.
    key: str  # In the config file.
    field: str  # Of Config, which has the default. Any other name is a setting that changes nothing here.
    convert: Callable[[Any], Any]  # Takes a list of texts if the metavar is LIST or FOLDERS, else one text.
    metavar: str
    help: str
    programs: tuple[str, ...] = _PLUGIN

    @property
    def flag(self) -> str:
        return self.flags.split()[0]

    @property
    def dest(self) -> str:
        return self.flag.lstrip("-").replace("-", "_")

    @property
    def is_list(self) -> bool:
        return self.metavar in ("LIST", "FOLDERS")

    def variables_for(self, program: str) -> list[str]:
        return [name for name in self.variables.split() if program == "labels" or not name.startswith("GFD_")]


class Setting(NamedTuple):
    value: Any
    source: str  # The flag, variable or key that gave it.


_UNUSED = "accepted, and has no effect"
# fmt: off
OPTIONS = (
    Option("--config-file", "GFD_CONFIG_FILE CONFIG_FILE", "",
           "file", values.optional_path, "FILE", "the v1 config file, in YAML or JSON", _BOTH),
    Option("--mig-strategy", "GFD_MIG_STRATEGY MIG_STRATEGY", "flags.migStrategy",
           "mig_strategy", values.choice("none", "single", "mixed"), "NAME", "none, single or mixed", _BOTH),
    Option("--exclude-gpus", "EXCLUDE_GPUS", "flags.excludeGPUs",
           "excluded", values.gpus, "LIST", "GPUs to leave out, by index, UUID or PCI address", _BOTH),
    Option("--fail-on-init-error", "GFD_FAIL_ON_INIT_ERROR FAIL_ON_INIT_ERROR", "flags.failOnInitError",
           "fail_on_init_error", values.boolean, "", "exit if NVML does not start", _BOTH),
    Option("--driver-root --nvidia-driver-root", "NVIDIA_DRIVER_ROOT", "flags.nvidiaDriverRoot",
           "driver_root", values.root, "FOLDER", "the driver's root on the host", _BOTH),
    Option("--dev-root --nvidia-dev-root", "NVIDIA_DEV_ROOT", "flags.nvidiaDevRoot",
           "dev_root", values.optional_root, "FOLDER", "the root of the device nodes, if not the driver's"),
    Option("--driver-root-ctr-path --container-driver-root", "DRIVER_ROOT_CTR_PATH CONTAINER_DRIVER_ROOT",
           "flags.plugin.containerDriverRoot",
           "container_driver_root", values.root, "FOLDER", "where a pod has the driver's root", _BOTH),
    Option("--device-discovery-strategy", "DEVICE_DISCOVERY_STRATEGY", "flags.deviceDiscoveryStrategy",
           "discovery", values.discovery, "NAME", "auto or nvml, which are the same", _BOTH),

    Option("--device-list-strategy", "DEVICE_LIST_STRATEGY", "flags.plugin.deviceListStrategy",
           "list_strategies", values.list_strategies, "LIST",
           "how the runtime learns a container's GPUs: envvar, volume-mounts, cdi-annotations, cdi-cri"),
    Option("--device-id-strategy", "DEVICE_ID_STRATEGY", "flags.plugin.deviceIDStrategy",
           "id_strategy", values.choice("uuid", "index"), "NAME", "accepted; the runtime always gets UUIDs"),
    Option("--pass-device-specs", "PASS_DEVICE_SPECS", "flags.plugin.passDeviceSpecs",
           "pass_device_specs", values.boolean, "", "give the kubelet the device nodes too"),
    Option("--cdi-annotation-prefix", "CDI_ANNOTATION_PREFIX", "flags.plugin.cdiAnnotationPrefix",
           "cdi_annotation_prefix", values.word, "TEXT", "the start of the key under cdi-annotations"),
    Option("--shared-devices-allocation-policy", "SHARED_DEVICES_ALLOCATION_POLICY",
           "flags.plugin.sharedDevicesAllocationPolicy",
           "allocation_policy", values.choice("distributed", "packed"), "NAME",
           "replicas come from the least used GPU (distributed) or the most used (packed)"),
    Option("--gdrcopy-enabled", "GDRCOPY_ENABLED", "flags.gdrcopyEnabled",
           "gdrcopy", values.boolean, "", "give containers GDRCopy"),
    Option("--gds-enabled", "GDS_ENABLED", "flags.gdsEnabled",
           "gds", values.boolean, "", "give containers GPUDirect Storage"),
    Option("--mofed-enabled", "MOFED_ENABLED", "flags.mofedEnabled",
           "mofed", values.boolean, "", "give containers the InfiniBand devices"),
    Option("--imex-channel-ids", "IMEX_CHANNEL_IDS", "imex.channelIDs",
           "imex_channels", values.imex_channels, "LIST", "0 gives containers that IMEX channel"),
    Option("--imex-required", "IMEX_REQUIRED", "imex.required",
           "imex_required", values.boolean, "", "fail if that channel is missing"),

    Option("--kubelet-socket", "KUBELET_SOCKET", "",
           "kubelet_socket", values.optional_path, "PATH",
           "where to register; the plugin's sockets go beside it"),
    Option("--pod-resources-socket", "POD_RESOURCES_SOCKET", "",
           "pod_resources_socket", values.path, "PATH", "where the kubelet says which pods hold devices"),
    Option("--state-dir", "GPUNODE_STATE_DIR", "",
           "state_dir", values.path, "FOLDER", "where health, quarantine and status are kept"),
    Option("--metrics-address", "METRICS_ADDRESS", "",
           "metrics_address", values.address, "HOST:PORT", "serve Prometheus metrics there"),
    Option("--cdi-spec-dir", "", "",
           "cdi_spec_dirs", values.directories, "FOLDERS",
           "a folder in which the runtime looks for CDI specs; repeat it for each, in the runtime's order"),

    Option("--oneshot", "GFD_ONESHOT", "flags.gfd.oneshot",
           "oneshot", values.boolean, "", "give the labels once and exit", _LABELS),
    Option("--no-timestamp", "GFD_NO_TIMESTAMP", "flags.gfd.noTimestamp",
           "no_timestamp", values.boolean, "", "leave out nvidia.com/gfd.timestamp", _LABELS),
    Option("--sleep-interval", "GFD_SLEEP_INTERVAL", "flags.gfd.sleepInterval",
           "sleep_seconds", values.duration, "DURATION", "the time between readings, or infinite", _LABELS),
    Option("--output-file --output -o", "GFD_OUTPUT_FILE", "flags.gfd.outputFile",
           "output_file", values.optional_path, "FILE", "write there, and not to standard output", _LABELS),
    Option("--machine-type-file", "GFD_MACHINE_TYPE_FILE", "flags.gfd.machineTypeFile",
           "machine_type_file", values.machine_type_file, "FILE", "the source of gpu.machine", _LABELS),

    Option("--mps-root", "MPS_ROOT", "flags.mpsRoot", "mps_root", str, "FOLDER", _UNUSED),
    Option("--nvidia-cdi-hook-path --nvidia-ctk-path", "NVIDIA_CDI_HOOK_PATH NVIDIA_CTK_PATH",
           "flags.plugin.nvidiaCTKPath", "cdi_hook_path", str, "PATH", _UNUSED),
    Option("--cdi-feature-flags", "CDI_FEATURE_FLAGS", "", "cdi_features", values.split, "LIST", _UNUSED),
    Option("--cdi-disable-hooks", "CDI_DISABLE_HOOKS", "", "cdi_hooks_off", values.split, "LIST", _UNUSED),
    Option("--use-node-feature-api", "GFD_USE_NODE_FEATURE_API USE_NODE_FEATURE_API",
           "flags.useNodeFeatureAPI", "node_feature_api", values.boolean, "", _UNUSED, _LABELS),
    Option("--node-name", "NODE_NAME", "", "api_node", str, "NAME", _UNUSED, _LABELS),
    Option("--namespace", "NAMESPACE", "", "api_namespace", str, "NAME", _UNUSED, _LABELS),
    Option("--pod-name", "POD_NAME", "", "api_pod", str, "NAME", _UNUSED, _LABELS),
    Option("--kubeconfig", "KUBECONFIG", "", "api_kubeconfig", str, "FILE", _UNUSED, _LABELS),
    Option("--kube-api-qps", "KUBE_API_QPS", "", "api_qps", str, "NUMBER", _UNUSED, _LABELS),
    Option("--kube-api-burst", "KUBE_API_BURST", "", "api_burst", str, "NUMBER", _UNUSED, _LABELS),
)
# fmt: on
BY_FLAG = {option.flag: option for option in OPTIONS}


class _Switch(argparse.Action):
    """A boolean as Go has it: bare or with `=VALUE`, and never taking the next word."""

    def __call__(self, parser: Any, namespace: Any, _: Any, option_string: str | None = None) -> None:
        setattr(namespace, self.dest, [(option_string or "").partition("=")[2] or "true"])


def add_flags(parser: argparse.ArgumentParser, program: str = "plugin") -> None:
    parser.epilog = (
        "A flag comes before its variable, that before the config file, and that before the default. "
        "A switch is turned off with =false. A LIST is comma-separated or repeated."
    )
    for option in OPTIONS:
        if program in option.programs:
            add_flag(parser, option.flag, program)


def add_flag(parser: argparse.ArgumentParser, flag: str, program: str = "plugin") -> None:
    add_option(parser, BY_FLAG[flag], program)


def add_option(parser: argparse.ArgumentParser, option: Option, program: str) -> None:
    """The flag's texts are stored as a list, or None. `load` converts them."""
    names = option.flags.split()
    hidden = [name[1:] for name in names if name.startswith("--")]  # Go takes one dash as well as two.
    how: dict[str, Any] = {"action": "append", "metavar": option.metavar}
    if option.convert is values.boolean:
        how = {"action": _Switch, "nargs": 0}
        hidden += [f"{name}={word}" for name in (*names, *hidden) for word in (*values.TRUE, *values.FALSE)]
    parser.add_argument(*names, dest=option.dest, help=_help(option, program), **how)
    parser.add_argument(*hidden, dest=option.dest, help=argparse.SUPPRESS, **how)


def _help(option: Option, program: str) -> str:
    notes = [f"${name}" for name in option.variables_for(program)]
    default = getattr(Config, option.field, None)
    if default and option.field != "dev_root":
        text = ", ".join(map(str, default)) if isinstance(default, tuple) else str(default)
        notes.append(f"default: {'true' if default is True else text}")
    return f"{option.help} ({'; '.join(notes)})"
