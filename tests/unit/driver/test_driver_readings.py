"""What the driver role reads from a node's files and programs."""

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.cri.containers import Container
from ansible_collections.gpunode.k8s.plugins.module_utils.driver import dkms, fabric, modules, secure_boot
from ansible_collections.gpunode.k8s.plugins.module_utils.gpu import pci
from ansible_collections.gpunode.k8s.plugins.module_utils.host import reload_risk
from ansible_collections.gpunode.k8s.plugins.module_utils.maintenance import holders

UBUNTU = ["6.8.0-9-generic", "6.8.0-90-generic", "6.8.0-90-generic-64k", "6.11.0-1-generic"]
EL = ["5.14.0-570.el9.x86_64", "5.14.0-570.12.1.el9_6.x86_64"]
SAVED = {"etc/default/grub": "GRUB_DEFAULT=saved\r\n"}
SECURE_BOOT = "sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
LOCKDOWN = "sys/kernel/security/lockdown"


def lay_out(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


@pytest.mark.parametrize(
    ("installed", "files", "expected"),
    [
        ([], {}, []),
        (UBUNTU, {"boot/vmlinuz-9-rescue": ""}, UBUNTU[3:]),
        (EL, {}, EL[1:]),
        (UBUNTU, {"etc/default/grub": "#GRUB_DEFAULT=2\nGRUB_DEFAULT=0 # The first.\n"}, UBUNTU[3:]),
        (
            UBUNTU,
            {"etc/default/grub": 'GRUB_DEFAULT="Advanced>Ubuntu, with Linux 6.8.0-9-generic"'},
            UBUNTU[:1],
        ),
        (
            UBUNTU,
            {"etc/default/grub.d/a.cfg": "GRUB_DEFAULT='1>gnulinux-6.8.0-90-generic-advanced-ab'"},
            UBUNTU[1:2],
        ),
        (UBUNTU, {"etc/default/grub": 'GRUB_DEFAULT="1>2"'}, UBUNTU),
        (
            UBUNTU,
            {"etc/default/grub.d/a.cfg": 'GRUB_FLAVOUR_ORDER="oem generic-64k $GRUB_FLAVOUR_ORDER"'},
            UBUNTU[2:3],
        ),
        (EL, {**SAVED, "boot/grub2/grubenv": f"saved_entry=0af3-{EL[0]}\n####"}, EL[:1]),
        (EL, {**SAVED, "boot/grub2/grubenv": f"saved_entry=0af3-{EL[1]}\nnext_entry=0af3-{EL[0]}\n"}, EL),
        (EL, {**SAVED, "boot/grub2/grubenv": "saved_entry=0af3-4.18.0-gone\nnext_entry=\n"}, EL[1:]),
    ],
)
def test_the_kernel_that_boots_next(tmp_path, installed, files, expected):
    images = {path: "" for k in installed for path in (f"boot/vmlinuz-{k}", f"lib/modules/{k}/modules.dep")}
    assert modules.next_to_boot(lay_out(tmp_path, {**images, **files})) == expected


@pytest.mark.parametrize(
    ("files", "enforced"),
    [
        ({}, False),
        ({SECURE_BOOT: "\x06\0\0\0\0"}, False),
        ({SECURE_BOOT: "\x06\0\0\0\x01"}, True),
        ({SECURE_BOOT: "\x06\0\0\0\x01", LOCKDOWN: "[none] integrity confidentiality\n"}, False),
        ({LOCKDOWN: "none [integrity] confidentiality\n"}, True),
        ({LOCKDOWN: "[none] integrity\n", "sys/module/module/parameters/sig_enforce": "Y\n"}, True),
    ],
)
def test_whether_signatures_are_enforced(tmp_path, files, enforced):
    assert secure_boot.enforced(lay_out(tmp_path, files)) is enforced


def test_only_gpus_outside_their_fabric_are_waited_for():
    rows = [
        "a, Completed, Success",
        "b, In Progress, [N/A]",
        "c, [N/A], [N/A]",
        "d, Completed, Unknown Error",
        "e, N/A, N/A",
    ]
    assert fabric.unready("\n".join(rows)) == {"b": "In Progress", "d": "Unknown Error"}


def test_the_compilers_error_is_found_in_a_long_log():
    noise = ["  CC [M]  nvidia/nv.o", "cc -Werror " + "-Ifolder " * 99] * 50
    error = "nvidia/nv-pci.c:237:9: error: too few arguments to function 'pci_resize_resource'"
    shown = dkms.excerpt("\n".join(["make: Entering", *noise, error, *noise, "make: *** [modules] Error 2"]))
    assert shown.splitlines() == ["make: Entering", error, "make: *** [modules] Error 2"]


@pytest.mark.parametrize(
    ("device", "vpd", "switched"), [("0x2901", "SW_MNG", True), ("0x2901", "NIC", False)]
)
def test_a_b200_board_is_known_by_its_management_ports(tmp_path, device, vpd, switched):
    gpu = {"a/vendor": "0x10de", "a/class": "0x030200", "a/device": device}
    files = {**gpu, "b/vendor": "0x15b3", "b/vpd": f"..{vpd}..", "c/vendor": "0x15b3"}
    assert pci.scan(lay_out(tmp_path, files)).switched is switched


def test_a_process_with_a_gpu_open_is_named_unless_its_unit_is_to_be_stopped(tmp_path):
    for pid, target, unit in (
        (7, "/dev/nvidia3", "job"),
        (8, "/dev/nvidiactl", "daemon"),
        (9, "/dev/null", "job"),
    ):
        lay_out(tmp_path / str(pid), {"comm": "python3\n", "cgroup": f"0::/{unit}.service\n", "fd/0": ""})
        (tmp_path / f"{pid}/fd/5").symlink_to(target)
        (tmp_path / f"{pid}/exe").symlink_to("/usr/bin/python3")
    assert list(holders.holding(["daemon.service"], tmp_path)) == [holders.Holder("process 7 (python3)", {3})]


def test_a_privileged_container_counts_only_with_the_drivers_libraries(tmp_path):
    privileged = {"process": {"capabilities": {"bounding": ["CAP_SYS_ADMIN"]}}}
    lay_out(tmp_path, {f"{pid}/root/dev/nvidia0": "" for pid in (1, 2, 3)})
    lay_out(tmp_path, {"3/mountinfo": "/usr/lib/libcuda.so.595.91.07", "4/root/dev/null": ""})
    containers = [
        Container("job", 1, {}),
        Container("cni", 2, privileged),
        Container("root-job", 3, privileged),
        Container("web", 4, {}),
    ]
    assert [user.name for user in holders.given(containers, tmp_path)] == [
        "container job",
        "container root-job",
    ]


@pytest.mark.parametrize(
    ("allowed", "granted"),
    [
        ([], True),
        (["/dev/char/195:3 rw", "/dev/char/1:3 rwm"], True),
        (["char-195 rwm"], True),
        (["/dev/char/195:30 rw", "/dev/char/195:255 rw"], False),
        (["char-* m", "/dev/char/1:3 rwm"], False),
    ],
)
def test_whether_systemd_knows_a_containers_gpu(allowed, granted):
    assert reload_risk.grants("".join(f"DeviceAllow={it}\n" for it in allowed), [3]) is granted
