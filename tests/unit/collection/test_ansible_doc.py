"""`ansible-doc` renders every module, filter and role."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]


@pytest.mark.parametrize(
    ("kind", "pattern"),
    [("module", "plugins/modules/*.py"), ("filter", "plugins/filter/*.py"), ("role", "roles/*")],
)
def test_each_has_a_page(kind, pattern):
    names = [f"gpunode.k8s.{path.stem}" for path in ROOT.glob(pattern)]
    done = subprocess.run(
        [sys.executable, "-m", "ansible", "doc", f"--type={kind}", *names],
        cwd=ROOT,
        env={**os.environ, "ANSIBLE_COLLECTIONS_PATH": str(ROOT / "collections"), "ANSIBLE_NOCOLOR": "1"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    # A clone's links in collections/ leave galaxy.yml out.
    assert [it for it in done.stderr.split("[WARNING]")[1:] if "MANIFEST.json" not in it] == []
    titles = [line.replace("*", "").split()[2] for line in done.stdout.splitlines() if line.startswith("> ")]
    assert names
    assert sorted(titles) == sorted(names)
