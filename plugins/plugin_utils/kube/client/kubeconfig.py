"""Reads and merges kubeconfigs by the rules of kubectl (client-go's tools/clientcmd).

A kubeconfig holds credentials, so a message names a file, an entry and a key, and never quotes a value.
"""

from __future__ import annotations

import base64
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Union
from urllib.parse import SplitResult, urlsplit

import yaml

from ....module_utils.base.errors import GpunodeError
from . import kubeconfig_schema as schema

Kubeconfig = Union[str, dict[str, Any], None]

_DEFAULT_PATH = "~/.kube/config"
_LARGEST_MIB = 8


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Reads a date as text, as kubectl does."""


_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_yaml_str)


class KubeconfigSource(NamedTuple):
    origin: str
    """What a message calls it, as the subject of a sentence."""
    content: Any
    directory: Path = Path()
    """Where its relative paths start."""


@dataclass(frozen=True)
class Entry:
    """A named cluster, user or context."""

    kind: str
    name: str
    document: KubeconfigSource = field(repr=False)
    fields: Mapping[str, Any] = field(repr=False)

    def get(self, key: str) -> Any:
        return self.fields.get(key)

    def error(self, problem: str) -> GpunodeError:
        return _unusable(self.document.origin, f"in the {self.kind} {self.name}, {problem}")

    def path(self, name: str) -> Path:
        return Path(os.path.normpath(self.document.directory.absolute() / name))

    def read(self, key: str) -> bytes:
        """The content of the file that this key names."""
        name = self.fields[key]
        if not name.isprintable() or "-----BEGIN" in name or name.startswith(("LS0tLS1CRUdJTi", "eyJ")):
            raise self.error(f"{key} holds a file's content. Give the path of a file.")
        try:
            return _read(self.path(name))
        except OSError as error:
            raise self.error(
                f"{key} names {self.path(name)}, which the controller cannot read: {error.strerror}. Copy "
                "that file too, or use the output of `kubectl config view --flatten`."
            ) from None

    def pem(self, key: str) -> bytes | None:
        """The certificate or key that is given as a file under `key`, or in base64 under `key`-data."""
        data = self.get(f"{key}-data")
        if data and self.get(key):
            raise self.error(f"both {key} and {key}-data are set. Remove one of them.")
        if not data:
            return self.read(key) if self.get(key) else None
        decoded = _from_base64(data)
        if decoded is None:
            raise self.error(f"{key}-data is not base64. Fetch the file again.")
        return decoded


class Context(NamedTuple):
    cluster: Entry
    user: Entry


def controller_has_kubeconfig() -> bool:
    return bool(_variable()) or Path(_DEFAULT_PATH).expanduser().is_file()


def load(kubeconfig: Kubeconfig, context: str | None, host: str | None = None) -> Context:
    """The cluster and user of a context. `host` is where a dictionary came from."""
    if not kubeconfig:
        documents = _read_all(os.environ.get(_variable()) or _DEFAULT_PATH, _variable())
    elif isinstance(kubeconfig, str):
        documents = _read_all(kubeconfig, "gpunode_kubeconfig (the module's option is kubeconfig)")
    elif isinstance(kubeconfig, dict):
        documents = [
            KubeconfigSource(f"The kubeconfig of {host}" if host else "The given kubeconfig", kubeconfig)
        ]
    else:
        raise GpunodeError("kubeconfig is neither a path nor a dictionary. Join several paths with colons.")
    return select(documents, context or os.environ.get("K8S_AUTH_CONTEXT"))


def parse(text: str | bytes, origin: str) -> Any:
    try:
        found = [it for it in yaml.load_all(text, _Loader) if it is not None]
    except yaml.reader.ReaderError:
        raise _unusable(origin, "it is not text. Fetch it again, and save it as UTF-8.") from None
    except (yaml.YAMLError, ValueError) as error:
        # The parser's own message would quote the file.
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        fix = "Look there for a tab, an open quote or a stray character, or fetch it again."
        raise GpunodeError(f"{origin} is not valid YAML{where}. {fix}") from None
    if len(found) > 1:
        raise _unusable(
            origin, "it has several YAML documents. Give each a file, and join the paths with colons."
        )
    if found and isinstance(found[0], str) and _is_encoded_kubeconfig(found[0]):
        raise _unusable(origin, "the whole file is in base64. Decode it with `base64 -d`.")
    return found[0] if found else {}


def select(documents: Sequence[KubeconfigSource], name: str | None) -> Context:
    """Merge the documents. The first to set the current context or to define a name wins, whole."""
    entries: dict[tuple[str, str], Entry] = {}
    for document in reversed(documents):
        entries.update(_entries(document))
    origin = documents[0].origin
    if len(documents) > 1:
        origin += f", merged with {len(documents) - 1} more,"
    if not any(it.content for it in documents):
        raise _unusable(origin, "it is empty. Fetch it again.")
    name = name or next(filter(None, (it.content.get("current-context") for it in documents)), None)
    if not name or ("context", name) not in entries:
        known = ", ".join(sorted(key[1] for key in entries if key[0] == "context"))
        fix = f"Set gpunode_kube_context to one of: {known}." if known else "Fetch it again."
        raise _unusable(origin, f"it has no {f'context {name}' if name else 'current context'}. {fix}")
    context = _checked(entries["context", name])
    if not context.get("cluster"):
        raise context.error("cluster is not set. Name the cluster there.")

    def member(kind: str) -> Entry:
        wanted = context.get(kind)
        if wanted and (kind, wanted) not in entries:
            raise context.error(f"the {kind} {wanted} is not defined. Add it, or the file that has it.")
        return _checked(entries[kind, wanted]) if wanted else Entry("context", name, context.document, {})

    return Context(member("cluster"), member("user"))


def server_url(cluster: Entry) -> SplitResult:
    text = cluster.get("server") or ""
    with suppress(ValueError):
        url = urlsplit(text)
        plain = text.isprintable() and set(text).isdisjoint("@?# ")
        if url.scheme in ("http", "https") and url.hostname and url.port != 0 and plain:
            return url
    raise cluster.error("server must be a URL such as https://192.0.2.10:6443, with no password or query.")


def _entries(document: KubeconfigSource) -> dict[tuple[str, str], Entry]:
    if problem := schema.file_problem(document.content):
        raise _unusable(document.origin, problem)
    entries = {}
    for kind in schema.ENTRIES:
        for item in document.content.get(f"{kind}s") or ():
            name = item.get("name") or ""
            if (kind, name) in entries:
                raise _unusable(document.origin, f"it has two {kind}s named {name}. Remove one of them.")
            entries[kind, name] = Entry(kind, name, document, item.get(kind) or {})
    return entries


def _checked(entry: Entry) -> Entry:
    if problem := schema.entry_problem(entry.kind, entry.fields):
        raise entry.error(problem)
    return entry


def _read_all(paths: str, variable: str) -> list[KubeconfigSource]:
    """Read the files of a list with colons. Those that do not exist are skipped, as kubectl does."""
    if not paths.isprintable() or paths.lstrip().startswith("{") or _is_encoded_kubeconfig(paths):
        raise GpunodeError(
            f"{variable} holds a kubeconfig's content. Save that in a file, and give its path."
        )
    names = [name for name in dict.fromkeys(paths.split(os.pathsep)) if name]
    if variable == "KUBECONFIG" and len(names) > 1 and any(name.startswith("~") for name in names):
        raise GpunodeError(
            "KUBECONFIG has a path that starts with ~. kubectl skips that file, and may choose another "
            "cluster than you mean. Write $HOME in its place."
        )
    documents = []
    for name in names:
        path, origin = Path(os.path.expanduser(name)), f"The kubeconfig {name}"  # noqa: PTH111
        try:
            documents.append(KubeconfigSource(origin, parse(_read(path), origin), path.parent))
        except FileNotFoundError:
            continue
        except OSError as error:
            raise _unusable(origin, f"{error.strerror}. Name a file that Ansible's user can read.") from None
    if not documents:
        raise GpunodeError(
            f"The kubeconfig {paths} does not exist on the controller. Copy the cluster's "
            "kubeconfig there, name another in gpunode_kubeconfig (the module's option is kubeconfig), "
            "or name a server to read it from in gpunode_kubeconfig_host."
        )
    return documents


def _read(path: Path) -> bytes:
    if path.is_fifo():
        raise OSError(0, "it is a pipe, which only one task could read")
    with path.open("rb") as file:
        data = file.read(_LARGEST_MIB * 2**20 + 1)
    if len(data) > _LARGEST_MIB * 2**20:
        raise OSError(0, f"it is larger than {_LARGEST_MIB} MiB")
    return data


def _variable() -> str:
    """The name of the environment variable that is in force, or an empty string."""
    return next((name for name in ("K8S_AUTH_KUBECONFIG", "KUBECONFIG") if os.environ.get(name)), "")


def _from_base64(text: str) -> bytes | None:
    try:
        return base64.b64decode(re.sub(r"\s", "", text), validate=True)
    except ValueError:
        return None


def _is_encoded_kubeconfig(text: str) -> bool:
    return b"clusters" in (_from_base64(text) or b"")


def _unusable(origin: str, problem: str) -> GpunodeError:
    return GpunodeError(f"{origin} cannot be used: {problem}")
