"""The node's choice of generator, stored so that it holds at boot and at each refresh."""

from __future__ import annotations

from contextlib import suppress

from ..base import paths, stored
from ..base.errors import GpunodeError
from ..base.files import read_text

AUTO, BUILTIN, NVIDIA_CTK = "auto", "builtin", "nvidia-ctk"
GENERATORS = (AUTO, BUILTIN, NVIDIA_CTK)
_FORMAT_VERSION = 1


def chosen(generator: str, *, toolkit: bool) -> str:
    """What cdi_generator and gpunode_toolkit_enabled come to."""
    if generator == NVIDIA_CTK and not toolkit:
        raise GpunodeError(
            "cdi_generator is nvidia-ctk, which is part of the toolkit, but gpunode_toolkit_enabled "
            "is false. Remove one of the two."
        )
    return generator if toolkit else BUILTIN


def text_of(generator: str) -> str:
    return stored.render({"generator": generator}, _FORMAT_VERSION)


def stored_generator(warnings: list[str]) -> str:
    """A damaged file must not leave the node without specs, nor bring hooks to one that chose none."""
    fault = f"it must have only `version` {_FORMAT_VERSION} and a `generator` of {', '.join(GENERATORS)}"
    try:
        text = read_text(paths.CDI_SETTINGS)
        if text is None:
            return AUTO
        with suppress(KeyError, TypeError):
            fields = stored.decode(text.removeprefix("\ufeff"), _FORMAT_VERSION, KeyError)
            if fields.keys() == {"generator"} and fields["generator"] in GENERATORS:
                return str(fields["generator"])
    except (GpunodeError, ValueError) as error:
        fault = str(error)
    warnings.append(
        f"The built-in generator is used, as {paths.CDI_SETTINGS} is not valid: {fault}. "
        "Apply the role gpunode.k8s.cdi, which writes it."
    )
    return BUILTIN
