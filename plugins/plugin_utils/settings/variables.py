"""Checking every role's variables at once, before the first role changes anything."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from ansible.module_utils.common.arg_spec import ArgumentSpecValidator
from ansible.module_utils.common.yaml import yaml_load

from ...module_utils.base.errors import GpunodeError
from ...module_utils.cdi import settings as cdi_settings
from ...module_utils.driver import request
from ...module_utils.images import request as images
from ...module_utils.nri.install import namespace_flags
from ...module_utils.packages.repository import Mirror
from ...module_utils.toolkit.settings import OPT_OUT
from ...module_utils.toolkit.version import wanted_version
from ..framework.node_code import COLLECTION
from ..framework.task import Task
from ..kube import access
from ..kube.taint import Taint
from . import batch_limits, driver_aliases, mig_layout, plugin_config, query

_SHARED_PREFIX = "gpunode_"
# Other roles' variables may well start with `cdi_` or `verify_`, but hardly with these.
_TELLING_PREFIXES = (
    "nvidia_driver_",
    "container_toolkit_",
    "mig_parted_",
    "nri_plugin_",
    "image_import_",
    "device_plugin_",
    "node_tools_",
    "node_labels_",
)


@cache
def declared() -> dict[str, Any]:
    """The options of all the roles' argument specs."""
    options: dict[str, Any] = {}
    for path in sorted(COLLECTION.glob("roles/*/meta/argument_specs.yml")):
        for entry_point in yaml_load(path.read_text())["argument_specs"].values():
            options.update(entry_point.get("options", {}))
    return options


# Read at import, and so once in a run: see run_memory.
declared()


def given(task: Task) -> dict[str, Any]:
    """The host's values of all the roles' variables, and of those that stand in for them."""
    return task.values_of([*declared(), *driver_aliases.NAMES])


def of(task: Task) -> dict[str, Any]:
    """All the roles' variables for the task's host, checked, with their types and defaults applied."""
    values = task.values_of(declared())
    if not (task.state.checked_variables and task.state.checked_variables[0] == values):
        task.state.checked_variables = values, check_values(values, declared())
    return dict(task.state.checked_variables[1])


def check_names(names: Iterable[str], known: Iterable[str]) -> list[str]:
    """Refuse a misspelt variable. Returns warnings about those that may belong to other roles."""
    known = sorted(known)
    refusals, warnings = [], []
    for name in sorted(set(names).difference(known)):
        misspelt = difflib.get_close_matches(name, known, n=1, cutoff=0.9)
        if misspelt:
            refusals.append(f"{name} is not a variable of gpunode.k8s. Did you mean {misspelt[0]}?")
        elif name.startswith(_SHARED_PREFIX):
            shared = ", ".join(k for k in known if k.startswith(_SHARED_PREFIX))
            refusals.append(f"{name} is not a variable of gpunode.k8s. Remove it, or use one of {shared}.")
        elif name.startswith(_TELLING_PREFIXES):
            warnings.append(f"{name} is not a variable of gpunode.k8s, and has no effect on its roles.")
    if refusals:
        raise GpunodeError("\n".join(refusals))
    return warnings


def check_values(values: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """The values with their types and defaults applied."""
    result = ArgumentSpecValidator(options).validate(values)
    if result.error_messages:
        raise GpunodeError(f"A variable has a wrong value: {'; '.join(result.error_messages)}")
    checked: dict[str, Any] = result.validated_parameters
    for name, value in checked.items():
        if value is None and options[name]["type"] == "bool" and "default" in options[name]:
            raise GpunodeError(f"{name} is empty. Give true or false.")
        if options[name]["type"] == "int" and value is not None and value < 0:
            raise GpunodeError(f"{name} is {value}. Give 0 or more.")
    _check_modes(checked)
    _check_network(checked)
    plugin_config.check_strategy(checked)
    plugin_config.check_pod_variables(checked)
    mig_layout.check(checked)
    namespace_flags(checked)
    cdi_settings.chosen(checked["cdi_generator"], toolkit=checked["gpunode_toolkit_enabled"])
    request.parse(checked)
    images.parse(checked, checked["gpunode_runtime"], "image_import_")
    wanted_version(checked["container_toolkit_version"])
    Mirror.parse(checked["gpunode_mirror_url"], checked["gpunode_mirror_fingerprints"])
    Taint.parse(checked["node_labels_taint"])
    batch_limits.count(checked[batch_limits.VARIABLE], 1)
    batch_limits.check_batches(checked["upgrade_batches"])
    query.parse_assertions(checked["verify_assertions"])
    if checked["verify_cuda_image"] and not checked["verify_smoke_test"]:
        raise GpunodeError("verify_cuda_image runs only in the smoke test. Set verify_smoke_test: true.")
    return checked


def _check_network(values: Mapping[str, Any]) -> None:
    mirror = values["gpunode_mirror_url"] or values["nvidia_driver_repository_url"]
    if values["gpunode_mirror_ca_file"] and not mirror:
        raise GpunodeError("gpunode_mirror_ca_file is trusted only for a mirror. Set gpunode_mirror_url.")
    if values["gpunode_proxy"] and not re.fullmatch(r"https?://[^\s/]+/?", values["gpunode_proxy"]):
        raise GpunodeError("gpunode_proxy is no proxy's URL. Give one such as http://proxy.example.com:3128.")
    for name in ("gpunode_bundle_signers", "gpunode_bundle_sha256"):
        if values[name] and not values["gpunode_bundle"]:
            raise GpunodeError(f"{name} has no effect without a bundle. Set gpunode_bundle.")


def _check_modes(values: Mapping[str, Any]) -> None:
    if not values["gpunode_cdi_enabled"] and values["gpunode_nri_enabled"]:
        raise GpunodeError(
            "gpunode_nri_enabled needs CDI, which gpunode_cdi_enabled turns off. Remove one of the two."
        )
    if not (values["gpunode_cdi_enabled"] or values["gpunode_toolkit_enabled"]):
        raise GpunodeError(
            "With gpunode_cdi_enabled and gpunode_toolkit_enabled both false, nothing gives pods their GPUs. "
            "Turn one of them on."
        )
    if (
        values[OPT_OUT]
        and not values["gpunode_cdi_enabled"]
        and values["container_runtime_nvidia_default"] is None
    ):
        raise GpunodeError(
            f"With gpunode_cdi_enabled: false and {OPT_OUT}: true, no default handler is safe. Set "
            "container_runtime_nvidia_default: with true, any CUDA image gets every GPU; with false, a pod "
            "that names no RuntimeClass starts without its GPUs."
        )
    if values["container_runtime_nvidia_default"] and values["container_runtime_nvidia_handler"] is False:
        raise GpunodeError(
            "container_runtime_nvidia_default needs the handler that "
            "container_runtime_nvidia_handler: false takes away. Remove one of the two."
        )


def check_all(task: Task) -> None:
    """Refuse misspelt variables and wrong values."""
    task.warn(*check_names(task.variables, [*declared(), *driver_aliases.NAMES]))
    access.check_variables(of(task), task.variables["groups"]["all"])
