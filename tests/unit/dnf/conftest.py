import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.host.changes import Changes
from ansible_collections.gpunode.k8s.plugins.module_utils.packages.dnf import (
    commands,
    repository,
    rpm,
    transaction,
)


@pytest.fixture(autouse=True)
def etc(tmp_path, monkeypatch):
    monkeypatch.setattr(repository, "ETC", tmp_path / "etc")
    monkeypatch.setattr(transaction, "FILE", tmp_path / "journal.json")
    for folder in ("dnf/plugins", "dnf/vars", "yum.repos.d"):
        (repository.ETC / folder).mkdir(parents=True)
    return repository.ETC


@pytest.fixture
def changes(tmp_path):
    return Changes("nvidia_driver", False, tmp_path / "state.json")


@pytest.fixture
def rpmdb(monkeypatch):
    """Sets what is installed, from lines as rpm lists them."""
    return lambda *lines: monkeypatch.setattr(commands, "installed", lambda: rpm.parse("\n".join(lines)))
