"""No diff or message shows a credential from a runtime's config."""

import json
from types import SimpleNamespace

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.base.packing import pack
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.change import Change
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.live import Features
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config.config_secrets import scrub
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config.containerd.remote import (
    Remote,
    diffs,
)
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config.crio import planner as crio_planner
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config.crio import remote as crio
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config.options import Wanted

SECRETS = [
    '[registry.configs."a.test".auth]\nusername = "hunter2"\npassword = \'hunter2\'\n',
    '[registry.configs."a.test".auth]\r\n  auth = "hunter2"\r\n  identitytoken = "a\\"hunter2"\r\n',
    '[registry.headers]\nX-Site = [\n  "a", # "\n  ["hunter2"],\n]\n',
    '[registry.configs.{{ printf "%q" $host }}.header]\nX-Site = "hunter2"\n',
    'registry = { configs = { "a.test" = { auth = { username = "hunter2" } } } }\n',
    'registry.configs."a.test"."auth".username = "hunter2"\n',
    'password = """\n[table]\n\\"""\nhunter2"""\n',
    "password = '''\nhunter2\n'''\n",
    'password = "hunter2\n',
    '# password = "hunter2"\n',
    'endpoint = ["https://me:hunter2@a.test"]\n',
    '[registry.mirrors."https://me:p@hunter2@a.test"]\n',
]


def shown(before, after):
    (entry,) = diffs([Change("config.toml", before, after)])
    return entry["before"], entry["after"]


@pytest.mark.parametrize("text", SECRETS)
def test_no_diff_has_a_credential(text):
    for before, after in [(None, text), (text, None), (text, f"{text}[cri]\nenable_cdi = true\n")]:
        assert "hunter2" not in "".join(shown(before, after))
    assert "enable_cdi = true" in shown(text, f"{text}[cri]\nenable_cdi = true\n")[1]


def test_a_diff_has_only_the_changed_lines_under_their_table():
    text = "version = 2\n[cri]\n# The login is me:hunter2.\n%s[other]\nkey = 'hunter2'\n"
    assert shown(text % "", text % "enable_cdi = true\n") == (
        "...\n[cri]\n...\n",
        "...\n[cri]\nenable_cdi = true\n...\n",
    )


def test_an_edit_beside_or_below_a_credential_shows():
    line = 'cri = { auth = { password = "%s" }, enable_cdi = %s }\n'
    assert shown(line % ("hunter2", "false"), line % ("hunter2", "true"))[1] == line % ("********", "true")
    handler = '[runtimes.nvidia]\nBinaryName = "/usr/bin/nvidia-container-runtime"\n'
    assert shown(SECRETS[0], SECRETS[0] + handler)[1] == f"...\n{SECRETS[0].splitlines()[0]}\n{handler}"


@pytest.mark.parametrize(
    "quoted", ['hun"ter&2', json.dumps('hun"ter&2'), 'hun\\\\\\"ter\\\\u00262', 'a\\nhun"ter&2']
)
def test_a_credential_is_found_in_a_message_however_it_is_escaped(quoted):
    message = scrub(f"(3, 1): Can't convert {quoted}(string) to []string", ['password = "hun\\"ter&2"', None])
    assert "hun" not in message
    assert message.endswith("(string) to []string")


def test_what_containerd_says_of_its_config_is_scrubbed():
    text = 'version = 2\n[plugins."io.containerd.grpc.v1.cri".registry.headers]\nX-Site = "hunter2"\n'
    said = "(3, 1): Can't convert hunter2(string) to []string"

    def node(module, order=None, **arguments):
        if order:
            raise GpunodeError(said)
        snapshot = pack({"root": "/c.toml", "texts": {"/c.toml": text}, "matches": {}})
        flags = dict.fromkeys(("live", "stopped", "restart_owed", "leftovers", "missing", "cgroupfs"))
        return {"version": "1.7.24", "snapshot": snapshot, "rejection": said, **flags}

    remote = Remote(SimpleNamespace(on_node_unlogged=node, check_mode=False), "/c.toml")
    survey = remote.survey()
    with pytest.raises(GpunodeError) as caught:
        remote.apply(survey, [], [], False, Features(), present=True)
    assert {survey.rejection, str(caught.value)} == {said.replace("hunter2", "********")}


def test_what_crio_says_of_its_config_is_scrubbed():
    texts = {"/crio.conf": '[crio.image]\nsite_token = "hunter2"\n'}
    said = "unable to decode configuration: near hunter2"

    def node(module, order=None, **arguments):
        if order:
            raise GpunodeError(said)
        files = pack({"root": "/crio.conf", "folder": "/crio.conf.d", "texts": texts, "leftovers": []})
        found = {"files": files, "flags": {}, "on_path": {"crun": "/bin/crun"}, "rejection": said}
        return {"version": "1.33.0", **found, **dict.fromkeys(("live", "stopped", "restart_owed", "missing"))}

    remote = crio.Remote(SimpleNamespace(on_node_unlogged=node, check_mode=False))
    survey = remote.survey()
    with pytest.raises(GpunodeError) as caught:
        remote.apply(survey, crio_planner.plan(survey.node, Wanted()), present=True)
    assert {survey.rejection, str(caught.value)} == {said.replace("hunter2", "********")}


def test_no_error_has_the_password_of_a_url():
    error = GpunodeError("Unsupported proxy 'http://me:hunter2@proxy.test:3128' for docker://a@sha256:1")
    assert str(error) == "Unsupported proxy 'http://********@proxy.test:3128' for docker://a@sha256:1"
