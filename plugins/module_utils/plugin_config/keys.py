"""The keys of the v1 file, and what to tell someone who wrote another."""

from __future__ import annotations

from .document import FileError, YamlNode, repeated_key
from .options import OPTIONS
from .values import shown

_LEAVES = (
    "version",
    *(option.key for option in OPTIONS if option.key),
    *(f"resources.{kind}[].{key}" for kind in ("gpus", "mig") for key in ("pattern", "name")),
    *(f"sharing.timeSlicing.{key}" for key in ("renameByDefault", "failRequestsGreaterThanOne")),
    *(f"sharing.timeSlicing.resources[].{key}" for key in ("name", "replicas", "rename", "devices")),
    "sharing.mps",
)
# Top-level keys of the values of NVIDIA's Helm charts. The v1 file has none of them at any level.
_HELM_KEYS = {
    "config", "image", "runtimeClassName", "nodeSelector", "tolerations", "affinity", "nfd", "devicePlugin",
    "compatWithCPUManager", "priorityClassName", "nameOverride", "fullnameOverride", "operator", "toolkit",
}  # fmt: skip


def _sections() -> dict[str, list[str]]:
    """The keys of each section. The top level is "", and the entries of a list are "name[]"."""
    sections: dict[str, list[str]] = {}
    for leaf in _LEAVES:
        parts = leaf.split(".")
        for depth, part in enumerate(parts):
            keys = sections.setdefault(".".join(parts[:depth]), [])
            if part.removesuffix("[]") not in keys:
                keys.append(part.removesuffix("[]"))
    return sections


_SECTIONS = _sections()


def section(node: YamlNode, path: str) -> dict[str, YamlNode]:
    """A section's entries under their proper spelling, without those that are null."""
    if node.value is None:
        return {}
    if not isinstance(node.value, dict):
        found = f"the text {shown(node.value)}" if isinstance(node.value, str) else "a list"
        raise FileError(
            node.line,
            f"{_name(path)} must hold keys ({', '.join(_SECTIONS[path])}), but is {found}. "
            "Write each as `key: value`, with a space after the colon.",
        )
    # Go matches JSON keys whatever their case, so files in use have deviceIdStrategy and the like.
    proper = {key.lower(): key for key in _SECTIONS[path]}
    entries: dict[str, YamlNode] = {}
    for written, child in node.value.items():
        key = proper.get(written.lower())
        if key is None:
            raise FileError(child.line, _unknown(written, path))
        if key in entries:
            raise repeated_key(key, entries[key].line, child.line)
        entries[key] = child
    # A list whose entries are all commented out must not come to mean every device.
    return {key: child for key, child in entries.items() if child.value is not None or key == "devices"}


def refuse_wrappers(root: YamlNode) -> None:
    """Recognise the files in which a config is usually found, and say which part to take."""
    top = root.value if isinstance(root.value, dict) else {}
    if "kind" in top and top["kind"].value == "ConfigMap":
        raise FileError(
            top["kind"].line,
            "this is a Kubernetes ConfigMap, not the plugin's config. "
            f"Use the text of one of the entries under data{_entries(top.get('data'))}.",
        )
    if helm := [key for key in top if key in _HELM_KEYS]:
        config = top["config"].value if "config" in top else None
        configs = config.get("map") if isinstance(config, dict) else None
        raise FileError(
            top[helm[0]].line,
            f"{shown(helm[0])} is a key of Helm values, not of the plugin's config. "
            f"Use the text of one of the entries under config.map{_entries(configs)}.",
        )


def _entries(node: YamlNode | None) -> str:
    if node is None or not isinstance(node.value, dict):
        return ""
    return f" ({', '.join(shown(name) for name in list(node.value)[:10])})"


def _unknown(written: str, path: str) -> str:
    if homes := _homes(written):
        return f"the key {shown(written)} is misplaced {_place(path)}. It belongs {homes}."
    start = f"the key {shown(written)} {_place(path)} is unknown."
    if nearest := _nearest(written, _SECTIONS[path]):
        return f"{start} Did you mean {nearest}?"
    if nearest := _nearest(written, [key for keys in _SECTIONS.values() for key in keys]):
        return f"{start} Did you mean {nearest}, {_homes(nearest)}?"
    return f"{start} The keys there are: {', '.join(_SECTIONS[path])}."


def _homes(written: str) -> str:
    paths = [path for path, keys in _SECTIONS.items() if written.lower() in map(str.lower, keys)]
    return " or ".join(map(_place, paths))


def _nearest(written: str, keys: list[str]) -> str | None:
    import difflib  # Only a mistake needs it.

    proper = {key.lower(): key for key in keys}
    close = difflib.get_close_matches(written[:80].lower(), proper, n=1, cutoff=0.65)
    return proper[close[0]] if close else None


def _name(path: str) -> str:
    return f"an entry of {path[:-2]}" if path.endswith("[]") else path or "the file"


def _place(path: str) -> str:
    if not path:
        return "at the top level"
    return f"in {_name(path)}" if path.endswith("[]") else f"under {path}"
