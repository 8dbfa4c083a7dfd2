"""A node's next boot and unfinished maintenance, as each play's verdict has them."""

import json
from functools import partial
from types import SimpleNamespace

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.lifecycle.verify import check
from ansible_collections.gpunode.k8s.plugins.plugin_utils.lifecycle.verify import verdict

FACTS = SimpleNamespace(gpu_node=True, root=True, release="a", identity=SimpleNamespace(boot_id="now"))


@pytest.fixture
def judge(tmp_path, monkeypatch):
    """For a node whose only kernel with a module is 6.1."""
    monkeypatch.setattr(check.modules, "on_disk", lambda kernel: kernel == "6.1")
    monkeypatch.setattr(check.journal, "load", partial(check.journal.load, file=tmp_path / "driver.json"))
    monkeypatch.setattr(check, "UPGRADE_NOTE", tmp_path / "upgrade.json")

    def judged(play, kernels=("6.1",), left=(), passes=True, **files):
        monkeypatch.setattr(check.modules, "next_to_boot", lambda: list(kernels))
        for name, fields in files.items():
            (tmp_path / f"{name}.json").write_text(json.dumps({"version": 1, **fields}))
        found = verdict.maintenance(check.read(FACTS), list(left), play, passes=passes)
        return list(found.problems.values()), len(found.cautions)

    return judged


@pytest.mark.parametrize(
    ("play", "kernels", "expected"),
    [
        ("verify", ["6.1"], ([], 0)),
        ("verify", [], ([], 0)),
        ("verify", ["6.2"], (["boot"], 0)),
        ("site", ["6.2"], (["boot"], 0)),
        ("verify", ["6.0", "6.1"], ([], 1)),
        ("upgrade", ["6.2"], ([], 1)),
        ("migrate", ["6.2"], ([], 1)),
    ],
)
def test_a_next_kernel_without_a_driver_is_never_plain_ok(judge, play, kernels, expected):
    assert judge(play, kernels) == expected


@pytest.mark.parametrize("leftover", [{"upgrade": {"earlier": {}}}, {"left": ["It is still cordoned."]}])
def test_an_interrupted_upgrade_fails_all_but_the_plays_that_end_it(judge, leftover):
    found = {play: judge(play, **leftover) for play in ("verify", "site", "upgrade", "migrate")}
    assert found == {"verify": (["maintenance"], 0), "site": ([], 0), "upgrade": ([], 0), "migrate": ([], 1)}
    assert judge("site", passes=False, **leftover) == (["maintenance"], 0)


@pytest.mark.parametrize(
    ("journal", "links"),
    [
        ({}, []),
        ({"installing": True}, ["maintenance"]),
        ({"unproven": True}, ["maintenance"]),
        ({"stopped": ["nvidia-dcgm.service"], "boot_id": "now"}, ["maintenance"]),
        ({"stopped": ["nvidia-dcgm.service"], "boot_id": "earlier"}, []),
        ({"version": 2}, ["maintenance"]),
    ],
)
def test_an_unfinished_driver_change_is_reported(judge, journal, links):
    assert judge("verify", driver=journal) == (links, 0)
