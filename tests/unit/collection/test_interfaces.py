"""Documentation, argument specs and defaults say the same."""

import importlib
from pathlib import Path

import pytest
import yaml

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.plugin_utils.settings import variables

ROOT = Path(__file__).parents[3]
PLUGINS = "ansible_collections.gpunode.k8s.plugins"
MODULES = sorted(path.stem for path in (ROOT / "plugins/modules").glob("*.py"))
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
    if (ROOT / f"plugins/action/{name}.py").exists():
        spec = importlib.import_module(f"{PLUGINS}.action.{name}").ActionModule.argument_spec
    else:
        spec = module.ARGUMENT_SPEC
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
    assert defaults == {
        name: o.get("default") for name, o in spec["argument_specs"]["main"]["options"].items()
    }


@pytest.mark.parametrize("role", ROLES)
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
