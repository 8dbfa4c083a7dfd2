"""Makes the labels that describe GPUs and MIG devices, under GPU feature discovery's keys."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ..base.errors import GpunodeError
from ..gpu.inventory import Gpu, Inventory, MigDevice
from ..kubelet.device_list import advertised
from ..plugin_config.model import GPU_RESOURCE, Config
from ..sharing.resources import check_mig_layout

PREFIX = "nvidia.com/"
# The GPU Operator's, and not GPU feature discovery's. DaemonSets select on it.
PRESENT = f"{PREFIX}gpu.present"
LIMIT = 63

_DEVICE = (
    r"(product|count|replicas|sharing-strategy|memory|multiprocessors|slices\.[gc]i"
    r"|engines\.(copy|decoder|encoder|jpeg|ofa))"
)
_DISCOVERED = re.compile(
    rf"""(gpu|mig-\d[\w.-]*)\.{_DEVICE}
    | gpu\.(machine|family|mode|clique|compute\.(major|minor))
    | cuda\.(driver|runtime)(-version)?\.(major|minor)
    | cuda\.(driver\.rev|driver-version\.(revision|full)|runtime-version\.full)
    | mig\.(capable|strategy) | mps\.capable | gfd\.timestamp
    | vgpu\.(present|host-driver-(version|branch))""",
    re.VERBOSE,
)


def is_discovered(key: str) -> bool:
    """Whether GPU feature discovery writes this key on some node. Admins own many others under the prefix."""
    return key.startswith(PREFIX) and bool(_DISCOVERED.fullmatch(key.removeprefix(PREFIX)))


def fit(text: str, *kept: str, joint: str = "-") -> str:
    """A valid label value, or name of a key, of these parts. To shorten it, the first part gives way."""
    tail = joint.join(filter(None, map(_clean, kept)))[-LIMIT:]
    room = max(LIMIT - len(tail) - len(joint), 0) if tail else LIMIT
    head = _clean(_clean(text)[:room])
    return _clean(joint.join(filter(None, (head, tail))))


def as_lines(labels: Mapping[str, str]) -> str:
    """The form that Node Feature Discovery reads."""
    return "".join(f"{key}={value}\n" for key, value in sorted(labels.items()))


def _clean(text: str) -> str:
    return "-".join(re.sub(r"[^A-Za-z0-9_. -]", "", text).split()).strip("-_.")


_FAMILIES = {
    1: "tesla",
    2: "fermi",
    3: "kepler",
    5: "maxwell",
    6: "pascal",
    7: "volta",
    8: "ampere",
    9: "hopper",
    10: "blackwell",
    12: "blackwell",
    13: "rubin",
}
# The families that share a major version with an older one, and the minor version at which they begin.
_LATE_FAMILIES = {7: (5, "turing"), 8: (9, "ada-lovelace")}


@dataclass(frozen=True)
class _Offer:
    """How the plugin offers one GPU or MIG device."""

    gpu: Gpu
    mig: MigDevice | None
    resource: str  # Its name before any slicing.
    replicas: int
    renamed: bool


def layout_problem(gpus: Sequence[Gpu], config: Config) -> str | None:
    """Why the MIG strategy `single` cannot serve this node. That is a label's value, and no error."""
    if config.mig_strategy == "single":
        try:
            check_mig_layout(gpus, config)
        except GpunodeError as error:
            return str(error)
    return None


def describe(inventory: Inventory, config: Config, gpus: Sequence[Gpu]) -> dict[str, object]:
    """`gpu.*` and `mig-PROFILE.*` for the usable GPUs."""
    in_mig_mode = [gpu for gpu in gpus if gpu.mig_mode == "enabled"]
    if in_mig_mode and layout_problem(gpus, config):
        invalid = {"product": fit(in_mig_mode[0].name, "MIG-INVALID"), "sharing-strategy": ""}
        return _under("gpu", {**_whole(gpus, []), **invalid, "count": 0, "replicas": 0, "memory": 0})
    offers = _offers(inventory, config)
    labels = _under("gpu", _whole(gpus, [offer for offer in offers if offer.gpu.mig_mode != "enabled"]))
    profiles: dict[str, list[_Offer]] = defaultdict(list)
    for offer in offers:
        if offer.mig:
            profiles[offer.mig.profile.replace("+", ".")].append(offer)
    for profile, alike in profiles.items():
        if config.mig_strategy == "single":
            labels.update(_under("gpu", {**_architecture(alike[0].gpu), **_mig(profile, alike)}))
        else:
            labels.update(_under(f"mig-{profile}", _mig(profile, alike)))
    return labels


def _offers(inventory: Inventory, config: Config) -> list[_Offer]:
    sliced = advertised(inventory, config)
    replicas = {it.device.uuid: it.count for each in sliced.values() for it in each}
    names = {it.device.uuid: name for name, each in sliced.items() for it in each}
    offers = [
        _Offer(device.gpu, device.mig, name, replicas[device.uuid], renamed=names[device.uuid] != name)
        for name, each in advertised(inventory, replace(config, slicing=())).items()
        for device in (it.device for it in each)
        if device.gpu in inventory.gpus
    ]
    return sorted(offers, key=lambda offer: (offer.gpu.index, offer.mig.slot if offer.mig else 0))


def _whole(gpus: Sequence[Gpu], offers: Sequence[_Offer]) -> dict[str, object]:
    """The keys have room for one model. `offers` are those of the GPUs with MIG off."""
    counts = Counter(gpu.name for gpu in gpus)
    plain = {offer.gpu.name for offer in offers if offer.resource == GPU_RESOURCE}
    gpu = min(gpus, key=lambda g: (g.mig_mode == "enabled", g.name not in plain, -counts[g.name], g.index))
    memory = (gpu.memory or 0) // 2**20
    return {
        **_sharing([offer for offer in offers if offer.gpu.name == gpu.name], gpu.name),
        "count": counts[gpu.name],
        **({"memory": memory} if memory else {}),
        **_architecture(gpu),
    }


def _mig(profile: str, offers: Sequence[_Offer]) -> dict[str, object]:
    gpu, mig = next((offer.gpu, offer.mig) for offer in offers if offer.mig)
    return {
        **_sharing(offers, gpu.name, "MIG", profile),
        "count": len(offers),
        "memory": mig.memory_mib,
        "multiprocessors": mig.multiprocessors,
        "slices.gi": mig.gpu_slices,
        "slices.ci": mig.compute_slices,
        "engines.copy": mig.copy_engines,
        "engines.decoder": mig.decoders,
        "engines.encoder": mig.encoders,
        "engines.jpeg": mig.jpeg_engines,
        "engines.ofa": mig.ofa_engines,
    }


def _sharing(offers: Sequence[_Offer], model: str, *parts: str) -> dict[str, object]:
    """Where devices differ, the most shared one speaks, so that no label promises more than a pod gets."""
    replicas = max((offer.replicas for offer in offers), default=0)
    unmarked = any(offer.replicas > 1 and not offer.renamed for offer in offers)
    return {
        "product": fit(model, *parts, "SHARED" if unmarked else ""),
        "replicas": replicas,
        "sharing-strategy": "time-slicing" if replicas > 1 else "none",
    }


def _architecture(gpu: Gpu) -> dict[str, object]:
    major, minor = gpu.compute_capability or (0, 0)
    if not major:
        return {}
    family = _FAMILIES.get(major, "undefined")
    first_minor, later = _LATE_FAMILIES.get(major, (0, family))
    family = later if minor >= first_minor else family
    return {"family": family, "compute.major": major, "compute.minor": minor}


def _under(stem: str, values: dict[str, object]) -> dict[str, object]:
    return {fit(stem, suffix, joint="."): value for suffix, value in values.items()}
