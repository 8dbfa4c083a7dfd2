"""The files that site.yml writes, and whether each is whole."""

import base64
import io
import json
import shlex
import tarfile
import tomllib
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath

import yaml

from lab.client import Node

STATE_FILE = "/var/lib/gpunode/state.json"
# These hold nothing but the product's files.
_FOLDERS = ("/etc/gpunode", "/var/lib/gpunode", "/var/run/cdi")
_PARSERS: dict[str, Callable[[str], object]] = {
    ".json": json.loads,
    ".toml": tomllib.loads,
    ".yaml": yaml.safe_load,
}

Files = Mapping[str, bytes]


def read(node: Node, paths: Iterable[str]) -> dict[str, bytes]:
    """Those of these files that are there, and all in the product's folders but its temporary ones."""
    names = shlex.join([*paths, *_FOLDERS])
    packed = node.run(f"tar -cP --hard-dereference --exclude='.*.tmp' {names} | base64").stdout
    with tarfile.open(fileobj=io.BytesIO(base64.b64decode(packed))) as archive:
        return {
            item.name: file.read()
            for item in archive
            if item.isfile() and (file := archive.extractfile(item))
        }


@dataclass(frozen=True)
class Reference:
    """The files after a run that nothing disturbed."""

    files: Files
    edited: frozenset[str]  # The admin's or a package's, so they have an earlier content.
    bare: Files = field(default_factory=dict)  # That content, where it is known.

    @classmethod
    def of(cls, node: Node) -> "Reference":
        roles = json.loads(node.read(STATE_FILE))["roles"].values()
        edited = frozenset(path for role in roles for path in role["edited"])
        own = [path for role in roles for path in role["files"] if path.startswith("/etc/")]
        return cls(read(node, [*own, *edited]), edited)

    def torn(self, found: Files) -> Iterator[str]:
        """What is wrong with each file that is half written. One that is not there yet is not."""
        for path, content in found.items():
            whole = self.files.get(path)
            if (
                content in (whole, self.bare.get(path))
                or path.endswith((".stamp", ".lock"))
                or ".unusable-" in path
            ):
                continue
            if not content or (whole or b"").startswith(content):
                yield f"{path} is cut off after {len(content)} bytes"
            elif path.startswith("/etc/") and path not in self.edited:
                yield f"{path} is not what an undisturbed run writes: {content[:400]!r}"
            elif parse := _PARSERS.get(PurePosixPath(path).suffix):
                try:
                    parse(content.decode())
                except (ValueError, yaml.YAMLError) as error:
                    yield f"{path} does not parse: {error}"

    def require_whole(self, node: Node, *, complete: bool, ignored: Container[str] = ()) -> None:
        """With `complete`, every config has to be there as well."""
        configs = [path for path in self.files if path.startswith("/etc/")]
        found = {path: content for path, content in read(node, configs).items() if path not in ignored}
        missing = [f"{path} is gone" for path in configs if complete and path not in found]
        if problems := [*self.torn(found), *missing]:
            raise AssertionError("Half written:\n" + "\n".join(problems))
