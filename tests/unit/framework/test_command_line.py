"""A wrong group or tag, through the real ansible-playbook. The limit leaves our plays without a host."""

from pathlib import Path

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.plugin_utils.framework import command_line
from lab.plays import ansible

ROOT = Path(__file__).parents[3]
IMPORT = "- import_playbook: gpunode.k8s.site\n  tags: gpus, fleet\n"
OWN_PLAY = "- {hosts: web, gather_facts: false, tasks: [{debug: {msg: mine ran}, tags: [mine]}]}\n"


@pytest.fixture
def run(tmp_path):
    def run(playbook, *flags, group="gpu_nodes"):
        (tmp_path / "hosts").write_text(f"[{group}]\na\n[web]\nb\n[all:vars]\nansible_connection=local\n")
        return ansible("ansible-playbook", "-i", str(tmp_path / "hosts"), "--limit=b", str(playbook), *flags)

    return run


@pytest.fixture
def check(monkeypatch):
    def check(*playbooks, **options):
        monkeypatch.setattr(command_line.context, "CLIARGS", {"args": list(map(str, playbooks)), **options})
        command_line.check("gpu_nodes", {"gpu_nodes": ["a"]})

    return check


@pytest.mark.parametrize("name", ["site", "preflight", "verify", "upgrade", "migrate", "uninstall"])
def test_a_wrong_group_is_an_error(run, name):
    outcome = run(f"playbooks/{name}.yml", group="gpu-workers")
    assert outcome.code != 0
    assert "no host in the group gpu_nodes, only in gpu-workers" in outcome.text


@pytest.mark.parametrize(
    ("playbook", "flag", "message"),
    [
        ("site.yml", "--skip-tags=nvidia-driver", "Did you mean nvidia_driver?"),
        ("playbooks/bundle.yml", "--tags=mig", "It takes none"),
    ],
)
def test_a_wrong_tag_is_an_error(run, playbook, flag, message):
    outcome = run(playbook, flag)
    assert (outcome.code != 0, message in outcome.text) == (True, True)


def test_a_users_own_plays_tags_and_limit_work(run, tmp_path):
    (tmp_path / "all.yml").write_text(IMPORT.replace("gpunode.k8s.site", f"{ROOT}/site.yml") + OWN_PLAY)
    outcome = run(tmp_path / "all.yml", "--tags=mine")
    assert (outcome.code, "mine ran" in outcome.text) == (0, True)


def test_a_syntax_check_needs_no_inventory():
    assert ansible("ansible-playbook", "--syntax-check", "playbooks/upgrade.yml").code == 0


def test_each_playbook_has_its_own_tags(check):
    check(ROOT / "site.yml", tags=["mig", "verify", "all"], skip_tags=["molecule-notest", "cdi"])
    check("gpunode.k8s.preflight", skip_tags=["node_labels", "verify"])
    for name in ("upgrade", "verify", "uninstall", "migrate", "preflight"):
        with pytest.raises(GpunodeError, match="--tags names mig"):
            check(ROOT / f"playbooks/{name}.yml", tags=["mig"])


def test_preflight_is_a_tag_of_site_yml_that_cannot_be_skipped(check):
    check(ROOT / "site.yml", tags=["preflight"])
    with pytest.raises(GpunodeError, match="--skip-tags names preflight"):
        check(ROOT / "site.yml", skip_tags=["preflight"])


def test_a_playbook_that_only_imports_ours_adds_its_tags(check, tmp_path):
    (tmp_path / "site.yml").write_text(IMPORT + "  vars: {token: !vault x}\n")
    check(tmp_path / "site.yml", tags=["fleet", "mig"])
    with pytest.raises(GpunodeError, match="Did you mean gpus"):
        check(tmp_path / "site.yml", tags=["gpu"])
