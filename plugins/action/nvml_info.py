"""Reports a node's NVIDIA driver and GPUs. The query is applied here, so that nodes need no jmespath."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any, ClassVar

from ..module_utils.gpu.inventory import Device, Gpu, MigDevice
from ..module_utils.gpu.nvml import read_inventory
from ..plugin_utils.framework.action import Action
from ..plugin_utils.framework.runner import Result
from ..plugin_utils.framework.task import Task
from ..plugin_utils.settings.query import compile_query


class ActionModule(Action):
    argument_spec: ClassVar[dict[str, Any]] = {"query": {"type": "str"}}

    def work(self, task: Task, params: dict[str, Any]) -> Result:
        query = None if params["query"] is None else compile_query(params["query"])
        inventory = task.node.read(read_inventory)
        task.warn(*map(str, inventory.unreadable))
        found = {
            "driver_version": inventory.driver_version,
            "cuda_version": inventory.cuda_version,
            "gpus": [_facts(gpu) for gpu in inventory.gpus],
            "unreadable": [{"index": gpu.index, "reason": gpu.reason} for gpu in inventory.unreadable],
        }
        return {**found, "result": query(found)} if query else found


def _facts(gpu: Gpu) -> Result:
    capability = gpu.compute_capability
    return {
        **asdict(gpu),
        "mig_devices": [_mig_facts(gpu, mig) for mig in gpu.mig_devices],
        "memory_mib": None if gpu.memory is None else gpu.memory // 2**20,
        "compute_capability": None if capability is None else "{}.{}".format(*capability),
    }


def _mig_facts(gpu: Gpu, mig: MigDevice) -> Result:
    fields = ("uuid", "profile", "gpu_instance", "compute_instance", "memory_mib", "multiprocessors")
    return {"index": Device(gpu, mig).index, **{field: getattr(mig, field) for field in fields}}
