"""Real plugin processes, each between the simulated NVML and a fake kubelet of its own."""

import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from unit.plugin.fake_kubelet import PATIENCE, Connection, FakeKubelet
from unit.plugin.fake_pod_resources import FakePodResources
from unit.plugin.serving import write_config, write_gpu_spec

import gpunode
from gpunode.module_utils.host.release import LAUNCHER
from lab.sim import hardware, nvml, profile

from . import BenchError

# A program waits here for a line, so that making its namespaces is not counted in its start.
_GATE = 'echo && read -r _ && exec "$@" >&2'
# A peer's paths are compiled in. It gets a /var/lib of its own, and no network.
_UNSHARE = ("unshare", "--map-root-user", "--mount", "--net")
_PRIVATE_GATE = f'mount --bind "$0" /var/lib && {_GATE}'
# The watch's paths are fixed too. It sees the simulated driver's version, and so no real driver's devices.
_WATCH_GATE = (
    'mount --bind "$0/run" /run && mount --bind "$0/module" /sys/module && '
    f"mount --bind /dev/null /proc/devices && {_PRIVATE_GATE}"
)


@dataclass(frozen=True)
class Machine:
    folder: Path
    described: profile.Profile
    replicas: int
    environment: dict[str, str]


@dataclass
class Plugin:
    name: str
    pid: int
    kubelet: FakeKubelet
    connection: Connection
    ids: list[str]
    start_seconds: float

    def restart_kubelet(self) -> None:
        self.kubelet.stop()
        self.kubelet.start()
        self.connection = self.kubelet.next_plugin()
        if len(self.connection.next_list() or ()) != len(self.ids):
            raise BenchError(f"{self.name} listed other devices after a restart of the kubelet.")


class Bench:
    def __init__(self, folder: Path, peer: Sequence[str], labeller: Sequence[str]) -> None:
        self.folder, self.peer, self.labeller = folder, peer, labeller
        self._library = _library(folder)
        self._launcher = _release(folder / "release")

    def machine(self, name: str, *, replicas: int = 1, strategy: str = "envvar") -> Machine:
        folder, described = Path(tempfile.mkdtemp(dir=self.folder)), profile.load(name)
        hardware.power_on(described, folder / "machine")
        hardware.load_driver(folder / "machine")
        write_gpu_spec(folder, described.gpus)
        slicing = [{"replicas": replicas}] if replicas > 1 else []
        config = write_config(folder, *slicing, flags={"plugin": {"deviceListStrategy": strategy}})
        environment = {
            "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
            "LD_LIBRARY_PATH": str(self._library.parent),
            "GPUSIM_STATE": str(folder / "machine"),
            "CONFIG_FILE": str(config),
        }
        return Machine(folder, described, replicas, environment)

    @contextmanager
    def plugins(self, machine: Machine, *, peer: bool = True) -> Iterator[list[Plugin]]:
        """Ours, and then the peer if there is one. Each has sent its first list of devices."""
        with ExitStack() as stack:
            which = (True, False) if peer and self.peer else (True,)
            yield [stack.enter_context(self.plugin(machine, ours=ours)) for ours in which]

    @contextmanager
    def plugin(self, machine: Machine, *, ours: bool) -> Iterator[Plugin]:
        with ExitStack() as stack:
            home = Path(tempfile.mkdtemp(dir=self.folder))
            pods = FakePodResources(home / "kubelet/pod-resources/kubelet.sock")
            kubelet = FakeKubelet(home / "kubelet/device-plugins")
            for server in (pods, kubelet):
                server.start()
                stack.callback(server.stop)
            command = self.peer
            if ours:
                command = [sys.executable, "-IS", str(self._launcher), "serve"]
                command += [f"--kubelet-socket={kubelet.socket}", f"--pod-resources-socket={pods.socket}"]
                command += [f"--state-dir={home / 'state'}", f"--cdi-spec-dir={machine.folder / 'cdi'}"]
            name = "Our plugin" if ours else "The peer"
            pid, started = stack.enter_context(
                _process(name, command, machine, home, _GATE if ours else _PRIVATE_GATE)
            )
            connection = kubelet.next_plugin()
            devices = connection.next_list() or []
            seconds = time.perf_counter() - started
            ids = sorted(device.ID for device in devices if device.health == "Healthy")
            if len(ids) != len(machine.described.gpus) * machine.replicas:
                raise BenchError(f"{len(ids)} healthy devices were listed.")
            yield Plugin(name, pid, kubelet, connection, ids, seconds)

    @contextmanager
    def labelling(self, machine: Machine) -> Iterator[int]:
        """The process ID of a labeller that has written its labels."""
        home = Path(tempfile.mkdtemp(dir=self.folder))
        command = [*self.labeller, "--use-node-feature-api=false", f"--output-file={home / 'labels'}"]
        with _process("The labeller", command, machine, home, _PRIVATE_GATE) as (pid, started):
            _wait_for(home / "labels", started)
            yield pid

    @contextmanager
    def device_watch(self, machine: Machine) -> Iterator[int]:
        """The process ID of a `gpunode cdi watch` that has read the specs and looked for containerd."""
        home = Path(tempfile.mkdtemp(dir=self.folder))
        shutil.copytree(machine.folder / "cdi", home / "run/cdi")
        shutil.copytree(machine.folder / "machine/sys/module", home / "module")
        command = [sys.executable, "-IS", str(self._launcher), "cdi", "watch", "--runtime-socket=/run/none"]
        with _process("The device watch", command, machine, home, _WATCH_GATE) as (pid, started):
            _wait_for(home / "run/gpunode-devices/obstacles.json", started)
            time.sleep(2)  # Its first look at the driver comes after that at the runtime.
            yield pid


def _wait_for(path: Path, started: float) -> None:
    while not path.exists():
        if time.perf_counter() > started + PATIENCE:
            raise BenchError(f"The file {path.name} was not written.")
        time.sleep(0.05)


@contextmanager
def _process(
    name: str, command: Sequence[str], machine: Machine, home: Path, script: str
) -> Iterator[tuple[int, float]]:
    """Its ID, and when it started."""
    gate = [*(() if script == _GATE else _UNSHARE), "sh", "-c", script]
    with (
        (home / "log").open("w") as log,
        subprocess.Popen(
            [*gate, str(home), *command],
            env=machine.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            bufsize=0,
        ) as process,
    ):
        assert process.stdin
        assert process.stdout
        try:
            if not process.stdout.readline():
                raise BenchError("It got no namespaces. Allow user namespaces, or run as root.")
            started = time.perf_counter()
            process.stdin.write(b"\n")
            yield process.pid, started
        except Exception as error:
            cause = str(error) if isinstance(error, BenchError) else f"No answer came: {error!r}."
            raise BenchError(f"{cause}\n{name}'s log ends:\n{(home / 'log').read_text()[-1500:]}") from error
        finally:
            process.kill()


def _library(folder: Path) -> Path:
    source = Path(__file__).with_name("quick_topology.c")
    names = re.findall(r"^#undef (\w+)", source.read_text(), re.MULTILINE)
    return nvml.build(
        folder,
        flags=["-O2", "-Wno-format-truncation", str(source), *(f"-D{name}=slow_{name}" for name in names)],
    )


def _release(folder: Path) -> Path:
    """The launcher that a node has, over this checkout's code and this environment's libraries."""
    (folder / "lib").mkdir(parents=True)
    (folder / "lib/gpunode").symlink_to(Path(gpunode.__file__).parent)
    for name in ("grpc", "google", "yaml", "pynvml.py", "typing_extensions.py", "__pycache__"):
        (folder / "lib" / name).symlink_to(Path(sysconfig.get_path("purelib"), name))
    launcher = folder / "bin/gpunode"
    launcher.parent.mkdir()
    launcher.write_text(LAUNCHER.format(python=sys.executable))
    return launcher
