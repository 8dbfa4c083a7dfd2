"""The settings in effect, once flags, environment, file and defaults are merged and checked."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from ..base import paths
from ..base.errors import GpunodeError

GPU_RESOURCE = "nvidia.com/gpu"
MIG_PREFIX = "nvidia.com/mig-"


@dataclass(frozen=True)
class Pattern:
    """Gives a resource name to the GPU models, or MIG profiles, that match."""

    pattern: str
    name: str


@dataclass(frozen=True)
class Slicing:
    """One entry of sharing.timeSlicing.resources."""

    name: str
    replicas: int
    rename: str | None = None
    devices: int | tuple[str, ...] | None = None  # A count, or indices and UUIDs. None is all.


@dataclass(frozen=True)
class Config:
    file: Path | None = None
    text: str | None = field(default=None, compare=False, repr=False)  # That file's, when it was read.
    empty: bool = field(default=False, compare=False)  # That file has no content, not even `{}`.

    # What is advertised.
    mig_strategy: str = "none"
    excluded: tuple[str, ...] = ()  # Indices, UUIDs and PCI addresses.
    gpu_patterns: tuple[Pattern, ...] = ()
    mig_patterns: tuple[Pattern, ...] = ()
    slicing: tuple[Slicing, ...] = ()
    rename_by_default: bool = False

    # What a container gets.
    fail_requests_greater_than_one: bool = False
    allocation_policy: str = "distributed"
    list_strategies: tuple[str, ...] = ("envvar",)
    id_strategy: str = "uuid"
    pass_device_specs: bool = False
    cdi_annotation_prefix: str = "cdi.k8s.io/"
    gdrcopy: bool = False
    gds: bool = False
    mofed: bool = False
    imex_channels: tuple[int, ...] = ()
    imex_required: bool = False

    # The driver.
    fail_on_init_error: bool = True
    driver_root: Path = Path("/")
    dev_root: Path = Path("/")
    container_driver_root: Path = Path("/driver-root")

    # No config file sets these, so they last as long as the process.
    kubelet_socket: Path | None = paths.KUBELET_SOCKET  # None serves without registering.
    pod_resources_socket: Path = paths.POD_RESOURCES_SOCKET
    cdi_spec_dirs: tuple[Path, ...] = (paths.STATIC_SPECS, paths.GENERATED_SPECS)
    state_dir: Path = paths.PLUGIN_STATE
    metrics_address: tuple[str, int] | None = None

    # The labels.
    oneshot: bool = False
    no_timestamp: bool = False
    sleep_seconds: float | None = 60  # None is infinite.
    output_file: Path | None = None  # None is standard output.
    machine_type_file: Path = Path("/sys/class/dmi/id/product_name")

    # Accepted settings that have no effect here, each with the reason.
    notices: tuple[str, ...] = ()

    def refusal(self, cause: object) -> GpunodeError:
        """The error for a config that this node cannot serve. It names the file."""
        return GpunodeError(f"{self.file}: {cause}" if self.file else str(cause))

    @property
    def uses_cdi(self) -> bool:
        return any(strategy.startswith("cdi-") for strategy in self.list_strategies)

    @property
    def uses_toolkit(self) -> bool:
        """Whether a strategy is for NVIDIA's runtime handler. Only then do device specs apply."""
        return not all(strategy.startswith("cdi-") for strategy in self.list_strategies)

    @property
    def socket_directory(self) -> Path:
        return (self.kubelet_socket or paths.KUBELET_SOCKET).parent

    @property
    def library_roots(self) -> tuple[Path, ...]:
        """Where libnvidia-ml.so.1 is looked for, before the loader's own path."""
        return tuple(root for root in (self.container_driver_root, self.driver_root) if root != Path("/"))
