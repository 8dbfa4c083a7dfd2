"""Why a container is not created. The text ends up in the pod's events."""

from ..base.errors import GpunodeError


class MalformedError(GpunodeError):
    """The annotation cannot be understood."""


class DeniedError(GpunodeError):
    """The pod may not have what it asks for."""


class TakenError(DeniedError):
    """Another pod holds the GPU."""
