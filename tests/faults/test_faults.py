"""The three forms of the suite, and one case that they meet only by chance."""

from dataclasses import replace
from random import Random

import pytest

from faults.audit import Auditor
from faults.chaos import Chaos, long_plan, short_plan
from faults.configs import Reference
from faults.injection import NRI_UNIT
from faults.mending import converge
from faults.pods import ANNOTATED, Pods
from faults.site import Site
from faults.sweep import Discovery, sweep
from lab.disk import IMAGE_ARCHIVE
from lab.images import GLIBC_IMAGE


def test_short_form(site: Site, seed: int) -> None:
    random, discovery = Random(seed), Discovery.run(site)
    site.lab.reset(site.node.name)
    sweep(site, discovery, discovery.sample(random, 5), random)
    Chaos(site, discovery.reference, seed).run(short_plan(seed))
    site.require_converged()


@pytest.mark.slow
def test_chaos(site: Site, seed: int) -> None:
    site.run()
    Chaos(site, Reference.of(site.node), seed).run(long_plan(seed))
    site.run("playbooks/verify.yml")
    site.require_converged()


@pytest.mark.slow
def test_kill_sweep(site: Site, seed: int) -> None:
    # Work for the two roles that have none by default.
    more = {
        "mig_layout": [{"gpus": [3], "profiles": {"3g.20gb": 2}}],
        "device_plugin_mig_strategy": "mixed",
        "image_import_src": [IMAGE_ARCHIVE],
        "image_import_remote_src": True,
    }
    remove_image = f"ctr --namespace=k8s.io images remove --sync {GLIBC_IMAGE}"
    site = replace(site, variables={**site.variables, **more})
    site.node.run(remove_image)
    discovery = Discovery.run(site)
    site.lab.reset(site.node.name)
    site.node.run(remove_image)
    sweep(site, discovery, discovery.tasks, Random(seed))
    site.require_converged()


@pytest.mark.slow
def test_a_play_names_the_pod_that_the_nri_plugin_missed_and_passes_without_it(site: Site) -> None:
    site.run()
    auditor = Auditor(site.node)
    with auditor.watching():
        pods = Pods(site, auditor)
        pods.started(ANNOTATED)
        site.node.run(f"systemctl stop {NRI_UNIT}")
        missed = pods.started(ANNOTATED)
        assert converge(site, auditor) == [missed.name]
    auditor.require_clean()
