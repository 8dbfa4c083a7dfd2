"""Applying the specs where the runtime will not. Replies are compared with bytes packed by hand."""

import pytest
from unit.nri.fake_runtime import container, pack, unpack
from unit.nri.specs import CAPS, COMMON, GPU, LIBRARY, NODES, PLUGIN, nodes, write_spec

from gpunode.module_utils.base.errors import GpunodeError
from gpunode.module_utils.cdi.registry import resolve
from gpunode.module_utils.nri.edits import Present, describe, honours_cdi_devices, was_given
from gpunode.nri import adjustment, api_pb2

NULL = {"path": "/dev/nvidia0", "hostPath": "/dev/null"}
NUMBERED = {"path": "/dev/absent-on-the-host", "type": "c", "major": 226, "minor": 128}


@pytest.fixture
def inject(tmp_path):
    def inject(*devices, common=None, has=b""):
        write_spec(tmp_path, GPU, {str(n): edits for n, edits in enumerate(devices)}, common)
        present = adjustment.present_in(api_pb2.Container.FromString(has))
        return unpack(adjustment.direct(resolve([tmp_path]).devices, present).SerializeToString())

    return inject


def device(path, major, minor, mode, *owners):
    wrapped = (
        (number, pack((1, value)) if value else b"") for number, value in enumerate((mode, *owners), 5)
    )
    return pack((1, path), (2, "c"), (3, major), (4, minor), *wrapped)


def test_gives_nodes_mounts_variables_and_hooks(inject):
    names = ("prestart", "createRuntime", "createContainer", "startContainer", "poststart", "poststop")
    hooks = [
        {"hookName": n, "path": f"/{n}", "args": ["a", "b"], "env": ["K=v"], "timeout": 5} for n in names
    ]

    found = inject({"deviceNodes": [NULL], "env": ["A=b=c"], "hooks": hooks}, common=COMMON)

    assert found == {
        3: [pack((1, LIBRARY[0]), (3, LIBRARY[1]), (4, "ro", "rbind"))],
        4: [pack((1, "NVIDIA_VISIBLE_DEVICES"), (2, "void")), pack((1, "A"), (2, "b=c"))],
        5: [
            pack(
                *(
                    (number, pack((1, f"/{name}"), (2, "a", "b"), (3, "K=v"), (4, pack((1, 5)))))
                    for number, name in enumerate(names, 1)
                )
            )
        ],
        6: [pack((1, device("/dev/nvidiactl", 1, 5, 0o666), device("/dev/nvidia0", 1, 3, 0o666)))],
    }


def test_common_edits_come_once_and_a_later_item_replaces_an_earlier(inject):
    hook = {"hookName": "createContainer", "path": "/hook"}
    later = {"env": ["NVIDIA_VISIBLE_DEVICES=1"], "mounts": [{"containerPath": LIBRARY[0], "hostPath": "/b"}]}

    found = inject(nodes("/dev/a"), nodes("/dev/a") | later, common=COMMON | {"hooks": [hook]})

    assert found[3] == [pack((1, LIBRARY[0]), (3, "/b"))]
    assert found[4] == [pack((1, "NVIDIA_VISIBLE_DEVICES"), (2, "1"))]
    assert found[5] == [pack((3, pack((1, "/hook"))))]
    assert len(unpack(found[6][0])[1]) == 2


def test_two_files_give_a_shared_item_once(inject, tmp_path):
    write_spec(tmp_path, PLUGIN, {"1": nodes("/dev/b")}, COMMON)

    found = inject(nodes("/dev/a"), common=COMMON)

    assert (len(found[3]), len(found[4]), len(unpack(found[6][0])[1])) == (1, 1, 3)


def test_leaves_out_what_the_device_plugin_gave(inject):
    has = container(nodes=["/dev/nvidiactl"], mounts=[LIBRARY], env=COMMON["env"])
    has += pack((10, pack((3, pack((1, "/hook"), (2, "x"))))))
    common = COMMON | {"hooks": [{"hookName": "createContainer", "path": "/hook", "args": ["x"]}]}

    found = inject({"deviceNodes": [NULL]}, common=common, has=has)

    assert found == {6: [pack((1, device("/dev/nvidia0", 1, 3, 0o666)))]}


@pytest.mark.parametrize(
    ("node", "groups", "expected"),
    [
        ({}, [], (0o666,)),
        ({"fileMode": 0o20600}, [], (0o666,)),
        ({"fileMode": 0o400}, [], (0o444,)),
        ({"fileMode": 0o660, "uid": 0, "gid": 44}, [0], (0o660, 0, 44)),
        ({"fileMode": 0o660, "uid": 0, "gid": 44, "permissions": "rw"}, [44], (0o666, 0, 44)),
    ],
)
def test_a_user_whom_cdi_would_let_in_can_open_the_node(inject, node, groups, expected):
    found = inject({"deviceNodes": [NUMBERED | node], "additionalGids": groups})

    assert found[6] == [pack((1, device(NUMBERED["path"], 226, 128, *expected)))]


@pytest.mark.parametrize(
    ("edits", "reason"),
    [
        ({"deviceNodes": [{"path": "/dev/absent-on-the-host"}]}, "absent-on-the-host: No such file"),
        ({"deviceNodes": [NULL | {"hostPath": "/proc/self"}]}, "/proc/self is not the device node"),
        ({"deviceNodes": [NULL | {"type": "b"}]}, "/dev/null is not the device node"),
        ({"deviceNodes": [NULL | {"type": "p"}]}, "the type p for /dev/nvidia0, which NRI cannot"),
        ({"deviceNodes": [NULL | {"permissions": "r"}]}, "the permissions r for"),
        ({"deviceNodes": [NULL], "additionalGids": [44]}, "the additional group 44"),
        ({"intelRdt": {"closID": "a"}}, "intelRdt"),
        ({"netDevices": [{"hostInterfaceName": "a", "name": "b"}]}, "netDevices"),
        ({"env": ["-PATH=x"]}, "the name -PATH"),
    ],
)
def test_refuses_what_it_cannot_give_as_specified(inject, edits, reason):
    with pytest.raises(GpunodeError, match=reason):
        inject(edits)


@pytest.mark.parametrize(
    ("name", "honouring", "ignoring"),
    [
        (
            "containerd",
            "1.7.30 v1.7.100 v1.7.30-k3s1 1.7.31~ds1 v2.1.0 2.1.9+unknown v2.2.0-rc.1 v2.10.0 v3.0.0",
            "1.7.3 v1.7.27-k3s1 1.7.24~ds1 1.7.29 v1.7.30-rc.1 v2.0.11 v2.1.0-beta.0 2.1.0~rc1 2.1 9f3c1ab",
        ),
        ("cri-o", "1.34.0 1.36.3", "1.4.0 1.33.9 1.34.0-dev"),
        ("other", "", "9.9.9"),
    ],
)
def test_which_runtimes_take_cdi_devices(name, honouring, ignoring):
    versions = [*honouring.split(), *ignoring.split(), ""]

    assert [version for version in versions if honours_cdi_devices(name, version)] == honouring.split()


def test_a_spec_that_has_grown_does_not_make_a_served_container_look_missed(tmp_path):
    grown = nodes(NODES[2], *CAPS[0])
    write_spec(tmp_path, GPU, {"all": grown, "2:0": grown, "0": nodes(NODES[0])}, COMMON)
    present = Present(nodes=frozenset({NODES[2], *CAPS[1]}), mounts=frozenset({LIBRARY}))

    given = [name for name, each in resolve([tmp_path]).devices.items() if was_given(present, name, each)]

    assert given == [f"{GPU}=all"]


def test_containerd_2_0_is_shown_under_its_real_name():
    assert describe("v2", "v2.0.4") == "containerd v2.0.4"
