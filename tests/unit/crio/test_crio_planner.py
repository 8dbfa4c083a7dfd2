import random

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError

TOOLKIT = "/usr/bin/nvidia-container-runtime"
ALL = {"nri": True, "nvidia_runtime": True}
SITE = '[crio.runtime]\ncdi_spec_dirs = ["/opt/cdi"]\n\n[crio.nri]\nenable_nri = false\n'


def handler(name, **keys):
    return f"[crio.runtime.runtimes.{name}]\n" + "".join(
        f'{key} = "{value}"\n' for key, value in keys.items()
    )


def default(name):
    return f'[crio.runtime]\ndefault_runtime = "{name}"\n'


@pytest.mark.parametrize(("version", "writes"), [("1.26.0", True), ("1.29", True), ("v1.30.1-dev", False)])
def test_nri_is_written_only_where_it_is_off_by_default(etc, version, writes):
    assert etc.run(version, nri=True).after.as_live().sockets == ["/var/run/nri/nri.sock"]
    assert etc.drop_ins.exists() == writes


@pytest.mark.parametrize("folder", ["/var/run/cdi", "/run/cdi/"])
def test_a_list_that_has_our_folder_is_enough(etc, folder):
    etc.write("crio.conf", f'[crio.runtime]\ncdi_spec_dirs = ["{folder}"]\n')
    assert etc.run().text is None


def test_our_list_follows_the_admins_and_goes_once_it_is_not_needed(etc):
    for theirs, result in (
        ('["/a"]', ["/a", "/var/run/cdi"]),
        ("[]", ["/var/run/cdi"]),
        ('["/run/cdi", "/b"]', ["/run/cdi", "/b"]),
    ):
        etc.write("20-site", f"[crio.runtime]\ncdi_spec_dirs = {theirs}\n")
        assert etc.run().after.values["cdi_spec_dirs"] == result
    assert not etc.ours.exists()


def test_files_load_folder_by_folder_in_byte_order(etc):
    names = ["crio.conf", ".hidden", "10/z.toml", "10.conf", "10.conf~", "9", "B", "a"]
    for name in reversed(names):
        etc.write(name, "")
    assert [path.split("crio.conf.d/")[-1] for path in etc.files().texts][1:] == names[1:]


def test_the_handler_copies_the_default_one_and_follows_it(packaged):
    after = packaged.run(nvidia_runtime=True).after
    assert after.default_runtime == "crun"
    assert after.handlers["nvidia"] == {
        **after.handlers["crun"],
        "runtime_path": TOOLKIT,
        "runtime_type": "oci",
    }
    keys = {"runtime_type": "pod", "monitor_path": "/opt/conmonrs"}
    packaged.write("50", default("runc") + handler("runc", runtime_path="/opt/runc", **keys))
    assert packaged.run(nvidia_runtime=True).after.handlers["nvidia"] == {"runtime_path": TOOLKIT, **keys}


def test_a_virtual_machine_handler_is_no_model_and_no_other_program_is_copied(etc):
    crun = handler("crun", runtime_root="/run/c") + 'platform_runtime_paths = {"linux/amd64" = "/bin/crun"}\n'
    etc.write("50", default("kata") + handler("kata", runtime_type="vm") + crun)
    made = etc.run(nvidia_runtime=True).after.handlers["nvidia"]
    assert made == {"runtime_path": TOOLKIT, "runtime_root": "/run/c", "runtime_type": "oci"}


@pytest.mark.parametrize(("version", "name"), [("1.30", "runc"), ("1.31", "crun")])
def test_a_plain_copy_names_the_program_that_the_default_finds_on_path(etc, version, name):
    plain = {"nvidia_runtime": True, "nvidia_binary": None}
    with pytest.raises(GpunodeError, match=rf"Set runtime_path under \[crio.runtime.runtimes.{name}\]"):
        etc.run(version, **plain)
    made = etc.run(version, on_path={"runc": "/bin/runc", "crun": "/bin/crun"}, **plain).after.handlers[
        "nvidia"
    ]
    assert (made["runtime_path"], made["runtime_root"]) == (f"/bin/{name}", f"/run/{name}")


@pytest.mark.parametrize("name", ["50-admin.conf", "99-nvidia.toml"])
def test_another_nvidia_handler_is_left_alone_and_replaces_ours(packaged, name):
    packaged.run(nvidia_runtime=True)
    packaged.write(name, handler("nvidia", runtime_path="/opt/nvidia"))
    result = packaged.run(nvidia_runtime=True)
    assert result.after.handlers["nvidia"] == {"runtime_path": "/opt/nvidia"}
    assert f"runs /opt/nvidia, not {TOOLKIT}" in result.warnings[0]
    assert not packaged.ours.exists()


def test_the_default_changes_on_request_and_is_taken_back(packaged):
    first = packaged.run(nvidia_default=True)
    assert (first.after.default_runtime, first.warnings) == ("nvidia", [])
    assert packaged.run(nvidia_default=True).text == first.text
    assert "NVIDIA_VISIBLE_DEVICES" in packaged.run().warnings[0]
    after = packaged.run(nvidia_default=False).after
    assert (after.default_runtime, "nvidia" in after.handlers) == ("crun", True)
    packaged.run(nvidia_default=True)
    assert packaged.run(nvidia_runtime=False).text is None


def test_our_handler_stays_while_the_admin_makes_it_the_default(packaged):
    made = packaged.run(nvidia_runtime=True).after.handlers["nvidia"]
    packaged.write("50-admin", default("nvidia"))
    assert packaged.run(nvidia_runtime=True).after.handlers["nvidia"] == made
    result = packaged.run(present=False)
    assert result.after.handlers["nvidia"] == made
    assert "50-admin" in result.warnings[0]


def test_copies_that_only_stay_follow_their_originals_too(packaged):
    packaged.write("40", '[crio.runtime]\ncdi_spec_dirs = ["/old"]\n')
    packaged.run(nvidia_runtime=True)
    packaged.write("40", '[crio.runtime]\ncdi_spec_dirs = ["/new"]\n')
    packaged.write("50", handler("crun", monitor_path="/new/conmon"))
    after = packaged.run(cdi=None).after
    assert after.values["cdi_spec_dirs"] == ["/new", "/var/run/cdi"]
    assert (
        after.handlers["nvidia"].items() >= {"monitor_path": "/new/conmon", "runtime_path": TOOLKIT}.items()
    )


def test_unset_keeps_and_false_takes_back(packaged):
    packaged.write("20-site", SITE)
    text = packaged.run(**ALL).text
    assert packaged.run(cdi=None).text == text
    assert packaged.run(cdi=False, nri=False, nvidia_runtime=False).text is None


@pytest.mark.parametrize(
    ("name", "text", "flags", "message"),
    [
        ("99-site.conf", SITE, {}, "cdi_spec_dirs .*/99-site.conf is read later"),
        ("site/a", "[crio.nri]\nenable_nri = false", {}, "enable_nri .*/site/a is read later"),
        ("z", default("runc"), {}, "default_runtime .*/z is read later"),
        ("20", "", {"cdi-spec-dirs": ["/a,/b"]}, "the flag --cdi-spec-dirs"),
        ("20", "", {"enable-nri": ["0"]}, "the flag --enable-nri"),
        ("20", "[crio.nri]\nnri_disable_connections = true", {}, "/20 sets nri_disable_connections"),
        ("20", "[crio]\n\nroot = /var\n", {}, "/20 is not valid TOML.*line 3"),
        (
            "20",
            '[crio.nri]\n# enable_nri = 1\nenable_nri = "true"',
            {},
            "/20, line 3: enable_nri has to be true",
        ),
        ("20", "[crio.runtime]\ncdi_spec_dirs = [1]", {}, "/20, line 2: cdi_spec_dirs has to be a list"),
        ("20", "\n[[crio.runtime]]", {}, "/20, line 2: runtime has to be a table"),
        ("20", "[crio.nri]\n[crio.NRI]", {}, "/20 spells nri in two ways"),
        (".20.swp", b"b0VIM\0\0", {}, "/.20.swp, line 1, is not UTF-8"),
        ("20", SITE.encode("utf-16"), {}, "/20, line 1, is not UTF-8"),
        ("99-gpunode.conf", SITE, {}, "was not written by gpunode.k8s"),
        ("99-gpunode.conf", "# Written by gpunode.k8s, format 2.", {}, "newer gpunode.k8s"),
    ],
)
def test_a_refusal_names_its_cause_and_changes_nothing(packaged, name, text, flags, message):
    packaged.write(name, text)
    before = packaged.contents()
    with pytest.raises(GpunodeError, match=message):
        packaged.run(flags=flags, nri=True, nvidia_default=True)
    assert packaged.contents() == before


def test_a_default_without_a_handler_is_refused_unless_a_flag_gives_one(etc):
    etc.write("20", default("kata"))
    with pytest.raises(GpunodeError, match="/20 names the default runtime 'kata'"):
        etc.run()
    assert etc.run(flags={"runtimes": ["kata:/bin/kata:/run/vc:vm"]}).text is None


@pytest.mark.parametrize("target", ["/nowhere", "/tmp"])
def test_a_link_that_crio_cannot_read_is_refused(packaged, target):
    (packaged.drop_ins / "link").symlink_to(target)
    with pytest.raises(GpunodeError, match="link as a config file and fails"):
        packaged.run()


@pytest.mark.parametrize(
    ("version", "wanted", "message"),
    [
        ("1.24.6", {}, "CDI needs CRI-O 1.25 or later, and this is 1.24"),
        ("1.25.0", {"nri": True}, "NRI needs CRI-O 1.26"),
        ("1.3", {}, "YAML reads a bare 1.30 as 1.3"),
    ],
)
def test_a_version_that_cannot_work_is_refused(etc, version, wanted, message):
    with pytest.raises(GpunodeError, match=message):
        etc.run(version, **wanted)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + SITE.replace("\n", "  # é\r\n"),
        SITE.replace("crio", "CRIO").replace("enable_nri", "Enable_NRI"),
        "crio = {runtime.cdi_spec_dirs = ['/opt/cdi'], nri = {enable_nri = false}}",
    ],
)
def test_spelling_makes_no_difference(etc, text):
    etc.write("20", SITE)
    clean = etc.run(**ALL).text
    etc.write("20", text)
    assert etc.run(**ALL).text == clean


def test_any_config_converges_keeps_the_rest_and_is_restored(etc):
    choose = random.Random(4)
    parts = [
        SITE,
        default("crun"),
        handler("runc", monitor_path="/m"),
        handler("crun", runtime_root="/r"),
        "",
    ]
    for _ in range(30):
        for name in ("crio.conf", "10", "20/a", "30.bak"):
            etc.write(name, choose.choice(parts))
        original = etc.contents()
        wanted = {name: choose.choice([True, False, None]) for name in ("cdi", "nri", "nvidia_runtime")}
        first, second = etc.run(**wanted), etc.run(**wanted)
        before, after = first.before, first.after
        assert first.needed.lacking(after.as_live()) == []
        assert (second.text, second.before) == (first.text, second.after)
        assert {name: after.handlers[name] for name in before.handlers} == before.handlers
        asked = {"cdi_spec_dirs": wanted["cdi"], "enable_nri": wanted["nri"]}
        assert all(after.values[key] == value for key, value in before.values.items() if not asked.get(key))
        assert set(before.values["cdi_spec_dirs"]) <= set(after.values["cdi_spec_dirs"])
        assert etc.run(present=False).after == before
        assert etc.contents() == original


def test_the_operators_toolkit_becomes_the_default_only_on_request(packaged):
    program = "/usr/local/nvidia/toolkit/nvidia-container-runtime"
    packaged.write("crio.conf", handler("nvidia", runtime_path=program))
    with pytest.raises(GpunodeError, match="GPU Operator's toolkit"):
        packaged.run(nvidia_default=True, default_is_implied=True)
    assert packaged.run(nvidia_default=True).after.default_runtime == "nvidia"
