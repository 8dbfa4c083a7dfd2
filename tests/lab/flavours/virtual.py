"""A worker that boots its own kernel, has systemd manage its cgroups, and may have SELinux enforcing."""

import shutil
from pathlib import Path

from .. import packages, ssh
from ..disk import IMAGE_ARCHIVE, hide, link, mask, write
from ..layout import FILES, NETWORK, Machine
from ..shell import LabError
from ..sim import hardware, profile
from ..sim.kernel import STATE_IN_NODE
from ..vm import image, repositories
from .systemd_cgroup import set_kubelet_driver

_RUNC = """\
    [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
      runtime_type = "io.containerd.runc.v2"
      [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]
        SystemdCgroup = true
"""
# They would take processor time from the tests.
_IDLE = ["dpkg-db-backup.timer", "e2scrub_reap.service", "e2scrub_all.timer", "fstrim.timer", "getty.target"]
_WITHOUT_MODULE = ["proc-sys-fs-binfmt_misc.automount", "systemd-binfmt.service"]


def lay_out(machine: Machine, root: Path) -> None:
    if absent := packages.missing(packages.VIRTUAL_MACHINES):
        raise LabError(
            f"{machine.name} needs {', '.join(absent)}. Run `python -m lab deps --virtual-machines`."
        )
    repositories.folder()  # Here, so that the wait for it is announced.
    hide(root / image.KERNELS)
    hardware.behind_kernel_module(profile.load(machine.profile), root / STATE_IN_NODE.lstrip("/"))
    _boot_loader(machine, root)
    _network(machine, root)
    write(root / "etc/fstab", f"UUID={image.ROOT_UUID} / ext4 defaults 0 0\n")
    mask(root, [*_IDLE, *_WITHOUT_MODULE])
    containerd = (FILES / "containerd.toml").read_text()
    if machine.selinux:
        containerd = containerd.replace("disable_apparmor", "enable_selinux = true\n    disable_apparmor")
    else:
        mask(root, ["auditd.service", "audit-rules.service"])
    write(root / "etc/containerd/config.toml", containerd + _RUNC)
    kubelet = set_kubelet_driver(machine)
    # The kubelet's own default. The lab's 2 s would keep an emulated processor busy.
    write(kubelet, kubelet.read_text().replace("nodeStatusUpdateFrequency: 1s\n", ""))
    shutil.copytree(machine.folder / "kubelet", root / "var/lib/kubelet")


def booted(machine: Machine) -> None:
    """Give the node the package that follows Debian's kernels, and the lab's images."""
    install = "apt-get update && apt-get install --yes linux-image-amd64"
    ssh.execute(machine, f"{install} && ctr --namespace=k8s.io images import {IMAGE_ARCHIVE}")


def _boot_loader(machine: Machine, root: Path) -> None:
    release = image.kernel_release("running")
    options = "console=ttyS0 quiet mitigations=off net.ifnames=0"
    if machine.selinux:
        options += " security=selinux"
    write(root / "etc/default/grub", f'GRUB_DEFAULT=0\nGRUB_TIMEOUT=0\nGRUB_CMDLINE_LINUX="{options}"\n')
    write(
        root / "boot/grub/grub.cfg",
        f"linux /boot/vmlinuz-{release} root=UUID={image.ROOT_UUID} rw {options}\n"
        f"initrd /boot/initrd.img-{release}\nboot\n",
    )


def _network(machine: Machine, root: Path) -> None:
    write(
        root / "etc/systemd/network/lab.network",
        f"[Match]\nName=eth0\n\n[Network]\nAddress={machine.address}/{NETWORK.prefixlen}\nLinkLocalAddressing=no\n",
    )
    unit = "systemd-networkd.service"
    link(root / "etc/systemd/system/multi-user.target.wants" / unit, f"/usr/lib/systemd/system/{unit}")
