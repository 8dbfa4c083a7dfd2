"""Plans the toolkit's config on the controller, which has a TOML parser. The node writes it and installs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import partial
from typing import Any, ClassVar

from ..module_utils.base.entry import Result
from ..module_utils.base.errors import GpunodeError
from ..module_utils.base.packing import pack, unpack
from ..module_utils.base.words import some
from ..module_utils.cdi.ctk import OLDEST
from ..module_utils.packages.repository import MIRROR_OPTIONS
from ..module_utils.runtime.change import Change
from ..module_utils.toolkit.closing import Closing
from ..module_utils.toolkit.dependents import Dependents
from ..module_utils.toolkit.settings import CONFIG, OPT_OUT, Accepts, Record
from ..module_utils.toolkit.version import VARIABLE
from ..plugin_utils.artifacts.bundle import supply
from ..plugin_utils.framework.action import ControllerAction, require
from ..plugin_utils.kube import access, host, lookup
from ..plugin_utils.kube.migrated_nodes import LABEL as MIGRATED
from ..plugin_utils.runtime_config.toolkit import workloads
from ..plugin_utils.settings import mirror_ca, proxy, variables

_STAGE = "__migrate_toolkit"


class ActionModule(ControllerAction):
    argument_spec: ClassVar[dict[str, Any]] = {"version": {"type": "str"}, **MIRROR_OPTIONS}

    def work(self, params: dict[str, Any]) -> Result:
        facts = self.task_vars.get("ansible_facts", {}).get("gpunode") or {}
        if not facts.get("runtime"):
            raise GpunodeError("No container runtime is known for this host. Run the role preflight first.")
        values = variables.of(self)
        enabled, present = values["gpunode_toolkit_enabled"], bool(facts["toolkit_runtime"])
        install = enabled and facts["installable"]
        if enabled and not install and (facts["toolkit_unsafe"] or not present):
            self._require_dispensable(facts, params["version"])
        if not (install or present):
            return {"version": None, "managed": False, "accepts": asdict(Accepts(variable=False))}
        params["version"] = self.earlier.get("container_toolkit_version", params["version"])
        params["mirror_ca"] = params["mirror_ca"] or mirror_ca.of(self)
        given = {name: value for name, value in params.items() if value is not None}
        adds_handler = facts["runtime"].get("distribution") in ("k3s", "rke2")
        # Where we cannot upgrade an unsafe toolkit, our handler does without it.
        exposed = adds_handler or (
            facts["installable"] and values["container_runtime_nvidia_handler"] is not False
        )
        arguments = {**given, "runtime": facts["runtime"], "install": install, "exposed": exposed}
        return {**self._converge(arguments, values[OPT_OUT], present), "managed": install}

    def _require_dispensable(self, facts: Mapping[str, Any], version: str | None) -> None:
        """Refuse the variables that need a toolkit, where there is no usable one and none can be had."""
        system = facts["system"]
        lead = (
            f"gpunode.k8s cannot install the NVIDIA Container Toolkit on {system['distribution']} "
            f"{system['release']}, and the node has none of {OLDEST} or later."
        )
        if version:
            raise GpunodeError(f"{lead} Install {version} yourself, or unset {VARIABLE} for this host.")
        declared = variables.declared()
        try:
            variables.check_values({**self.values_of(declared), "gpunode_toolkit_enabled": False}, declared)
        except GpunodeError as error:
            raise GpunodeError(
                f"{lead} Until you install one, gpunode_toolkit_enabled counts as false. {error}"
            ) from error

    def _converge(self, arguments: dict[str, Any], opted_out: bool, present: bool) -> Result:
        require("tomlkit")
        from ..plugin_utils.runtime_config.containerd.remote import diffs
        from ..plugin_utils.runtime_config.toolkit.planner import is_admins, plan, same_settings

        bundled = supply.Packages(self)
        arguments = {**arguments, **bundled.arguments}
        run = partial(proxy.runner(self), "node_toolkit_files", **arguments)
        found = run(preview=True, guard=present and not opted_out)
        # A migration leaves the toolkit as it is while NVIDIA's plugin serves, and opens it again to go back.
        stage = self.values_of([_STAGE]).get(_STAGE)
        is_open = present and found["accepts_variable"]
        kept_open = opted_out or stage == "reopen" or (stage == "keep" and is_open)
        needed_by = None if kept_open else self._needed_by(arguments, found, migrating=stage == "close")
        wanted = Accepts(variable=kept_open or needed_by is not None, mounts=True)
        before, runtimes = unpack(found["text"]), found["hidden_runtimes"]
        text, record = plan(before, Record(**found["record"]), wanted, runtimes)
        edits = [Change(str(CONFIG), before, text)] if text != before else []
        if edits and found["unwritable"]:
            raise GpunodeError("\n".join(found["unwritable"]))
        changed = bool(edits or found["changed"])
        done = found
        if changed and not self._task.check_mode:
            # The config goes first: a handler may already name the program that the package brings.
            order = {"edit": pack([before, text, asdict(record)])} if edits else {}
            done = run(**order, **bundled.send(found["undelivered"]))
            # The package has written the file again, without the admin's comments.
            left = unpack(done["text"])
            if not (is_admins(before, wanted, runtimes) and left and same_settings(left, text)):
                text, record = plan(left, record, wanted, runtimes)
            if text != left:
                repair = pack([left, text, asdict(record)])
                self._without_packages(arguments, edit=repair)
        later: Result = {"changed": False, "changes": [], "reloads_systemd": False}
        warnings = [*found["notices"], *done["notices"]]
        if needed_by:
            closed, record = plan(text, record, Accepts(variable=False, mounts=True), runtimes)
            closing = Closing(arguments["runtime"]["socket"], text, closed, needed_by)
            # The earlier values are recorded now, as the node cannot do that when it closes.
            order = {} if self.check_mode else {"edit": pack([text, text, asdict(record)])}
            later = self._without_packages(arguments, closing=pack(asdict(closing)), **order)
            warnings.append(
                "Any pod of the nvidia handler can take every GPU for as long as these need "
                f"NVIDIA_VISIBLE_DEVICES: {some(needed_by.names) or needed_by.doubt}."
            )
        elif any(found["closing"].values()) and (opted_out or stage != "keep"):
            later = self._without_packages(arguments, closing="")
        if not wanted.variable and (found["dependents"] or {}).get("doubt"):
            warnings.append(found["dependents"]["doubt"])
        return {
            "changed": changed or bool(later["changes"]),
            "version": done["version"],
            "reloads_systemd": found["reloads_systemd"] or (bool(needed_by) and later["reloads_systemd"]),
            "accepts": asdict(wanted),
            "warnings": list(dict.fromkeys(warnings)),
            "diff": [*diffs(edits), *done["changes"], *later["changes"]],
        }

    def _without_packages(self, arguments: Mapping[str, Any], **more: Any) -> Result:
        return self.on_node("node_toolkit_files", **{**arguments, "install": False}, **more)

    def _needed_by(self, arguments: Mapping[str, Any], found: Result, migrating: bool) -> Dependents | None:
        """What keeps the toolkit of a migrated node open. On any other node, that is a refusal."""
        if found["dependents"] is None:
            return None
        needed_by = Dependents(**found["dependents"])
        if found["accepts_variable"] and found["handlers"] and access.joined(self):
            needed_by = replace(needed_by, workloads=self._workloads(arguments, found["handlers"]))
        if not (needed_by.names or needed_by.doubt):
            return None
        if found["accepts_variable"] and (migrating or found["closing"]["pending"] or self._is_migrated()):
            return needed_by
        if needed_by.refusal:
            raise GpunodeError(needed_by.refusal)
        return None

    def _workloads(self, arguments: Mapping[str, Any], handlers: list[str]) -> list[str]:
        def read_images(images: list[str]) -> dict[str, dict[str, str]]:
            return dict(self._without_packages(arguments, preview=True, images=images)["images"])

        try:
            cluster, node = host.locate(self)
            candidates = workloads.listed(cluster, self._task.get_play()._uuid)
        except lookup.NodeNotFoundError:
            return []
        except GpunodeError as error:
            raise GpunodeError(
                "The toolkit is not hardened, as the CronJobs and other workloads that may rely on "
                f"NVIDIA_VISIBLE_DEVICES cannot be listed. {error} To leave it open, set {OPT_OUT}: true."
            ) from error
        return workloads.relying(candidates, node, handlers, read_images)

    def _is_migrated(self) -> bool:
        try:
            return access.joined(self) and MIGRATED in host.locate(self)[1].labels
        except GpunodeError:
            return False
