"""The pinned wheels exist for the oldest and newest Python and both architectures."""

import pytest

from ansible_collections.gpunode.k8s.plugins.plugin_utils.artifacts import program


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["x86_64", "aarch64"])
@pytest.mark.parametrize("version", ["3.9", "3.11", "3.12", "3.14", "3.15"])
def test_the_wheels_download_and_a_damaged_one_is_replaced(tmp_path, version, architecture):
    target = program.Target("/usr/bin/python3", version, architecture)
    (grpc,) = [wheel for wheel in program.wheels(tmp_path, target) if wheel.name.startswith("grpcio")]
    assert f"cp{version.replace('.', '')}" in grpc.name
    assert architecture in grpc.name
    good = grpc.read_bytes()
    grpc.write_bytes(good[:-1])
    assert grpc in program.wheels(tmp_path, target)
    assert grpc.read_bytes() == good
