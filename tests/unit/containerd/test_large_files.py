"""The work on a config grows in step with its size, up to stated limits."""

import tomllib

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config.toml_document import Document

CRI = 'plugins."io.containerd.grpc.v1.cri"'


@pytest.mark.parametrize("key", ["other", "cdi_spec_dirs"])
def test_an_array_of_3000_lines_is_parsed_a_fixed_number_of_times(etc, monkeypatch, key):
    lines = "".join(f'  "/opt/cdi/{number}",  # note\n' for number in range(3000))
    text = f"version = 2\n[{CRI}]\n{key} = [\n{lines}]\n"
    etc.write(text)
    sizes, loads = [], tomllib.loads
    monkeypatch.setattr(tomllib, "loads", lambda text: sizes.append(len(text)) or loads(text))
    assert etc.run("1.7", nvidia_runtime=True).after.cdi
    assert sum(sizes) < 20 * len(text)
    assert etc.read().count("# note") == 3000
    etc.run("1.7", present=False)
    assert etc.read() == text


def test_a_file_past_the_limit_is_refused(etc):
    etc.write("#" * (1 << 20) + "\n")
    with pytest.raises(GpunodeError, match=r"config\.toml is larger than 1 MiB"):
        etc.run("2.1")


def test_too_many_imports_are_refused(etc):
    etc.write('imports = ["conf.d/*.toml"]\n')
    for number in range(257):
        etc.write("", f"conf.d/{number}.toml")
    with pytest.raises(GpunodeError, match="more than 256 files"):
        etc.run("2.1")


def test_endless_nesting_is_refused(etc):
    etc.write(f"a = {'[' * 5000}{']' * 5000}\n")
    with pytest.raises(GpunodeError, match="nests its values too deeply"):
        etc.run("2.1")


@pytest.mark.parametrize(
    "value",
    [
        '"""a\\"""\n[x]\nb = 1 # """""',
        "'''\n[x]\n'''''",
        "[ # ]\n [1], { a = ']' },\n]",
        r'"\\" # "[',
        '""',
        "''",
    ],
)
def test_brackets_and_newlines_in_a_value_do_not_end_it(value):
    text = f'["t=]"]\n"k=" = {value}\nlast = 1\n'
    document = Document(text)
    document.remove(("t=]", "k="))
    assert document.text == '["t=]"]\nlast = 1\n'
