import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.driver import modprobe

ETC, RUN, LIB = "etc/modprobe.d", "run/modprobe.d", "usr/lib/modprobe.d"
WRAPPER = "install nvidia /sbin/modprobe --ignore-install nvidia $CMDLINE_OPTS && /bin/true\n"


@pytest.fixture
def problems(tmp_path):
    def problems(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text, newline="")
        return modprobe.problems(["nvidia", "nvidia_uvm"], tmp_path)

    return problems


@pytest.mark.parametrize("folder", [ETC, RUN, "usr/local/lib/modprobe.d", LIB, "lib/modprobe.d"])
def test_what_prime_select_leaves_on_a_laptop_is_named(tmp_path, problems, folder):
    text = "blacklist nvidia\nblacklist nvidia-drm\nalias nvidia off\nalias nvidia-drm off\n"
    (problem,) = problems({f"{folder}/blacklist-nvidia.conf": text})
    assert problem.startswith(f"{tmp_path}/{folder}/blacklist-nvidia.conf has `alias nvidia off`, so")


@pytest.mark.parametrize(
    ("text", "modules"),
    [
        ("install nvidia /bin/false\n", ["nvidia"]),
        ("install nvidia-uvm /usr/bin/true\r\n", ["nvidia_uvm"]),
        ("\tinstall nvidia \\\n  /bin/true # for now\n", ["nvidia"]),
        ("install nvidia echo 'no; never' >&2; exit 1\n", ["nvidia"]),
        ("alias nvidia* null\n", ["nvidia", "nvidia_uvm"]),
        ("alias nvidia nouveau\n", ["nvidia"]),
        ("alias nvidia nvidia-current\nblacklist nvidia-current\n", ["nvidia"]),
        ("alias nvidia nvidia-current\ninstall nvidia-current /bin/false\n", ["nvidia"]),
        ("blacklist nvidia\nblacklist nvidia_uvm\n", []),
        ("# alias nvidia off\nalias nouveau off\ninstall nvidiafb /bin/false\n", []),
        ("alias char-major-195* nvidia\nalias nvidia nvidia-current\nalias\n", []),
        (WRAPPER, []),
    ],
)
def test_only_a_rule_that_stops_a_load_by_name_counts(problems, text, modules):
    found = problems({f"{ETC}/site.conf": text})
    assert [problem.partition("kernel module ")[2].split()[0] for problem in found] == modules


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({f"{LIB}/a.conf": "alias nvidia off\n", f"{ETC}/a.conf": ""}, None),
        ({f"{RUN}/a.conf": "alias nvidia off\n", f"{LIB}/a.conf": ""}, f"{RUN}/a.conf"),
        ({f"{LIB}/a.conf": WRAPPER, f"{ETC}/b.conf": "install nvidia /bin/false\n"}, None),
        ({f"{ETC}/b.conf": WRAPPER, f"{LIB}/a.conf": "install nvidia /bin/false\n"}, f"{LIB}/a.conf"),
        ({f"{ETC}/a.conf.bak": "alias nvidia off\n", f"{ETC}/.a.conf": "alias nvidia off\n"}, None),
    ],
)
def test_files_mask_and_precede_each_other_as_in_kmod(tmp_path, problems, files, named):
    assert [problem.split()[0] for problem in problems(files)] == ([f"{tmp_path}/{named}"] if named else [])


@pytest.mark.parametrize(
    ("command_line", "blocked"),
    [
        ("ro module_blacklist=nouveau,nvidia quiet\n", True),
        ('module-blacklist="nvidia_uvm"\n', True),
        ("module_blacklist=nvidiafb modprobe.blacklist=nvidia rd.driver.blacklist=nvidia\n", False),
        ("ro -- module_blacklist=nvidia\n", False),
    ],
)
def test_the_kernels_own_blacklist_counts_and_modprobes_does_not(problems, command_line, blocked):
    found = problems({"proc/cmdline": command_line})
    assert ["in module_blacklist" in problem for problem in found] == ([True] if blocked else [])
