"""The reader of config.yaml."""

import json
import random

import pytest
import yaml

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.distributions import rancher

CLEAN = 'token: "s3cret"\nnode-name: gpu-1\nkubelet-arg:\n  - "root-dir=/data/k"\n  - v=2\n'
OPTIONS = yaml.safe_load(CLEAN)


@pytest.fixture
def read(tmp_path):
    def read(text, name):
        (tmp_path / "config.yaml").write_bytes(text.encode())
        return rancher.read(tmp_path / "config.yaml", name)

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "--- # ours\n# node-name: old\n" + CLEAN.replace("\n", "  # it's so\n\n"),
        "".join(f"  {line}\n" for line in CLEAN.splitlines()),
        "'node-name' : 'gpu-1'\nkubelet-arg: [\n  'root-dir=/data/k', # why\n  v=2,\n]",
        "node-name:\n  gpu-1\nkubelet-arg:\n- root-dir=/data/k\n- v=2\nnotes: |\n  node-name: other\n",
        "a: &name gpu-1\nnode-name: *name\nkubelet-arg:\n- >\n  root-dir=/data/k\n- !!str v=2\n",
        "{node-name: gpu-1, kubelet-arg: [root-dir=/data/k, v=2]}\n---\nnode-name: unread\n",
        CLEAN.replace(": ", ":\t").replace("\n", "\t# note\n\t\n"),
        json.dumps(OPTIONS, indent="\t"),
        json.dumps(OPTIONS),
        json.dumps(OPTIONS, indent=2),
    ],
)
def test_every_spelling_gives_the_same_values(read, text):
    assert read(text, "node-name") == [(False, ["gpu-1"])]
    assert read(text, "kubelet-arg") == [(False, ["root-dir=/data/k", "v=2"])]
    assert read(text, "data-dir") == []


def test_it_reads_what_a_yaml_library_writes(read):
    rng = random.Random(4)
    for _ in range(200):
        words = ["x" + "".join(rng.choices("ab=/ #:,'\"-[]", k=rng.randint(0, 60))) + "x" for _ in range(3)]
        options = {"node-name": words[0], "kubelet-arg+": words[1:]}
        style = {
            "default_flow_style": rng.choice([None, False]),
            "default_style": rng.choice([None, '"', "'"]),
        }
        text = yaml.safe_dump(options, **style)
        assert read(text, "node-name") == [(False, words[:1])], text
        assert read(text, "kubelet-arg") == [(True, words[1:])], text


@pytest.mark.parametrize("text", ["", "# nothing\n", "---\n"])
def test_an_empty_file_has_no_options(read, text):
    assert read(text, "node-name") == []


def test_a_repeated_key_counts_each_time(read):
    assert read("v: 1\nv+: [2]\nv:\n", "v") == [(False, ["1"]), (True, ["2"]), (False, [])]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\ntoken: *s3cret\n", ", line 2: this is not valid YAML"),
        ("token: s3cret\ntls-san: [x\n", ", line 2: this is not valid YAML"),
        ("a:\n\t- s3cret\n", ", line 2: this is not valid YAML"),
        ("a: 1\nnode-name:\n- b: s3cret\n", ", line 2: node-name has to be a string"),
        ("token=s3cret\n", " is not a YAML mapping"),
        ("token: s3cret\0\n", " cannot be read as YAML"),
        ("#" * (1 << 20) + "\n", " is larger than 1 MiB"),
    ],
    ids=range(7),
)
def test_what_it_cannot_read_is_named_and_not_quoted(read, text, message):
    with pytest.raises(GpunodeError, match=rf"config\.yaml{message}") as raised:
        read(text, "node-name")
    assert "s3cret" not in str(raised.value)
