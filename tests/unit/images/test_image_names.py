import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.images import model

DIGEST = f"sha256:{'ab' * 32}"


@pytest.mark.parametrize(
    ("given", "normalised"),
    [
        ("foo", "docker.io/library/foo:latest"),
        ("foo:5000", "docker.io/library/foo:5000"),
        ("org/foo:1", "docker.io/org/foo:1"),
        ("docker.io/foo", "docker.io/library/foo:latest"),
        ("index.docker.io/foo:V1", "docker.io/library/foo:V1"),
        ("localhost/foo", "localhost/foo:latest"),
        ("host:5000/foo", "host:5000/foo:latest"),
        ("Registry/foo", "Registry/foo:latest"),
        ("[fd00::1]:5000/a/b__c--d", "[fd00::1]:5000/a/b__c--d:latest"),
        (f"nvcr.io/nvidia/cuda:13.0@{DIGEST}", f"nvcr.io/nvidia/cuda@{DIGEST}"),
    ],
)
def test_names_are_those_that_the_runtime_looks_up(given, normalised):
    assert model.normalise(given) == normalised


@pytest.mark.parametrize(
    "name",
    ["", "Foo", "a b", "foo:", "-x", "a//b", "foo\n", "https://a.b/c", "foo@sha256:12", DIGEST, "a:é", "a*"],
)
def test_what_is_no_name_is_refused(name):
    with pytest.raises(GpunodeError, match="is not an image name"):
        model.normalise(name)


@settings(derandomize=True, max_examples=200)
@given(st.from_regex(r"((localhost|a\.b|h:1|docker\.io)/)?[ab]{1,2}(/[a-c])?(:[a-c1])?", fullmatch=True))
def test_a_normalised_name_stays_as_it_is(name):
    once = model.normalise(name)
    assert model.normalise(once) == once
    assert model.normalise(model.repository(once)) == f"{model.repository(once)}:latest"


def test_the_pause_image_is_known_under_each_distributions_name():
    known = ["registry.k8s.io/pause:3.10", "rancher/mirrored-pause:3.6", f"quay.io/k0sproject/pause@{DIGEST}"]
    assert [model.is_pause(model.normalise(name)) for name in [*known, "a/menopause"]] == [True] * 3 + [False]
