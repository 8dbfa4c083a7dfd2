import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.driver import dkms


def test_a_trial_removes_the_build_of_one_that_was_killed(tmp_path, monkeypatch):
    monkeypatch.setattr(dkms, "SCRATCH", tmp_path)
    for folder in ("gpunode-trial-abcd1234/dkms", "gpunode"):
        (tmp_path / folder).mkdir(parents=True)
    with pytest.raises(GpunodeError, match="no DKMS source"):
        dkms.try_build(None, [], "1.2.3", [])
    assert [path.name for path in tmp_path.iterdir()] == ["gpunode"]
