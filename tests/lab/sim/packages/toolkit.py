"""The NVIDIA Container Toolkit's packages, with stand-ins or with the real programs."""

from pathlib import Path

from ...layout import real_binary
from . import ctk
from .deb import Content, Package, Program, script

BASE_PROGRAMS = ("nvidia-ctk", "nvidia-cdi-hook", "nvidia-container-runtime")
HOOK = "nvidia-container-runtime-hook"

_REWRITE = "usr/lib/gpusim/toolkit-config"
_REAL_REWRITE = "nvidia-ctk --quiet config --config-file=/etc/nvidia-container-runtime/config.toml --in-place"
_UNITS = "nvidia-cdi-refresh.path nvidia-cdi-refresh.service"
_SETTINGS = "etc/nvidia-container-toolkit/nvidia-cdi-refresh.env"
_REFRESH: dict[str, Content] = {
    _SETTINGS: "# Variables for `nvidia-ctk cdi generate`.\n",
    "usr/lib/systemd/system/nvidia-cdi-refresh.path": """\
[Unit]
Description=Stand-in for the trigger of nvidia-cdi-refresh

[Path]
PathChanged=/usr/bin/nvidia-ctk
PathChanged=/lib/modules/%v/modules.dep

[Install]
WantedBy=multi-user.target
""",
    "usr/lib/systemd/system/nvidia-cdi-refresh.service": f"""\
[Unit]
Description=Stand-in for nvidia-cdi-refresh
ConditionPathExists=/usr/bin/nvidia-smi
ConditionPathExists=/usr/bin/nvidia-ctk
StartLimitIntervalSec=10
StartLimitBurst=5

[Service]
Type=oneshot
Environment=NVIDIA_CTK_CDI_OUTPUT_FILE_PATH=/var/run/cdi/nvidia.yaml
EnvironmentFile=-/{_SETTINGS}
ExecCondition=grep -qF /nvidia.ko /lib/modules/%v/modules.dep
ExecStart=/usr/bin/nvidia-smi -L
ExecStart=/usr/bin/nvidia-ctk cdi generate
CapabilityBoundingSet=CAP_MKNOD CAP_SYS_ADMIN CAP_SYS_MODULE
Restart=on-failure
RestartSec=1

[Install]
WantedBy=multi-user.target
""",
    "DEBIAN/prerm": script(
        f'if [ "$1" = remove ] && [ -d /run/systemd/system ]; then deb-systemd-invoke stop {_UNITS}; fi'
    ),
    "DEBIAN/postrm": script(f'[ "$1" != purge ] || deb-systemd-helper purge {_UNITS}'),
}
_START = f"""
for unit in {_UNITS}; do
    if deb-systemd-helper --quiet was-enabled $unit; then deb-systemd-helper enable $unit || true; fi
done
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    deb-systemd-invoke restart {_UNITS} || true
fi
"""


def packages(version: str) -> list[Package]:
    release = f"{version}-1"
    parts = f"nvidia-container-toolkit-base (= {release}), libnvidia-container-tools (= {release})"
    real = _real(*BASE_PROGRAMS)
    rewrite = _REAL_REWRITE if "usr/bin/nvidia-ctk" in real else f"/{_REWRITE}"
    base: dict[str, Content] = {
        **ctk.files(version),
        "usr/bin/nvidia-container-runtime": _python("container_runtime.py"),
        _REWRITE: _python("toolkit_config.py"),
        **real,
        **_REFRESH,
        "DEBIAN/postinst": script(f'[ "$1" = configure ] || exit 0\n{rewrite}{_START}'),
    }
    return [
        Package("libnvidia-container1", release),
        Package("libnvidia-container-tools", release, {"Depends": f"libnvidia-container1 (= {release})"}),
        Package("nvidia-container-toolkit-base", release, {"Depends": "python3"}, base),
        Package("nvidia-container-toolkit", release, {"Depends": parts}, _real(HOOK)),
    ]


def _real(*names: str) -> dict[str, Content]:
    return {f"usr/bin/{name}": Program(path.read_bytes()) for name in names if (path := real_binary(name))}


def _python(name: str) -> Program:
    return Program(b"#!/usr/bin/python3 -IS\n" + (Path(__file__).parents[1] / name).read_bytes())
