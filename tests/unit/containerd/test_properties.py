"""Whatever the file looks like, nothing unrelated changes, and absent restores the meaning."""

import itertools
import json
import re
import tomllib

from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.containerd.node import Snapshot
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config.containerd.config_file import (
    ContainerdRelease,
)
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config.containerd.planner import plan
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config.contract import DesiredConfig
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config.toml_document import leaves

OLD, NEW, NRI = "io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime", "io.containerd.nri.v1.nri"
LAYOUTS = [
    ("1.7", 1, "cri", "nri"),
    ("1.7", 2, OLD, NRI),
    ("2.1", 2, OLD, NRI),
    ("2.1", 3, NEW, NRI),
    ("2.3", 2, OLD, NRI),
    ("2.3", 4, NEW, NRI),
]
OURS = {"enable_cdi", "cdi_spec_dirs", "disable", "disabled_plugins", "nvidia", "default_runtime_name"}


def some(rng, **table):
    return {name: value for name, value in table.items() if rng.random() < 0.6 and value != {}}


def make_data(rng, version, cri, nri):
    flag = rng.choice([True, False])
    runc = {"runtime_type": "io.containerd.runc.v2", **some(rng, options={"SystemdCgroup": flag})}
    crun = {**runc, "options": {"BinaryName": "crun", "SystemdCgroup": not flag}}
    handlers = rng.choice(
        [
            some(rng, default_runtime_name="runc", runtimes={"runc": runc}),
            {"default_runtime_name": "crun", "runtimes": {"runc": runc, "crun": crun}},
        ]
    )
    cri_table = some(
        rng,
        enable_cdi=rng.choice([True, False]),
        cdi_spec_dirs=rng.sample(["/etc/cdi", "/opt/a, #b", "/var/run/cdi"], rng.randint(0, 3)),
        cni={"conf_dir": "[x] = 'y' # \"z\""},
        containerd=handlers,
    )
    plugins = some(rng, **{cri: cri_table, nri: some(rng, disable=flag, socket_path="/run/n.sock")})
    disabled = rng.sample(["cri" if version == 1 else OLD, nri, "io.containerd.x.v1.y"], rng.randint(0, 2))
    return {"version": version, **some(rng, oom_score=-9, disabled_plugins=disabled), "plugins": plugins}


class Writer:
    """Spells data as TOML in a random mix of headers, dotted keys and inline tables."""

    def __init__(self, rng):
        self.rng = rng
        self.numbers = itertools.count()

    def end(self):
        return self.rng.choice(["\n", "\n\n", f"  # note {next(self.numbers)}, 'a' [b]\n"])

    def key(self, key):
        quotes = (self.rng.choice(['"', "'"] if "." in name else ["", "", '"']) for name in key)
        return ".".join(quote + name + quote for quote, name in zip(quotes, key, strict=True))

    def value(self, value, inline=False):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{self.key([k])} = {self.value(v, True)}" for k, v in value.items()) + "}"
        if isinstance(value, list) and not inline and self.rng.random() < 0.5:
            return "[" + self.end() + "".join(f"  {json.dumps(item)},{self.end()}" for item in value) + "]"
        return json.dumps(value)

    def sections(self, key, table):
        lines, below = "", []
        for name, value in table.items():
            style = (
                self.rng.choice(["header"] * 4 + ["dotted", "inline"]) if isinstance(value, dict) else None
            )
            if style == "header":
                below += self.sections((*key, name), value)
                continue
            for leaf, inner in leaves((name,), value) if style == "dotted" else [((name,), value)]:
                lines += f"{'  ' * len(key)}{self.key(leaf)} = {self.value(inner)}{self.end()}"
        if key and (lines or self.rng.random() < 0.5):
            lines = f"[{self.key(key)}]{self.end()}{lines}"
        return [lines, *below]

    def text(self, data):
        top, *tables = self.sections((), data)
        self.rng.shuffle(tables)
        text = "".join([top, *tables]).removesuffix(self.rng.choice(["", "\n"]))
        return text.replace("\n", self.rng.choice(["\n", "\r\n"]))


def run(text, release, wanted):
    result = plan(Snapshot("/c.toml", {"/c.toml": text}, {}), ContainerdRelease.parse(release), wanted)
    return (result.changes[0].after if result.changes else text), result.after


def unrelated(text):
    """Leaves out runc's type, which 1.7 needs spelt out beside another handler."""
    values = leaves((), tomllib.loads(text))
    return {k: v for k, v in values if not OURS & set(k) and k[-2:] != ("runc", "runtime_type")}


def comments(text):
    return re.findall(r"# note [^\r\n]*", text)


SWITCH = st.sampled_from([True, False, None])
WISHES = st.builds(
    DesiredConfig,
    cdi=SWITCH,
    nri=SWITCH,
    nvidia_runtime=SWITCH,
    nvidia_default=SWITCH,
    nvidia_binary=st.sampled_from([None, "/usr/bin/nvidia-container-runtime", '/opt/a "b"\\c']),
).filter(lambda wanted: not (wanted.nvidia_default and wanted.nvidia_runtime is False))


def check_handlers(wanted, first, before, after):
    """`first` is what the admin's own file means."""
    assert after.runtimes["runc"]["runtime_type"] == "io.containerd.runc.v2"
    if wanted.nvidia_default:
        assert after.default_runtime == "nvidia"
    elif False in (wanted.nvidia_default, wanted.nvidia_runtime):
        assert after.default_runtime == first.default_runtime
    else:
        assert after.default_runtime == before.default_runtime
    if wanted.nvidia_runtime or wanted.nvidia_default:
        model = first.runtimes[first.default_runtime].get("options", {})
        binary = {"BinaryName": wanted.nvidia_binary} if wanted.nvidia_binary else {}
        assert after.runtimes["nvidia"].get("options", {}) == {**model, **binary}
    else:
        kept = before.runtimes.get("nvidia") if wanted.nvidia_runtime is None else None
        assert after.runtimes.get("nvidia") == kept


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.randoms(use_true_random=True), st.sampled_from(LAYOUTS), st.lists(WISHES, min_size=1, max_size=4))
def test_only_our_keys_change_and_absent_restores_them(rng, layout, wishes):
    release, *names = layout
    text = original = Writer(rng).text(make_data(rng, *names))
    text, first = run(text, release, DesiredConfig(cdi=None))
    after = first
    for wanted in wishes:
        before, (text, after) = after, run(text, release, wanted)
        assert after.cri
        assert after.cdi == {True: True, False: first.cdi, None: before.cdi}[wanted.cdi]
        assert after.nri == {True: True, False: first.nri, None: before.nri}[wanted.nri]
        check_handlers(wanted, first, before, after)
        assert unrelated(text) == unrelated(original)
        assert comments(text) == comments(original)
        assert run(text, release, wanted)[0] == text
    text, _ = run(text, release, DesiredConfig(present=False))
    assert dict(leaves((), tomllib.loads(text))) == dict(leaves((), tomllib.loads(original)))
    assert comments(text) == comments(original)
    assert "gpunode" not in text
