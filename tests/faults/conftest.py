import os
import secrets
from collections.abc import Iterator

import pytest

from faults.site import Site
from lab.client import Lab
from lab.workloads import delete_pods

NODE = "nri21"


@pytest.fixture(scope="session")
def seed() -> int:
    given = os.environ.get("GPUNODE_FAULTS_SEED")
    if given and not given.isdecimal():
        pytest.exit(f"The seed is {given!r}. Give a whole number, as in SEED=7.", returncode=2)
    chosen = int(given) if given else secrets.randbelow(10**6)
    print(f"\nTo replay this run, add SEED={chosen} to the make command.")
    return chosen


@pytest.fixture
def site(lab: Lab) -> Iterator[Site]:
    """A bare node. It stays up, so that a failure can be looked into."""
    lab.reset(NODE)
    yield Site(lab, lab.node(NODE))
    delete_pods(lab)
