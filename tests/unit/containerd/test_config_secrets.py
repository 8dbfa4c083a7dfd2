"""No diff or message shows a credential from a runtime's config."""

import json

import pytest
from unit.tasks import make_task

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.config_files import Change
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.containerd import node as containerd
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.crio import node as crio
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config.config_secrets import diffs, scrub
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config.containerd.backend import (
    ContainerdBackend,
)
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config.contract import DesiredConfig
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config.crio.backend import CrioBackend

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


def assert_scrubbed(backend, reading, apply):
    def refuse(*_):
        raise GpunodeError(reading.rejection)

    runtime = backend.parse(make_task(stand_ins={apply: refuse}), reading)
    with pytest.raises(GpunodeError) as caught:
        runtime.converge(DesiredConfig())
    assert {runtime.rejection, str(caught.value)} == {reading.rejection.replace("hunter2", "********")}


def test_what_containerd_says_of_its_config_is_scrubbed():
    text = 'version = 2\n[plugins."io.containerd.grpc.v1.cri".registry.headers]\nX-Site = "hunter2"\n'
    said = "(3, 1): Can't convert hunter2(string) to []string"
    at, snapshot = containerd.ContainerdInstallation("/c"), containerd.Snapshot("/c", {"/c": text}, {})
    reading = containerd.ContainerdReading(at, snapshot, "1.7.24", rejection=said)
    assert_scrubbed(ContainerdBackend, reading, containerd.apply)


def test_what_crio_says_of_its_config_is_scrubbed():
    files = crio.CrioFiles("/c", "/c.d", {"/c": '[crio.image]\nsite_token = "hunter2"\n'}, [])
    said = "unable to decode configuration: near hunter2"
    reading = crio.CrioReading(crio.CrioInstallation(), files, {}, {}, "1.33.0", rejection=said)
    assert_scrubbed(CrioBackend, reading, crio.apply)


def test_no_error_has_the_password_of_a_url():
    error = GpunodeError("Unsupported proxy 'http://me:hunter2@proxy.test:3128' for docker://a@sha256:1")
    assert str(error) == "Unsupported proxy 'http://********@proxy.test:3128' for docker://a@sha256:1"
