"""Encodes and decodes a bundle's manifest, and writes its bill of materials."""

from __future__ import annotations

import json
import posixpath
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from urllib.parse import quote

from ....module_utils.base import stored
from ....module_utils.base.errors import GpunodeError


def sbom(release: str, files: Mapping[str, ManifestEntry]) -> bytes:
    """The software bill of materials, in CycloneDX 1.5."""
    own = {
        "type": "application",
        "name": "gpunode.k8s",
        "version": release,
        "licenses": [{"license": {"id": "Apache-2.0"}}],
    }
    components = [_component(path, entry) for path, entry in sorted(files.items()) if entry.name]
    head = {"bomFormat": "CycloneDX", "specVersion": "1.5", "version": 1, "metadata": {"component": own}}
    return f"{json.dumps({**head, 'components': components}, indent=1)}\n".encode()


def _component(path: str, entry: ManifestEntry) -> dict[str, object]:
    component: dict[str, object] = {
        "bom-ref": path,
        "type": "container" if path.startswith(("images/", f"{OWN_IMAGES}/")) else "library",
        "name": entry.name,
        "hashes": [{"alg": "SHA-256", "content": entry.sha256}],
    }
    if entry.version:
        component.update(version=entry.version, purl=_purl(path, entry))
    if entry.origin.startswith(("http", "docker:")):
        component["externalReferences"] = [{"type": "distribution", "url": entry.origin}]
    return component


def _purl(path: str, entry: ManifestEntry) -> str:
    if path.endswith(".whl"):
        return entry.origin
    kind, os = path.rpartition(".")[2], path.split("/")[1].rpartition("-")[0]
    epoch, _, version = entry.version.rpartition(":") if kind == "rpm" else ("", "", entry.version)
    qualifiers = f"distro={os}" + f"&epoch={epoch}" * bool(epoch)
    return f"pkg:{kind}/{os.partition('-')[0]}/{quote(entry.name)}@{quote(version)}?{qualifiers}"


NAME, SIGNATURE, SBOM = "manifest.json", "manifest.json.sig", "sbom.cdx.json"
OWN_IMAGES = "plugin"
FORMAT, VERSION = "gpunode.k8s/bundle", 1


@dataclass(frozen=True)
class ManifestEntry:
    sha256: str
    size: int
    origin: str
    name: str = ""
    """That of a package, with its version. Other files have neither."""
    version: str = ""


@dataclass(frozen=True)
class Platform:
    """The targets with one OS and architecture. They share a repository."""

    os: str
    architecture: str
    kernels: list[str]
    pythons: list[str]
    drivers: list[dict[str, str]]
    toolkits: list[str]

    @property
    def directory(self) -> str:
        return f"packages/{self.os}-{self.architecture}"


@dataclass(frozen=True)
class Manifest:
    release: str
    """Of the collection that built it."""
    platforms: list[Platform] = field(default_factory=list)
    files: dict[str, ManifestEntry] = field(default_factory=dict)

    def below(self, directory: str) -> dict[str, ManifestEntry]:
        """By their paths from there."""
        start = f"{directory}/"
        return {path.removeprefix(start): it for path, it in self.files.items() if path.startswith(start)}

    def encode(self) -> bytes:
        """It has no date, so that the same content gives the same bytes."""
        fields = {"format": FORMAT, "version": VERSION, **asdict(self)}
        fields["files"] = {
            path: {key: value for key, value in asdict(entry).items() if value != ""}
            for path, entry in sorted(self.files.items())
        }
        return f"{json.dumps(fields, indent=1)}\n".encode()


def wheels_directory(python: str, architecture: str) -> str:
    return f"wheels/{python}-{architecture}"


def decode(data: bytes, bundle: object) -> Manifest:
    def newer(version: object) -> Exception:
        return GpunodeError(
            f"{bundle} has manifest version {version!r}, and this release reads {VERSION}. Use "
            "the collection in the bundle's own directory controller/, or a later one."
        )

    try:
        fields = stored.decode(data, FORMAT, lambda it: ValueError(f"its format is {it!r}"), key="format")
        stored.take_version(fields, VERSION, newer)
        files = {path: ManifestEntry(**entry) for path, entry in fields["files"].items()}
        found = Manifest(fields["release"], [Platform(**it) for it in fields["platforms"]], files)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise GpunodeError(
            f"The manifest of {bundle} is damaged ({error!r}). Copy the bundle again."
        ) from error
    for path in files:
        require_inside(path, bundle)
    return found


def require_inside(path: str, bundle: object) -> None:
    if path != posixpath.normpath(path) or path.split("/")[0] in ("", ".", ".."):
        raise GpunodeError(
            f"{bundle} has the member {path!r}, which escapes its directory. bundle.yml never writes that: "
            "find out where the file came from."
        )
