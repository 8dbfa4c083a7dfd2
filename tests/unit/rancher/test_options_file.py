"""The reader of config.yaml, with PyYAML as the judge."""

import json
import random

import pytest
import yaml

from ansible_collections.gpunode.k8s.plugins.module_utils.core.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.distributions.rancher import options_file

CLEAN = 'token: "s3cret"\nnode-name: gpu-1\nkubelet-arg:\n  - "root-dir=/data/k"\n  - v=2\n'
OPTIONS = yaml.safe_load(CLEAN)


@pytest.fixture
def read(tmp_path):
    def read(text, name):
        (tmp_path / "config.yaml").write_bytes(text.encode())
        return options_file.read(tmp_path / "config.yaml", name)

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
        words = ["x" + "".join(rng.choices("ab=/ #:,'\"-[]", k=rng.randint(0, 8))) for _ in range(3)]
        options = {"node-name": words[0], "kubelet-arg+": words[1:]}
        style = {
            "default_flow_style": rng.choice([None, False]),
            "default_style": rng.choice([None, '"', "'"]),
        }
        text = yaml.safe_dump(options, **style)
        assert read(text, "node-name") == [(False, words[:1])], text
        assert read(text, "kubelet-arg") == [(True, words[1:])], text


@pytest.mark.parametrize(
    "text", ["token: s3cret\nnode-name: *name\n", "token: s3cret\nnode-name: >\n  a\n", "{\ntoken: s3cret}"]
)
def test_what_it_cannot_read_is_named_by_line_and_not_quoted(read, text):
    with pytest.raises(GpunodeError, match=r"config\.yaml, line 2") as raised:
        read(text, "node-name")
    assert "s3cret" not in str(raised.value)
