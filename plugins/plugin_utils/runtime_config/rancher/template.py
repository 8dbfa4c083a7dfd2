"""The Go template that k3s or RKE2 renders containerd's config from, and our block in it."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ....module_utils.base.errors import GpunodeError

_FORMAT = 1
_BEGIN, _END = "# BEGIN gpunode.k8s", "# END gpunode.k8s"
_BLOCK = re.compile(rf"(?:\r?\n)?{_BEGIN}, format (\d+)\b.*?{_END}[ \t]*(?:\r?\n|\Z)", re.DOTALL)
_NEW = '# Made by gpunode.k8s. Put tables of your own below the next line.\n{{ template "base" . }}\n'
_ACTION = re.compile(r"\{\{-?\s*(/\*.*?\*/|.*?)\s*-?\}\}", re.DOTALL)
_BASE = re.compile(r'template\s+["`]base["`]')
_OPENS = re.compile(r"(if|range|with|define|block)\b")
_NVIDIA_TABLE = re.compile(r"""^[ \t]*\[[^\n#]*\.runtimes\s*\.\s*["']?nvidia["']?\s*[].]""", re.MULTILINE)


def without_block(path: str, text: str) -> str:
    """A template, or a config rendered from one, less what we added."""
    blocks = list(_BLOCK.finditer(text))
    if not text.count(_BEGIN) == text.count(_END) == len(blocks) <= 1:
        raise GpunodeError(
            f"The lines `{_BEGIN}` and `{_END}` in {path} are not one pair. "
            "Delete them and what is between them, then run again."
        )
    if not blocks:
        return text
    if int(blocks[0][1]) != _FORMAT:
        raise GpunodeError(f"{path} was edited by a newer gpunode.k8s. Upgrade the collection.")
    above, below = text[: blocks[0].start()], text[blocks[0].end() :]
    return above + "\n" * bool(below and not above.endswith("\n")) + below


@dataclass(frozen=True)
class Template:
    path: str
    text: str | None
    """None where there is no file, so that the built-in base is rendered."""

    @property
    def rest(self) -> str:
        """All but our block."""
        return _NEW if self.text is None else without_block(self.path, self.text)

    @property
    def block(self) -> str:
        found = _BLOCK.search(self.text or "")
        return found[0] if found else ""

    @property
    def is_ours(self) -> bool:
        return self.rest == _NEW

    @property
    def extends_base(self) -> bool:
        return any(_BASE.match(action) for action in _ACTION.findall(self.rest))

    def renders(self, field: str) -> bool:
        """Whether a field of the distribution's settings reaches the config. The base uses them all."""
        return self.extends_base or any(f".{field}" in action for action in _ACTION.findall(self.rest))

    def names_nvidia(self, *, always: bool = False) -> bool:
        """Whether the admin wrote a table for that handler, or with `always` one under no condition."""
        return bool(_NVIDIA_TABLE.search(self.certain_text() if always else self.rest))

    def certain_text(self, base: str = "") -> str:
        """The lines that every rendering has, as they depend on no action. `base` stands in for the base."""
        text, depth = "", 0
        for index, piece in enumerate(_ACTION.split(self.rest.removeprefix("\ufeff"))):
            if index % 2 == 0:
                text += "" if depth else piece
            elif _BASE.match(piece) and not depth:
                text += f"\n{base}\n"
            else:
                text += "\0"
                depth += bool(_OPENS.match(piece)) - (piece == "end")
        return "".join(f"{line}\n" for line in text.splitlines() if "\0" not in line)

    def check_blocks_end(self) -> None:
        """Go's templates do not parse otherwise."""
        opened: list[int] = []
        text = self.text or ""
        for action in _ACTION.finditer(text):
            line = text.count("\n", 0, action.start()) + 1
            if _OPENS.match(action[1]):
                opened.append(line)
            elif action[1] == "end" and not opened:
                raise GpunodeError(f"{self.path}, line {line}: this `end` closes nothing. Delete it.")
            elif action[1] == "end":
                opened.pop()
        if opened:
            raise GpunodeError(f"{self.path}, line {opened[-1]}: this block has no `{{{{ end }}}}`. Add one.")

    def is_newer_than(self, config: str) -> bool:
        """Whether it has a line that a rendered config lacks."""
        lines = (line.strip() for line in self.certain_text().splitlines())
        return any(line not in config for line in lines if not line.startswith("#"))

    def with_block(self, tables: str) -> str | None:
        """What the file has to hold for these tables, or None if it should not exist."""
        if not tables:
            return None if self.is_ours else self.rest
        newline = "\r\n" if "\r\n" in self.rest else "\n"
        block = f"\n{_BEGIN}, format {_FORMAT}. Each play writes this block anew.\n{tables}{_END}\n"
        block = block.replace("\n", newline)
        return self.text.replace(self.block, block) if self.text and self.block else self.rest + block
