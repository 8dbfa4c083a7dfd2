"""Plans on real files, which the lab's stand-in for k3s then renders as a start would."""

import tomllib
from dataclasses import replace

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.containerd.node import Snapshot
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.distributions.rancher import (
    Startup,
    drop_ins,
    templates,
)
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config.containerd.config_file import (
    ContainerdRelease,
)
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config.containerd.effective import (
    ContainerdConfig,
    load,
)
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config.contract import DesiredConfig
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config.rancher import planner
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config.rancher.rendering import Template
from lab.flavours.rancher import program

TOOLKIT = "/usr/bin/nvidia-container-runtime"
V2, V3, DROP_IN = "config.toml.tmpl", "config-v3.toml.tmpl", "config-v3.toml.d/99-gpunode.toml"
CRI2, CRI3 = 'plugins."io.containerd.grpc.v1.cri"', 'plugins."io.containerd.cri.v1.runtime"'
BASE = '{{ template "base" . }}\n'
KATA = f'{BASE}[{CRI2}.containerd.runtimes.kata]\nruntime_type = "io.containerd.kata.v2"\n'
WHOLE = f"version = 2\n[{CRI2}]\nenable_cdi = true\n"
USUAL = DesiredConfig(cdi=True, nri=False, nvidia_runtime=True, nvidia_binary=TOOLKIT, nvidia_default=False)
NO_TOOLKIT = replace(USUAL, nvidia_binary=None)
NOTHING = DesiredConfig(cdi=None, nri=False, nvidia_runtime=False, nvidia_binary=None, nvidia_default=False)


class Node:
    def __init__(self, folder, release, imports, files):
        self.folder, self.release, self.imports = folder, ContainerdRelease.parse(release), imports
        self.config, self.options = folder / "config.toml", folder / "99-gpunode.yaml"
        for name, text in files.items():
            self.write(name, text)

    def write(self, name, text):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_bytes(text.encode())

    def files(self):
        found = (path for path in self.folder.rglob("*") if path.is_file() and path != self.config)
        return {str(path.relative_to(self.folder)): path.read_bytes().decode() for path in found}

    def snapshot(self):
        return Snapshot.take(
            str(self.config), [*templates(str(self.config)), *drop_ins(str(self.config)), str(self.options)]
        )

    def start(self, toolkit=None):
        found, default = {"nvidia": toolkit} if toolkit else {}, "nvidia" if self.options.exists() else None
        self.config.write_text(program.render(self.folder, self.release.major, self.imports, found, default))
        return ContainerdConfig(load(self.snapshot(), self.release), self.release).settings()

    def play(self, wanted, **startup):
        usual = Startup(["/usr/bin"], None, str(self.options), None, None)
        files = planner.RancherLayout(self.snapshot(), self.release)
        plan = planner.plan("k3s", files, replace(usual, **startup), wanted)
        for change in plan.changes:
            change.make()
        return plan


@pytest.fixture
def node(tmp_path):
    def node(release="2.1", files=(), imports=False, started=True):
        made = Node(tmp_path, release, imports, dict(files))
        if started:
            made.start()
        return made

    return node


@pytest.mark.parametrize("imports", [False, True])
@pytest.mark.parametrize("started", [False, True])
def test_with_containerd_2_and_the_toolkit_no_file_is_needed(node, imports, started):
    plan = node(imports=imports, started=started).play(replace(USUAL, nri=True))
    after = plan.result.after
    assert (plan.changes, after.cdi, after.nri, sorted(after.runtimes)) == (
        [],
        True,
        True,
        ["nvidia", "runc"],
    )


@pytest.mark.parametrize("started", [True, False])
@pytest.mark.parametrize(
    ("release", "imports", "files", "place"),
    [
        ("2.1", True, {}, DROP_IN),
        ("2.3", True, {V2: KATA}, "config.toml.d/99-gpunode.toml"),
        ("2.1", False, {}, V3),
        ("2.1", False, {V2: KATA}, V2),
        ("2.1", False, {V2: KATA.replace("\n", "\r\n")}, V2),
        ("2.1", False, {V2: KATA, V3: BASE.strip()}, V3),
        ("1.7", False, {}, V2),
        ("1.7", False, {V2: KATA, V3: "not read"}, V2),
    ],
)
def test_a_handler_without_the_toolkit(node, release, imports, files, place, started):
    k3s, wanted = node(release, files, imports, started), replace(NO_TOOLKIT, cdi=release != "1.7")
    if imports and not started:
        place = V2 if files else V3

    plan = k3s.play(wanted)

    assert [change.path for change in plan.changes] == [str(k3s.folder / place)] == plan.edited + plan.files
    assert not k3s.play(wanted).changes
    assert k3s.start() == plan.result.after or not started
    assert k3s.start().runtimes["nvidia"] == k3s.start().runtimes["runc"]
    assert not k3s.play(replace(wanted, nvidia_runtime=None)).changes
    # A toolkit that someone installs by hand must not stop the next start.
    assert k3s.start(TOOLKIT).runtimes["nvidia"]["options"]["BinaryName"] == TOOLKIT
    k3s.play(NOTHING)
    assert k3s.files() == files
    assert "nvidia" not in k3s.start().runtimes


def test_tables_that_the_admin_adds_to_our_template_stay(node):
    k3s = node()
    k3s.play(NO_TOOLKIT)
    k3s.write(V3, k3s.files()[V3] + "[debug]\nlevel = 'warn'\n")
    k3s.start()

    k3s.play(USUAL)

    assert k3s.files()[V3].endswith(f"{BASE}[debug]\nlevel = 'warn'\n")


def test_a_toolkit_off_the_units_path_gets_a_handler_of_ours(node):
    k3s = node()
    k3s.play(USUAL, search_path=["/opt/bin"])
    assert k3s.start().runtimes["nvidia"]["options"] == {"BinaryName": TOOLKIT, "SystemdCgroup": False}


def test_a_whole_template_on_1_7_gets_nri_and_the_handler(node):
    k3s = node("1.7", {V2: WHOLE})

    k3s.play(replace(USUAL, nri=True))

    now = k3s.start(TOOLKIT)
    assert (now.cdi, now.nri, sorted(now.runtimes)) == (True, True, ["nvidia", "runc"])
    k3s.play(USUAL)
    assert not k3s.start(TOOLKIT).nri


def test_our_drop_in_turns_cdi_on_and_the_legacy_mode_leaves_it_on(node):
    off = {"config-v3.toml.d/10.toml": f"version = 3\n[{CRI3}]\nenable_cdi = false\ncdi_spec_dirs = ['/x']\n"}
    k3s = node(files=off, imports=True)

    k3s.play(USUAL)

    now = k3s.start(TOOLKIT)
    assert (now.cdi, now.spec_dirs) == (True, ["/x", "/var/run/cdi"])
    assert tomllib.loads(k3s.files()[DROP_IN])["version"] == 3
    assert not k3s.play(replace(USUAL, cdi=None)).changes


def test_the_default_is_an_option_and_is_taken_back(node):
    k3s, wanted = node(), replace(USUAL, nvidia_default=True)
    assert not k3s.play(wanted, default_runtime="nvidia").changes

    assert k3s.play(wanted).files == [str(k3s.options)]
    assert k3s.start(TOOLKIT).default_runtime == "nvidia"
    assert not k3s.play(wanted).changes

    assert k3s.play(USUAL, default_runtime="crun").result.after.default_runtime == "crun"
    assert k3s.files() == {}


OWN_HANDLER = f'{BASE}[{CRI3}.containerd.runtimes."nvidia"]\nruntime_type = "io.containerd.runc.v2"\n'
LATER = {"config-v3.toml.d/zz.toml": f"version = 3\n[{CRI3}]\nenable_cdi = false\n"}


@pytest.mark.parametrize(
    ("shape", "wanted", "startup", "message"),
    [
        (("1.7",), USUAL, {}, "Upgrade to k3s 1.31.6, 1.32.2 or later, or set gpunode_cdi_enabled: false"),
        (("1.6", {V2: WHOLE}), USUAL, {}, "brings containerd 1.6"),
        (("1.7", {V2: f"version = 2\n[{CRI2}]\n"}), USUAL, {}, f"Set enable_cdi = true under [{CRI2}] there"),
        (("2.1", {V3: OWN_HANDLER}), USUAL, {}, "Delete yours from the template"),
        (("2.1", LATER, True), USUAL, {}, "zz.toml overrides what k3s needs for GPUs. Set enable_cdi = true"),
        (("2.1",), replace(NO_TOOLKIT, nvidia_default=True), {}, "does not start with nvidia as its default"),
        (
            ("2.1",),
            replace(USUAL, nvidia_default=True),
            {"overruled_by": "the flag"},
            "the flag would overrule",
        ),
        (("2.1", {V3: f"{BASE}# BEGIN gpunode.k8s, format 1\n"}), USUAL, {}, "are not one pair"),
        (("2.1", {V3: f"{BASE}# BEGIN gpunode.k8s, format 2\n# END gpunode.k8s"}), USUAL, {}, "a newer"),
        (("2.1", {V3: f"{BASE}\n[debug\n"}, False, False), USUAL, {}, "valid TOML at line 3"),
        (("2.1", {V3: f"disabled_plugins = ['cri']\n{BASE}"}), USUAL, {}, "Set disabled_plugins = [] in"),
    ],
)
def test_refusals(node, shape, wanted, startup, message):
    with pytest.raises(GpunodeError) as raised:
        node(*shape).play(wanted, **startup)
    assert message in str(raised.value)


def test_a_template_that_ours_shadows_is_not_passed_over(node):
    k3s = node()
    k3s.play(NO_TOOLKIT)
    k3s.write(V2, KATA)
    with pytest.raises(GpunodeError, match=r"config\.toml\.tmpl is ignored"):
        k3s.play(NO_TOOLKIT)


def test_only_lines_that_are_always_rendered_show_a_pending_edit():
    text = "a = 1\nb = {{ .B }}\n{{- if .C }}\nc = 1\n{{ range .D }}d{{ end }}\n"
    text += "{{ end -}}\n{{/* x\n}} */}}\ne = 1\n"
    assert not Template("t", text).is_newer_than("a = 1\nb = 2\ne = 1\n")
    assert Template("t", text).is_newer_than("a = 1\nb = 2\ne = 2\n")


@pytest.mark.parametrize("toolkit", [TOOLKIT, None])
def test_a_machine_image_shows_the_handler_that_its_first_start_brings(node, toolkit):
    image = node("1.7", started=False)
    startup = Startup(["/usr/bin"], toolkit, str(image.options), None, None)

    def handlers():
        files = planner.RancherLayout(image.snapshot(), image.release)
        return sorted(planner.as_it_stands("k3s", files, startup).runtimes)

    assert ("nvidia" in handlers()) == bool(toolkit)
    image.play(replace(USUAL, cdi=None, nvidia_binary=toolkit), toolkit_runtime=toolkit)
    assert handlers() == sorted(image.start(toolkit).runtimes) == ["nvidia", "runc"]


@pytest.mark.parametrize(("action", "message"), [("if .X", "has no"), ("end", "closes nothing")])
def test_a_block_without_its_pair_is_reported_with_its_line(action, message):
    paired = BASE + "{{ if .Y }}{{ else if .Z }}{{- end }}\n"
    Template(V3, paired).check_blocks_end()
    with pytest.raises(GpunodeError, match=f"line 3: .*{message}"):
        Template(V3, f"{paired}{{{{ {action} }}}}\n").check_blocks_end()
