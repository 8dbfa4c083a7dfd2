"""Documentation, argument specs and defaults say the same."""

import importlib
import re
from pathlib import Path

import pytest
import yaml

from ansible_collections.gpunode.k8s.plugins.module_utils.base.components import BY_ROLE
from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.plugin_utils.settings import variables
from manual.variables import roles_of_site

ROOT = Path(__file__).parents[3]
PLUGINS = "ansible_collections.gpunode.k8s.plugins"
MODULES = sorted(path.stem for path in (ROOT / "plugins/modules").glob("*.py") if path.stem != "node_call")
ROLES = sorted(path.name for path in (ROOT / "roles").iterdir())


def documented(module):
    doc = yaml.safe_load(module.DOCUMENTATION)
    for name in doc["extends_documentation_fragment"]:
        file, _, part = name.removeprefix("gpunode.k8s.").partition(".")
        fragments = importlib.import_module(f"{PLUGINS}.doc_fragments.{file}").ModuleDocFragment
        for key, values in yaml.safe_load(getattr(fragments, part.upper() or "DOCUMENTATION")).items():
            if isinstance(values, dict):
                doc[key] = {**values, **doc.get(key, {})}
    return doc


def essentials(options):
    keys = ("type", "default", "required", "choices", "elements")
    return {name: {key: option.get(key) for key in keys} for name, option in options.items()}


@pytest.mark.parametrize("name", MODULES)
def test_a_modules_documentation_equals_its_argument_spec(name):
    module = importlib.import_module(f"{PLUGINS}.modules.{name}")
    spec = importlib.import_module(f"{PLUGINS}.action.{name}").ActionModule.argument_spec
    doc = documented(module)
    assert essentials(doc["options"]) == essentials(spec)
    assert doc["module"] == name
    assert doc["attributes"]["check_mode"]["support"] == "full"
    assert any(f"gpunode.k8s.{name}" in task for task in yaml.safe_load(module.EXAMPLES))
    assert isinstance(yaml.safe_load(module.RETURN), dict)


@pytest.mark.parametrize("role", ROLES)
def test_a_roles_defaults_equal_its_argument_spec(role):
    spec = yaml.safe_load((ROOT / f"roles/{role}/meta/argument_specs.yml").read_text())
    file = ROOT / f"roles/{role}/defaults/main.yml"
    defaults = yaml.safe_load(file.read_text()) if file.exists() else {}
    entry_point, *_ = spec["argument_specs"].values()
    assert defaults == {name: o.get("default") for name, o in entry_point["options"].items()}


def test_site_yml_applies_the_table_of_components_in_its_order():
    assert roles_of_site() == ["preflight", *BY_ROLE, "verify"]


@pytest.mark.parametrize("role", BY_ROLE)
def test_a_components_task_shows_its_variables_and_its_row_has_its_units(role):
    tasks = yaml.safe_load((ROOT / f"roles/{role}/tasks/main.yml").read_text())
    first = next(it for it in tasks if "ansible.builtin.meta" not in it)
    own = yaml.safe_load((ROOT / f"roles/{role}/defaults/main.yml").read_text())
    settings = {name.removeprefix(f"{role}_"): f"{{{{ {name} }}}}" for name in own}
    assert first["gpunode.k8s.component"] == {"role": role, "settings": settings}
    assert {it.stem for it in ROOT.glob(f"roles/{role}/templates/gpunode-*")} <= set(BY_ROLE[role].units)


def test_no_role_reads_another_roles_private_variables():
    files = [it for it in ROOT.glob("roles/**/*.*") if it.suffix in (".yml", ".j2")]
    used = {
        (it.relative_to(ROOT).parts[1], name)
        for it in files
        for name in re.findall(r"\b__\w+", it.read_text())
    }
    assert len(files) > len(ROLES)
    assert [name for role, name in used if not name.startswith(f"__{role}_")] == []


# Every scenario runs common, as every role depends on it.
@pytest.mark.parametrize("role", [it for it in ROLES if it != "common"])
def test_every_role_has_a_scenario_with_tests(role):
    assert list((ROOT / f"molecule/{role}/tests").glob("test_*.py"))


def test_unknown_variables_are_never_passed_over_in_silence():
    known = variables.declared()
    assert variables.check_names(["verify_timeout", "verify_ssl", "ansible_host"], known) == []
    (warning,) = variables.check_names(["nvidia_driver_colour"], known)
    assert "nvidia_driver_colour" in warning
    with pytest.raises(GpunodeError, match="Did you mean verify_timeout"):
        variables.check_names(["verify_timeot"], known)
    with pytest.raises(GpunodeError, match="gpunode_mps is not a variable"):
        variables.check_names(["gpunode_mps"], known)


def test_quoted_and_bare_values_mean_the_same():
    given = {
        "gpunode_expected_gpus": "8",
        "nvidia_driver_version": 595,
        "container_runtime_nvidia_handler": "false",
    }
    values = variables.check_values(given, variables.declared())
    assert [values[name] for name in given] == [8, "595", False]


@pytest.mark.parametrize(
    "given",
    [
        {"gpunode_expected_gpus": -1},
        {"verify_timeout": "soon"},
        {"device_plugin_device_list_strategy": "envvar"},
        {"container_toolkit_version": 1.20},
    ],
)
def test_a_wrong_value_is_refused_by_name(given):
    with pytest.raises(GpunodeError, match=next(iter(given))):
        variables.check_values(given, variables.declared())
