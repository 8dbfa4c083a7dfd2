"""What verification found, as a row for each host and a table for all."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ....module_utils.device_plugin import delivery
from ....module_utils.lifecycle import chain
from ....module_utils.sharing.devices import GPU_RESOURCE
from ...kube.access import has_joined
from . import maintenance

_COLUMNS = ("node", "gpus", "driver", "runtime", "advertised", "verdict")
NOT_CHECKED = "not checked"
_ABSENT = "-"
_MOST_NAMED = 2
_TITLES = {"crio": "CRI-O", "rke2": "RKE2", "microk8s": "MicroK8s"}

Values = Mapping[str, Any]


def row(
    host: str,
    facts: Values,
    node: Values,
    label: Values,
    runtime: Values,
    cluster: Values,
    dry_run: bool,
    guards_toolkit: bool = False,
    further: Values | None = None,
    play: str = "verify",
) -> dict[str, Any]:
    """Join the results of node_check, node_plugin_label, node_runtime, gpu_capacity and node_verify.

    `guards_toolkit` says that the variables have the toolkit ignore NVIDIA_VISIBLE_DEVICES.
    """
    if not facts["gpu_node"]:
        return {"node": host, "verdict": f"skipped: {facts['skip_reason']}", "problems": [], "failed": False}
    found = {it: node["links"][it] for it in node["problems"]}
    found.update(
        {**chain.at("runtime", _runtime_problems(facts, node, runtime)), **(further or {}).get("links", {})}
    )
    checked = [*node["checked"], *["runtime"] * ("cdi" in runtime), *(further or {}).get("checked", ())]
    runs_toolkit = facts.get("toolkit_runtime") and "nvidia" in runtime.get("runtimes", ())
    way = _open_way(facts, node) if runs_toolkit else None
    if way and guards_toolkit and not node.get("toolkit_closes"):
        problem = (
            f"The toolkit gives every GPU to any pod of the nvidia handler that {way}. "
            "Run site.yml, or allow it with container_toolkit_accept_visible_devices: true."
        )
        found[problem] = "runtime"
    cautions = ["the node is NotReady"] if cluster.get("ready") is False else []
    cautions += _open_toolkit(node) if way else []
    cautions += _operators_toolkit(runtime)
    if label.get("deploy") is False:
        cautions.append(f"its label turns our plugin off{', which still runs' * node['plugin_running']}")
    if label.get("deploy") is not False or node["plugin_running"]:
        found.update({it: node["links"][it] for it in node["plugin_problems"]})
        found.update(chain.at("runtime", _delivery_problems(facts, node, runtime)))
        checked += ["capacity"] * bool(cluster.get("matches"))
        if not (cluster.get("skipped") or cluster.get("matches")):
            found[cluster["msg"]] = "capacity"
        cautions += [f"GPU {','.join(node[key])} {key}" for key in ("quarantined", "waiting") if node[key]]
        held = {"annotated": "held by annotation", "shared": "shared by two pods (see `gpunode status`)"}
        cautions += [f"GPU {','.join(node[key])} {text}" for key, text in held.items() if node.get(key)]
    else:
        checked = [link for link in checked if link not in ("cdi", "plugin")]
    cautions += (further or {}).get("cautions", ())
    if runtime.get("default_runtime", "").startswith("nvidia"):
        # Without CDI that default is how pods get their GPUs, and a hardened toolkit gives no others.
        if node["toolkit_takes_variable"] or not node["strategies"] or delivery.uses_cdi(node["strategies"]):
            cautions.append("its default runtime may give GPUs to any pod")
    elif (
        node["strategies"]
        and not delivery.uses_cdi(node["strategies"])
        and label.get("runtime_class") is False
    ):
        cautions.append("the RuntimeClass nvidia, which its GPU pods need, is missing")
    if not has_joined(facts):
        cautions.append("the cluster was not checked, as the node has not joined")
    pending = maintenance.judge(node, label, play, passes=not found)
    found.update(pending.found)
    cautions += pending.cautions
    checked += pending.checked
    name = cluster.get("node") or label.get("node") or host
    models: Counter[str] = Counter(node["gpus"])
    ready = f"ok, but {' and '.join(cautions)}" if cautions else "ok"
    problems = chain.in_order(found)
    unready = "not ready (dry run)" if dry_run else "FAILED"
    return {
        "node": host if name == host else f"{host} ({name})",
        "gpus": ", ".join(f"{count} x {model}" for model, count in models.items()),
        "driver": node["driver"],
        "runtime": facts["runtime"] and _runtime_cell(facts["runtime"]),
        "advertised": "node" in cluster and _advertised(cluster),
        "verdict": unready if problems else ready,
        "problems": problems,
        "failed": bool(problems) and not dry_run,
        "first_broken": found[problems[0]] if problems else None,
        "chain": [
            {"link": link, "state": state, "problems": [it for it in problems if found[it] == link]}
            for link, state in chain.states(found, checked).items()
        ],
        "devices": node["devices"],
        "audit": node["audit"],
    }


def _title(name: str) -> str:
    return _TITLES.get(name, name)


def _runtime_cell(runtime: Values) -> str:
    distribution = runtime.get("distribution") and f"({_title(runtime['distribution'])})"
    return " ".join(filter(None, [_title(runtime["name"]), runtime["version"], distribution]))


def _runtime_name(facts: Values) -> str:
    name, distribution = _title(facts["runtime"]["name"]), facts["runtime"].get("distribution")
    return f"the {name} of {_title(distribution)}" if distribution else name


def _open_way(facts: Values, node: Values) -> str | None:
    if node["toolkit_takes_variable"]:
        return "sets NVIDIA_VISIBLE_DEVICES"
    # containerd keeps a pod's own annotations from the toolkit.
    if facts["runtime"]["name"] == "crio" and node["toolkit_takes_annotations"]:
        return "asks in an annotation"
    return None


def _open_toolkit(node: Values) -> list[str]:
    until = node.get("toolkit_closes") or "container_toolkit_accept_visible_devices is removed"
    return [f"any pod of the nvidia class can take every GPU until {until}"]


def _operators_toolkit(runtime: Values) -> Iterator[str]:
    if handlers := ", ".join(runtime.get("operator_handlers", ())):
        yield f"the GPU Operator's toolkit may give every GPU to any pod of the handler {handlers}"


def _runtime_problems(facts: Values, node: Values, runtime: Values) -> Iterator[str]:
    """Those that count with or without the device plugin."""
    if runtime.get("skipped"):
        return
    yield from runtime.get("problems", ())
    if "cdi" not in runtime:
        yield runtime["msg"]
    elif node["nri"] and not runtime["nri"]:
        yield (
            f"NRI is off in {_runtime_name(facts)} or in its config, so pods that ask for GPUs by "
            "annotation would start without them. Run site.yml."
        )


def _delivery_problems(facts: Values, node: Values, runtime: Values) -> Iterator[str]:
    if "cdi" not in runtime or not (strategies := node["strategies"]):
        return
    if delivery.uses_cdi(strategies) and not runtime["cdi"]:
        yield (
            f"CDI is off in {_runtime_name(facts)} or in its config, so pods would start without their "
            "GPUs. Run site.yml."
        )
    elif obstacle := delivery.obstacle(
        strategies,
        facts["passes_cdi_devices"],
        runtime["runtimes"],
        node["toolkit_takes_mounts"],
        node["toolkit_takes_variable"],
    ):
        yield obstacle


def _advertised(cluster: Values) -> str:
    def ratio(counts: Values) -> str:
        return f"{counts['allocatable'] or 0}/{counts['capacity'] or 0}"

    resources = cluster["resources"]
    if set(resources) <= {GPU_RESOURCE}:
        return ratio(cluster)
    if len(resources) > _MOST_NAMED:
        return f"{ratio(cluster)} in {len(resources)} resources"
    return ", ".join(f"{ratio(counts)} {name.partition('/')[2]}" for name, counts in resources.items())


def completed(hosts: Sequence[str], rows: Sequence[Values | None]) -> list[Values]:
    """A host without a row failed or was unreachable earlier in the play."""
    empty: Values = {"verdict": NOT_CHECKED, "problems": [], "failed": False, "first_broken": None}
    lists: Values = {"chain": [], "devices": [], "audit": []}
    return [
        {"host": host, "node": host, **empty, **lists, **(found or {})} for host, found in zip(hosts, rows)
    ]


def table(hosts: Sequence[str], rows: Sequence[Values | None]) -> list[str]:
    """The lines of the table, and below it each node's first broken link and audit."""
    filled = completed(hosts, rows)
    cells = [[column.upper() for column in _COLUMNS]]
    cells += [[str(found.get(column) or _ABSENT) for column in _COLUMNS] for found in filled]
    widths = [max(map(len, column)) for column in zip(*cells)]
    lines = ["  ".join(cell.ljust(width) for cell, width in zip(line, widths)).rstrip() for line in cells]
    notes = [
        f"{it['host']}: the first broken link is: {chain.LINKS[it['first_broken']]}"
        for it in filled
        if it["first_broken"]
    ]
    notes += [f"{it['host']}: audit: {finding}" for it in filled for finding in it["audit"]]
    return [*lines, *[""] * bool(notes), *notes]
