"""Moves a node's plugin into a pod or out of it. The one always ends before the other starts."""

from __future__ import annotations

from contextlib import nullcontext
from pathlib import Path
from typing import Any, ClassVar

from ..module_utils.base.entry import Result
from ..module_utils.base.errors import GpunodeError
from ..plugin_utils.framework.action import ControllerAction
from ..plugin_utils.kube import lookup, rounds
from ..plugin_utils.kube.daemonset import files, placement
from ..plugin_utils.kube.daemonset.host import Member
from ..plugin_utils.kube.daemonset.objects import MAIN
from ..plugin_utils.kube.daemonset.variant import Variant
from ..plugin_utils.lifecycle import mig_change

_WISH = "__device_plugin_variant"
_RETRY_SECONDS = 30


class ActionModule(ControllerAction):
    argument_spec: ClassVar[dict[str, Any]] = {
        "state": {"type": "str", "required": True, "choices": ["present", "absent", "paused", "resumed"]},
        "manifest_dir": {"type": "path"},
        "config_replaced": {"type": "bool", "default": False},
        "after_mig": {"type": "bool", "default": False},
        "timeout": {"type": "int", "default": 180},
    }

    def work(self, params: dict[str, Any]) -> Result:
        self._member = member = Member(self)
        self._seconds, self._warnings = params["timeout"], list[str]()
        self._folder = Path(params["manifest_dir"]) if params["manifest_dir"] else None
        if params["state"] == "present":
            wish = self.task_vars[_WISH]
            replaced = wish["before"] not in (None, wish["wanted"]) and not (self._folder or self.check_mode)
            with (
                mig_change.cordon(self, self._warnings) if params["after_mig"] and replaced else nullcontext()
            ):
                self._present(params["config_replaced"])
        elif params["state"] == "absent":
            self._leave()
            self._host("left")
        elif params["state"] == "paused":
            member.pause()
        else:
            member.relabel(member.key)
        return {"changed": bool(member.fleet.diff), "diff": member.fleet.diff, "warnings": self._warnings}

    def _present(self, config_replaced: bool) -> None:
        wish = self.task_vars[_WISH]
        wanted, wishes = Variant(**wish["wanted"]), self._wishes()
        if self._folder and not self._render(self._folder, wanted, wishes):
            return
        # A dry run has not given the node its driver or its MIG layout.
        if wish["before"] != wish["wanted"] and not self._task.check_mode:
            self._require_fit(config_replaced)
        had_unit = self._host("entering")["had_unit"]
        try:
            self._join(wanted, wishes)
        except GpunodeError as error:
            before = Variant(**wish["before"]) if wish["before"] else None
            raise GpunodeError(f"{error}\n{self._go_back(before, had_unit, config_replaced)}") from error
        self._sweep()

    def _require_fit(self, config_replaced: bool) -> None:
        try:
            self._host("fit")
        except GpunodeError:
            if config_replaced:
                self._host("previous_config")
            raise

    def _wishes(self) -> dict[str, str]:
        """Of the play's hosts in this cluster, which have all passed their checks by now."""
        batch, server = self.task_vars["ansible_play_batch"], self._member.fleet.cluster.server
        # Ansible takes long to gather another host's variables, so one host does it for the round.
        with rounds.entry(rounds.join(self), "wishes") as known:
            for name in set(batch).difference(known):
                wish = self.task_vars["hostvars"][name].get(_WISH) or {}
                known[name] = [wish.get(key) for key in ("server", "node", "digest")]
        return {node: digest for where, node, digest in map(known.__getitem__, batch) if where == server}

    def _key(self, wishes: dict[str, str]) -> tuple[str, dict[str, str]]:
        """With the digest of each set that exists."""
        fleet = self._member.fleet
        sets = {key: variant.digest for key, variant in fleet.variants().items()}
        return placement.key_for(self._member.name, wishes, sets, fleet.members(MAIN)), sets

    def _render(self, folder: Path, wanted: Variant, wishes: dict[str, str]) -> bool:
        """Returns whether the cluster has what the files say."""
        member = self._member
        with member.turn():
            key, sets = self._key(wishes)
            differs = key == MAIN and self._is_partial() and files.differs(folder, key, wanted)
            if differs and not any(member.fleet.members(MAIN)):
                # Hosts outside this batch may be waiting for that file.
                key = wanted.digest
            unused = {it for it in set(sets) - {MAIN, *wishes.values()} if not any(member.fleet.members(it))}
            member.fleet.diff += files.render(folder, key, wanted, unused, self._task.check_mode)
        if sets.get(key) != wanted.digest:
            self._warnings.append(
                f"The cluster does not have this node's DaemonSet as rendered. Apply the files in {folder}, "
                "and play again."
            )
        return sets.get(key) == wanted.digest

    def _is_partial(self) -> bool:
        batch, everyone = (self.task_vars[f"ansible_play_{name}"] for name in ("batch", "hosts_all"))
        return bool(self.task_vars.get("ansible_limit")) or set(batch) != set(everyone)

    def _join(self, wanted: Variant, wishes: dict[str, str]) -> None:
        member = self._member

        def place() -> bool:
            """False while the node has to leave another set first."""
            with member.turn():
                key, _ = self._key(wishes)
                if member.key not in (None, key):
                    return False
                if not self._folder:
                    member.fleet.put(key, wanted)
                member.relabel(key)
                return True

        earlier = {pod["metadata"]["uid"] for pod in member.fleet.pods(member.name)}
        if not lookup.patiently(place, _RETRY_SECONDS):
            member.withdraw()
            lookup.patiently(place, _RETRY_SECONDS)
        if member.deployed and not self._task.check_mode:
            try:
                self._await(wanted)
            except GpunodeError:
                # One from before the play may lack only what the play has brought since.
                if not member.fleet.replace_pods(member.name, earlier):
                    raise
                self._await(wanted)

    def _await(self, wanted: Variant) -> None:
        self._member.fleet.await_pod(self._member.name, wanted, self._seconds)
        self._host("serving", config=None if wanted.nvidias else wanted.config)

    def _go_back(self, before: Variant | None, had_unit: bool, config_replaced: bool) -> str:
        if self._task.check_mode:
            return ""
        try:
            if config_replaced:
                self._host("previous_config")
            if before and not self._folder:
                self._join(before, {self._member.name: before.digest})
                self._sweep()
                return "The node has its earlier pod again."
            if before:
                return "Go back to the earlier manifests."
            self._leave()
            self._host("left", start_unit=had_unit)
        except GpunodeError as error:
            return f"Going back failed too, so the node may advertise no GPUs. {error}"
        return "The plugin runs under systemd again." if had_unit else "The node has no plugin, as before."

    def _leave(self) -> None:
        self._member.withdraw()
        self._sweep()

    def _sweep(self) -> None:
        """A set gets its first node in the turn that makes it. A GitOps tool prunes by itself."""
        member = self._member

        def sweep() -> None:
            with member.turn():
                member.fleet.sweep(member.name, member.key)

        if not self._folder:
            lookup.patiently(sweep, _RETRY_SECONDS)

    def _host(self, step: str, **arguments: Any) -> Result:
        given = {name: value for name, value in arguments.items() if value is not None}
        done = self.on_node("node_plugin_host", step=step, **given)
        self._member.fleet.diff += done["changes"]
        return done
