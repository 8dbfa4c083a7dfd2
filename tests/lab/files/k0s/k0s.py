#!/usr/bin/python3
"""Stands in for the program k0s on a lab node, with the commands version, ctr and worker.

The worker writes containerd's config, keeps the real containerd and kubelet running, and restarts
containerd after any change among the drop-ins. As 1.34 it merges them, and as 1.36 it refuses old ones.
"""

import ctypes
import json
import os
import re
import select
import shutil
import signal
import subprocess
import sys
import threading
import time
import tomllib
from pathlib import Path
from typing import Any

Table = dict[str, Any]

PACKED = Path("/usr/local/lib/k0s-packed/current").resolve()
MERGES = PACKED.name == "1.34"
DATA, RUN = Path("/var/lib/k0s"), Path("/run/k0s")
SOCKET = RUN / "containerd.sock"
CONFIG, DROP_INS = Path("/etc/k0s/containerd.toml"), Path("/etc/k0s/containerd.d")
MARK = "# k0s_managed=true"
CRI = "io.containerd.grpc.v1.cri"
PAUSE = "lab.test/pause:1"
QUIET_SECONDS = 3
RESPAWN_SECONDS = 2  # The real one waits 5.
MODIFY_MOVE_CREATE_DELETE = 0x3C2

libc = ctypes.CDLL(None)
children: dict[str, subprocess.Popen[str]] = {}
stopping = threading.Event()


def log(level: str, message: str, component: str = "k0s") -> None:
    print(f"level={level} msg={json.dumps(message)} component={component}", flush=True)


def toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml(inner)}" for key, inner in value.items()) + "}"
    return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value)


def tables(table: Table, path: tuple[str, ...] = ()) -> str:
    text = f"[{'.'.join(map(json.dumps, path))}]\n" if path else ""
    text += "".join(f"{json.dumps(k)} = {toml(v)}\n" for k, v in table.items() if not isinstance(v, dict))
    return text + "".join(tables(v, (*path, k)) for k, v in table.items() if isinstance(v, dict))


def merge(base: Table, patch: Table) -> Table:
    for key, value in patch.items():
        base[key] = merge(base.get(key, {}), value) if isinstance(value, dict) else value
    return base


def drop_ins() -> dict[str, Table]:
    return {str(path): tomllib.loads(path.read_text()) for path in sorted(DROP_INS.glob("*.toml"))}


def write_config() -> None:
    if CONFIG.exists() and not CONFIG.read_text().startswith(f"{MARK}\n"):
        return
    if MERGES:
        defaults = subprocess.check_output([DATA / "bin/containerd", "config", "default"], text=True)
        cri = {**tomllib.loads(defaults)["plugins"][CRI], "sandbox_image": PAUSE}
        merged, imports = {"version": 2, "plugins": {CRI: cri}}, []
        for path, content in drop_ins().items():
            if CRI in content.get("plugins", {}):
                merge(merged, content)
            else:
                imports.append(path)
        (RUN / "containerd-cri.toml").write_text(tables(merged))
        config = {"version": 2, "imports": [*imports, f"{RUN}/containerd-cri.toml"]}
    else:
        images = {"io.containerd.cri.v1.images": {"pinned_images": {"sandbox": PAUSE}}}
        config = {"version": 3, "imports": [f"{DROP_INS}/*.toml"], "plugins": images}
    CONFIG.write_text(f"{MARK}\n" + re.sub(r'(?m)^"(\w+)" =', r"\1 =", tables(config)))


def supervise(name: str, *flags: str) -> None:
    while not stopping.is_set():
        child = children[name] = subprocess.Popen(
            [DATA / "bin" / name, *flags], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        for line in child.stdout or ():
            log("info", line.rstrip(), name)
        child.wait()
        time.sleep(RESPAWN_SECONDS)


def stop(*_: object) -> None:
    stopping.set()
    for child in children.values():
        child.terminate()
        child.wait()
    os._exit(0)


def watch() -> None:
    events = libc.inotify_init1(os.O_CLOEXEC)
    libc.inotify_add_watch(events, bytes(DROP_INS), MODIFY_MOVE_CREATE_DELETE)
    while os.read(events, 65536):
        if select.select([events], [], [], QUIET_SECONDS)[0]:
            continue
        try:
            if MERGES:
                write_config()
        except tomllib.TOMLDecodeError as error:
            log("warning", f"failed to resolve config: {error}")
        else:
            children["containerd"].send_signal(signal.SIGHUP)


def worker(extra_flags: list[str]) -> None:
    for path, content in {} if MERGES else drop_ins().items():
        if content.get("version", 3) != 3 or CRI in content.get("plugins", {}):
            sys.exit(f"Error: pre-flight checks failed: {path} is not a version 3 config")
    for folder in (RUN, DROP_INS, DATA / "bin", DATA / "kubelet"):
        folder.mkdir(parents=True, exist_ok=True)
    for name in ("containerd", "containerd-shim-runc-v2", "kubelet"):
        (DATA / "bin" / name).unlink(missing_ok=True)
        (DATA / "bin" / name).hardlink_to(PACKED / name)
    os.environ["PATH"] = f"{DATA}/bin:{os.environ['PATH']}"
    # What the real one gets from a controller in return for the token.
    shutil.copy("/etc/kubernetes/lab-credentials", DATA / "kubelet.conf")
    kubelet = Path("/etc/kubernetes/lab-kubelet.yaml").read_text()
    (RUN / "kubelet.yaml").write_text(kubelet.replace("/run/containerd/containerd.sock", str(SOCKET)))
    write_config()
    signal.signal(signal.SIGTERM, stop)
    places = [f"--root={DATA}/containerd", f"--state={RUN}/containerd", f"--address={SOCKET}"]
    threading.Thread(target=supervise, args=["containerd", *places, f"--config={CONFIG}"]).start()
    while not SOCKET.exists():
        time.sleep(0.1)
    places = [f"--root-dir={DATA}/kubelet", f"--cert-dir={DATA}/kubelet/pki", f"--config={RUN}/kubelet.yaml"]
    flags = [*places, f"--kubeconfig={DATA}/kubelet.conf", *extra_flags]
    threading.Thread(target=supervise, args=["kubelet", *flags]).start()
    watch()


def main() -> None:
    command, *rest = sys.argv[1:] or [""]
    if command == "ctr":
        own = [] if "--address" in rest else [f"--address={SOCKET}"]
        os.execv(PACKED / "ctr", ["ctr", *own, "--namespace=k8s.io", *rest])
    elif command == "version" and rest == ["--json"]:
        containerd = subprocess.check_output([PACKED / "containerd", "--version"], text=True).split()[2]
        release = f"{PACKED.name}.1"
        print(json.dumps({"k0s": f"v{release}+k0s.0", "kubernetes": release, "containerd": containerd}))
    elif command == "worker":
        worker(" ".join(rest).removeprefix("--kubelet-extra-args=").split())
    else:
        sys.exit("The stand-in for k0s has only `version --json`, ctr and worker.")


if __name__ == "__main__":
    main()
