"""The device_plugin role's variables, as the controller joins them."""

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.plugin_utils.settings import plugin_config, variables

OPTIONS = variables.declared()
SLICED = "sharing:\n  timeSlicing:\n    resources:\n    - name: nvidia.com/gpu\n      replicas: 4\n"


def checked(**short):
    given = {f"device_plugin_{name}": value for name, value in short.items()}
    return variables.check_values(given, OPTIONS)


def compose(file=None, cri=True, **short):
    source = None if file is None else plugin_config.Source("fleet.yaml", file)
    return plugin_config.compose(checked(**short), source, cri)


@pytest.mark.parametrize(("cri", "strategy"), [(True, "cdi-cri"), (False, "cdi-annotations")])
def test_auto_is_written_into_the_file(cri, strategy):
    assert f"deviceListStrategy: {strategy}\n" in compose(cri=cri).text


@pytest.mark.parametrize("key", ["deviceListStrategy", "devicelistStrategy"])
def test_auto_yields_to_the_users_strategy(key):
    composed = compose(f"flags: {{plugin: {{{key}: [volume-mounts]}}}}")
    assert composed.config.list_strategies == ("volume-mounts",)


REFUSES_SEVERAL = "sharing: {timeSlicing: {failRequestsGreaterThanOne: %s}}"


@pytest.mark.parametrize(
    ("given", "refused"),
    [
        ({"replicas": 4}, True),
        ({"replicas": 4, "config": REFUSES_SEVERAL % "false"}, False),
        ({"replicas": 4, "file": REFUSES_SEVERAL % "'false'"}, False),
        ({"replicas": 4, "file": REFUSES_SEVERAL % "null"}, True),
        ({"file": SLICED}, False),
    ],
)
def test_the_short_variable_refuses_several_slices_unless_a_config_allows_them(given, refused):
    assert compose(**given).config.fail_requests_greater_than_one is refused


def strategies(named, **given):
    source = plugin_config.Source("fleet.yaml", f"flags: {{plugin: {{deviceListStrategy: {named}}}}}")
    return plugin_config.compose(variables.check_values(given, OPTIONS), source, True).config.list_strategies


def test_without_cdi_auto_is_volume_mounts():
    assert strategies("null", gpunode_cdi_enabled="false") == ("volume-mounts",)


def test_envvar_passes_with_the_opt_out_or_beside_a_strategy_that_works():
    assert strategies("envvar", container_toolkit_accept_visible_devices=True) == ("envvar",)
    assert set(strategies("[envvar, cdi-cri]")) == {"envvar", "cdi-cri"}


@pytest.mark.parametrize(
    ("named", "given", "message"),
    [
        ("volume-mounts", {"gpunode_nri_enabled": True}, "needs the RuntimeClass"),
        ("envvar", {"gpunode_nri_enabled": True, "container_runtime_nvidia_default": True}, "overwrites"),
        ("cdi-annotations, cdiAnnotationPrefix: a.example/", {}, "needs annotations"),
        ("envvar", {}, "container_toolkit_accept_visible_devices: true"),
        ("[volume-mounts, cdi-cri]", {"gpunode_cdi_enabled": False}, "needs CDI"),
        ("volume-mounts", {"container_runtime_nvidia_handler": False}, "only under the runtime's nvidia"),
    ],
)
def test_a_files_strategy_that_the_variables_rule_out_is_refused(named, given, message):
    with pytest.raises(GpunodeError, match=f"from fleet.yaml, .*{message}"):
        strategies(named, **given)


def test_no_cdi_and_no_handler_is_refused():
    given = {**checked(), "gpunode_cdi_enabled": False, "container_runtime_nvidia_handler": False}
    with pytest.raises(GpunodeError, match="Remove container_runtime_nvidia_handler: false"):
        plugin_config.check_strategy(given)


def test_every_way_to_say_a_thing_gives_one_text():
    mapping = {"sharing": {"timeSlicing": {"resources": [{"name": "nvidia.com/gpu", "replicas": "4"}]}}}
    windows = "\ufeff# Ours.\r\n" + SLICED.replace("\n", "\r\n")
    ways = [{"file": windows}, {"config": SLICED}, {"config": mapping}]
    assert {compose(**way).text for way in ways} == {compose(SLICED).text}
    short = [{"replicas": "4"}, {"file": SLICED, "replicas": 4, "config": {"sharing": None}}]
    assert {compose(**way).text for way in short} == {compose(SLICED, config=REFUSES_SEVERAL % "true").text}
    assert compose(SLICED).config.slicing[0].replicas == 4


def test_sources_complete_each_other_and_addresses_stay_text():
    file = "sharing: {timeSlicing: {renameByDefault: true}}\nflags: {excludeGPUs: [0000:18:00.0, 1]}"
    config = compose(file, replicas=2, mig_strategy="mixed", config={"imex": {"channelIDs": [0]}}).config
    assert (config.rename_by_default, config.mig_strategy, config.imex_channels) == (True, "mixed", (0,))
    assert config.excluded == ("0000:18:00.0", "1")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (
            {"file": SLICED, "replicas": 2},
            "fleet.yaml and device_plugin_replicas give sharing.timeSlicing.res",
        ),
        (
            {"config": {"flags": {"migstrategy": "single"}}, "mig_strategy": "mixed"},
            "device_plugin_config and device_plugin_mig_strategy give flags.migstrategy different values",
        ),
        (
            {"file": "flags: {plugin: {deviceListStrategy: envvar}}", "device_list_strategy": "cdi-cri"},
            "fleet.yaml and device_plugin_device_list_strategy give",
        ),
        (
            {"file": "# A\n\nsharing:\n  timeSilcing:\n", "mig_strategy": "mixed"},
            "fleet.yaml, line 4: .*Silcing",
        ),
        ({"file": SLICED, "config": "\nflags: [\n"}, "^device_plugin_config, line .*not valid YAML"),
        ({"file": "apiVersion: v1\nkind: ConfigMap\n", "replicas": 2}, "fleet.yaml, line 2: .*ConfigMap"),
        ({"file": SLICED, "config": {"flgas": {}}}, "^device_plugin_config: the key 'flgas'"),
        ({"config": ["a"], "replicas": 2}, "^device_plugin_config: .*is a list"),
        ({"config": "fleet.yaml"}, "^device_plugin_config, line 1: .*must hold keys"),
        ({"replicas": 0}, "^device_plugin_replicas: .*from 1 up"),
        ({"mig_strategy": "both"}, "^device_plugin_mig_strategy: .*one of none"),
        ({"excluded_gpus": [1080.0]}, "Put it in quotes"),
        ({"excluded_gpus": [None]}, "device_plugin_excluded_gpus.* null or empty"),
        ({"excluded_gpus": [0, ""]}, "device_plugin_excluded_gpus.* null or empty"),
        ({"config": {"flags": {"excludeGPUs": [None]}}}, "device_plugin_config.* null or empty"),
        ({"file": "flags: {}\nFlags: {}\n"}, "fleet.yaml, line 2: .*repeated"),
    ],
)
def test_a_refusal_names_its_source(given, message):
    with pytest.raises(GpunodeError, match=message):
        compose(**given)


def test_the_environment_holds_what_no_file_does():
    assert plugin_config.environment(checked()) == {}
    given = checked(metrics_address="[::1]:9400", disable_healthchecks="48, 79", enable_healthchecks=[13])
    assert plugin_config.environment(given) == {
        "METRICS_ADDRESS": "[::1]:9400",
        "DP_DISABLE_HEALTHCHECKS": "48,79",
        "DP_ENABLE_HEALTHCHECKS": "13",
    }


@pytest.mark.parametrize(
    "given",
    [
        {"metrics_address": ":9400\nUser=other"},
        {"metrics_address": "%H:9400"},
        {"metrics_address": ":80"},
        {"disable_healthchecks": ["79 X=1"]},
    ],
)
def test_nothing_but_a_value_reaches_the_unit(given):
    with pytest.raises(GpunodeError, match=f"device_plugin_{next(iter(given))}"):
        plugin_config.environment(checked(**given))


def test_an_empty_file_does_not_reset_the_node():
    with pytest.raises(GpunodeError, match=r"fleet\.yaml is empty"):
        compose("# Nothing yet.\n")
