"""A config that containerd rejects, or a handler that starts no pod, is refused even if no edit is due."""

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config.containerd import validation

OLD, NEW = 'plugins."io.containerd.grpc.v1.cri"', 'plugins."io.containerd.cri.v1.runtime"'
IMAGES = 'plugins."io.containerd.cri.v1.images"'
IMPORTS = 'imports = ["conf.d/*.toml"]\n'
TYPED = 'runtime_type = "io.containerd.runc.v2"\n'
NVIDIA = f"[{NEW}.containerd.runtimes.nvidia]\n"
MIRRORS = 'config_path = "/etc/certs.d"\nmirrors."a.test".endpoint = ["b.test"]\n'


@pytest.mark.parametrize("wanted", [{}, {"nvidia_runtime": True}, {"nvidia_default": True}])
def test_a_handler_without_a_type_is_refused_with_the_file_and_the_key(etc, wanted):
    etc.write(f"version = 3\n{IMPORTS}")
    options = f'[{NEW}.containerd.runtimes.nvidia.options]\nBinaryName = "/bin/nv"\nSystemdCgroup = true\n'
    etc.write(f"version = 3\n{options}", "conf.d/99-gpu.toml")
    before = etc.contents()
    with pytest.raises(GpunodeError, match=r"runtimes\.nvidia\.runtime_type in \S+/99-gpu\.toml"):
        etc.run("2.1", **wanted)
    assert etc.contents() == before
    assert etc.run("2.1", present=False).changes == []


def test_only_containerd_2_completes_a_runc_table_without_a_type(etc):
    etc.write(f"version = 2\n[{OLD}.containerd.runtimes.runc.options]\nSystemdCgroup = true\n")
    assert etc.run("2.1").changes == []
    with pytest.raises(GpunodeError, match=r"handler runc, because of \S+runtime_type"):
        etc.run("1.7")


@pytest.mark.parametrize("release", ["2.3", "2.3.0", "v2.3.4-k3s1"])
def test_an_import_newer_than_the_root_is_refused_where_it_stops_containerd(etc, release):
    etc.write(f"version = 2\n{IMPORTS}")
    etc.write(f"version = 4\n[{NEW}]\nenable_cdi = true\n", "conf.d/50-gpu.toml")
    with pytest.raises(GpunodeError, match=r"50-gpu\.toml has version = 4 and \S+ has version = 2"):
        etc.run(release)


@pytest.mark.parametrize(
    ("release", "root", "imported"),
    [("2.1", 2, 3), ("2.2", 2, 3), ("2.3.5", 2, 4), ("2.4", 2, 4), ("2.3.4", 4, 2), ("2.3.4", None, 4)],
)
def test_other_mixes_of_versions_are_taken(etc, release, root, imported):
    etc.write(f"version = {root}\n{IMPORTS}" if root else IMPORTS)
    etc.write(f"version = {imported}\n", "conf.d/50-gpu.toml")
    assert etc.run(release).changes == []


@pytest.mark.parametrize(("release", "edited"), [("2.3.4", True), ("2.4.0", False)])
def test_from_2_4_cdi_cannot_be_turned_off(etc, release, edited):
    etc.write(f"version = 4\n[{NEW}]\nenable_cdi = false\n")
    result = etc.run(release)
    assert (result.before.cdi, result.after.cdi, bool(result.changes)) == (not edited, True, edited)


def test_a_config_version_is_not_refused_for_a_release_newer_than_those_known(etc):
    etc.write("version = 5\n")
    assert "nvidia" in etc.run("2.6", nvidia_runtime=True).after.runtimes
    with pytest.raises(GpunodeError, match="reads versions 1 to 4"):
        etc.run("2.4")


REFUSED = [
    ("2.1", f'{NVIDIA}runtime_type = ""', "runtime_type"),
    ("2.1", f'{NVIDIA}runtime_type = "nvidia"', "runtime_type"),
    ("2.1", f'{NVIDIA}runtime_type = "io.containerd.runc.v1"', "runtime_type"),
    ("2.1", f'{NVIDIA}{TYPED}options.NoPivotRoot = "true"', "NoPivotRoot"),
    ("2.1", f'{NVIDIA}{TYPED}io_type = "pipe"', "io_type"),
    ("2.1", f"{NVIDIA}{TYPED}privileged_without_host_devices_all_devices_allowed = true", "_allowed"),
    ("2.1", f'[{NEW}.cni]\nbin_dir = "/a"\nbin_dirs = ["/b"]', "bin_dir"),
    ("2.1", f'[{NEW}]\ndrain_exec_sync_io_timeout = "5"', "drain_exec_sync_io_timeout"),
    ("2.1", f'[{OLD}]\nstream_idle_timeout = "1 hour"', "stream_idle_timeout"),
    ("2.1", f'[{IMAGES}]\nimage_pull_progress_timeout = "1d"', "image_pull_progress_timeout"),
    ("2.1", f"[{IMAGES}.registry]\n{MIRRORS}", "mirrors"),
    ("1.7", f"[{OLD}.registry]\n{MIRRORS}", "mirrors"),
    ("1.7", f"[{OLD}]\nsystemd_cgroup = true", "systemd_cgroup"),
    ("1.7", f"[{OLD}.containerd]\nno_pivot = true", "no_pivot"),
    ("1.7", f'[{OLD}.containerd.runtimes.runc]\n{TYPED}runtime_root = "/r"', "runtime_root"),
]
TAKEN = [
    ("2.1", f'{NVIDIA}runtime_type = "/opt/shim"'),
    ("2.1", f'[{NEW}.cni]\nbin_dir = "/a"\nbin_dirs = ["/usr/lib/cni"]'),
    ("2.1", f'[{NEW}]\ndrain_exec_sync_io_timeout = "1h0.5m"'),
    ("2.1", f"[{NEW}.registry]\n{MIRRORS}"),
    ("2.1", f"[{NEW}.containerd.runtimes.unused]"),
    ("1.7", f'[{OLD}.containerd.runtimes.runc]\nruntime_type = "io.containerd.runc.v1"\nruntime_root = ""'),
]


def with_drop_in(etc, release, text):
    version = f"version = {2 if release == '1.7' else 3}\n"
    etc.write(version + IMPORTS)
    etc.write(version + text, "conf.d/site.toml")
    return etc.run(release, cdi=None)


@pytest.mark.parametrize(("release", "text", "key"), REFUSED)
def test_what_config_dump_accepts_and_cri_does_not_is_refused(etc, release, text, key):
    with pytest.raises(GpunodeError, match=rf"{key} in \S+/site\.toml"):
        with_drop_in(etc, release, text)


@pytest.mark.parametrize(("release", "text"), TAKEN)
def test_their_harmless_neighbours_are_taken(etc, release, text):
    assert with_drop_in(etc, release, text).changes == []


@pytest.mark.parametrize("key", ["options.BinaryName", "runtime_path", "base_runtime_spec"])
def test_a_file_that_a_handler_needs_has_to_exist(etc, key):
    config = with_drop_in(etc, "2.1", f'{NVIDIA}{TYPED}{key} = "/opt/gone"').config
    assert list(validation.missing_files(config, ["/opt/other"])) == []
    (fault,) = validation.missing_files(config, ["/opt/gone"])
    assert "site.toml" in fault
