import json
import re
import tomllib
import zlib
from base64 import b64decode
from urllib.request import urlopen

from lab.layout import HOST_ADDRESS
from lab.observe import packages, record, snapshot
from lab.toolkit import CONFIG

TOOLKIT = "'*nvidia-container*'"
NAMES = {
    "nvidia-container-toolkit",
    "nvidia-container-toolkit-base",
    "libnvidia-container-tools",
    "libnvidia-container1",
}
HARDENED = {
    "accept-nvidia-visible-devices-envvar-when-unprivileged": False,
    "accept-nvidia-visible-devices-as-volume-mounts": True,
}


def hardened(node):
    config = tomllib.loads(node.read(CONFIG))
    prefixes = config["nvidia-container-runtime"]["modes"]["cdi"]["annotation-prefixes"]
    return HARDENED.items() <= config.items() and prefixes == []


def test_the_newest_release_is_installed_and_held(rtx):
    assert packages(rtx, TOOLKIT) == dict.fromkeys(NAMES, ("hi", "1.20.0-1"))
    assert "1.20.0" in rtx.run("nvidia-ctk --version").stdout
    assert set(record(rtx, "container_toolkit")["packages"]) == NAMES
    assert hardened(rtx)
    assert record(rtx, "container_toolkit")["edited"] == [CONFIG]


def test_a_chosen_version_replaces_it_and_then_stays(play, rtx):
    rtx.run(f"sed -i '1i # Tuned for our site.' {CONFIG}")
    config = rtx.read(CONFIG)
    dry_run = play.role("container_toolkit", "rtx", "--check", "--diff", container_toolkit_version="1.19.1")
    assert "-nvidia-container-toolkit 1.20.0-1" in dry_run.output
    assert packages(rtx, TOOLKIT) == dict.fromkeys(NAMES, ("hi", "1.20.0-1"))
    play.role("container_toolkit", "rtx", container_toolkit_version="1.19.1")
    assert packages(rtx, TOOLKIT) == dict.fromkeys(NAMES, ("hi", "1.19.1-1"))
    assert rtx.read(CONFIG) == config
    assert play.role("container_toolkit", "rtx").changed == {"rtx": 0}


def test_the_admins_own_source_is_used_and_not_doubled(lab, play, hgx):
    with urlopen(f"{lab.mirror_url}/libnvidia-container/gpgkey") as key:
        hgx.run("cat > /etc/apt/keyrings/nvidia.asc", stdin=key.read().decode())
    url = f"{lab.mirror_url}/libnvidia-container/stable/deb/$(ARCH)"
    source = f"deb [signed-by=/etc/apt/keyrings/nvidia.asc] {url} /"
    hgx.run(f"echo '{source}' > /etc/apt/sources.list.d/nvidia-container-toolkit.list")
    play.role("container_toolkit", "hgx")
    assert packages(hgx, TOOLKIT) == dict.fromkeys(NAMES, ("hi", "1.20.0-1"))
    assert "gpunode" not in hgx.run("ls /etc/apt/sources.list.d").stdout
    assert hgx.run("apt-get update").stderr == ""


def test_a_source_that_is_added_later_takes_over_from_ours(hgx, play, rtx):
    for path in ("/etc/apt/keyrings/nvidia.asc", "/etc/apt/sources.list.d/nvidia-container-toolkit.list"):
        rtx.run(f"cat > {path}", stdin=hgx.read(path))
    assert "Conflicting values" in rtx.run("apt-get update", check=False).stderr
    play.role("container_toolkit", "rtx")
    assert rtx.run("apt-get update").stderr == ""


def test_the_admins_own_toolkit_is_hardened_and_its_packages_are_left_alone(lab, play):
    spark = lab.node("spark")
    source = f"deb [trusted=yes] {lab.mirror_url}/libnvidia-container/stable/deb/amd64 /"
    spark.run(f"echo '{source}' > /etc/apt/sources.list.d/toolkit.list && apt-get update")
    spark.run("apt-get install --yes nvidia-container-toolkit-base=1.19.1-1")
    before = spark.read(CONFIG)
    play.role("container_toolkit", "spark")
    assert hardened(spark)
    kept = [line for line in before.splitlines() if "annotation-prefixes" not in line]
    assert [line for line in spark.read(CONFIG).splitlines() if line in kept] == kept
    assert json.loads(spark.read("/var/lib/gpunode/toolkit-config.json"))["was"].keys() > HARDENED.keys()
    assert packages(spark, TOOLKIT) == {"nvidia-container-toolkit-base": ("ii", "1.19.1-1")}


def test_a_config_that_does_not_parse_is_reported_and_left(lab, play):
    spark = lab.node("spark")
    spark.run(f"sed -i '3i mode = legacy' {CONFIG}")
    before = snapshot(spark)
    outcome = play.role("container_toolkit", "spark", fails=True, container_toolkit_version="1.20")
    assert f"{CONFIG} is not valid TOML: Invalid value (at line 3," in outcome.text
    assert snapshot(spark) == before


def test_a_proxys_password_is_in_no_output_and_no_journal(play, rtx):
    proxy = {"gpunode_proxy": f"http://me:canary7@{HOST_ADDRESS}:9", "gpunode_no_proxy": [HOST_ADDRESS]}
    output = play.role("container_toolkit", "rtx", "--check", "-vvv", **proxy).output
    journal = rtx.run("journalctl --all --output=verbose").stdout
    assert "canary7" not in output + journal
    # Calls and answers are compressed. Those that carry no secret are shown.
    shown = [zlib.decompress(b64decode(it)) for it in re.findall(r'"(eA[\w+/]{20,}=*)"', output + journal)]
    assert shown
    assert not [it for it in shown if b"canary7" in it]
