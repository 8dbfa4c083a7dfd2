from pathlib import Path

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.plugin_utils.settings.downloads import environment


@pytest.mark.parametrize("direct", [["a.test", ".b.test"], "a.test,.b.test"])
def test_our_variables_outrank_those_of_nvidias_role(direct):
    values = {"gpunode_proxy": "http://p", "gpunode_no_proxy": direct, "proxy_env": {"ftp_proxy": "http://q"}}
    assert environment(values) == {
        "http_proxy": "http://p",
        "https_proxy": "http://p",
        "no_proxy": "a.test,.b.test",
    }
    assert environment({**values, "gpunode_proxy": None}) == {"ftp_proxy": "http://q"}
    assert environment({}) == {}


def test_a_wrong_proxy_env_is_refused_unquoted():
    with pytest.raises(GpunodeError, match="proxy_env is not a mapping") as caught:
        environment({"proxy_env": "me:hunter2@p"})
    assert "hunter2" not in str(caught.value)


def test_no_task_has_an_environment_for_sudo_to_log():
    files = list(Path(__file__).parents[3].glob("roles/*/tasks/*.yml"))
    assert files
    assert [file for file in files if " environment:" in file.read_text()] == []
