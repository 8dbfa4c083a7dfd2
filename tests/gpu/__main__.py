"""Runs the checks, and writes the report whatever comes of them."""

from __future__ import annotations

import importlib
import os
import signal
import sys
import tempfile
from pathlib import Path
from typing import NoReturn

from . import machine, smi
from .report import Report

_LIMIT_SECONDS = 270  # Leaves time to stop the plugin and write the report within 5 minutes.
# Each import, and the package that has it. The last one fails if protobuf is too old for it.
_LIBRARIES = {
    "grpc": "grpcio",
    "jinja2": "jinja2",
    "prometheus_client": "prometheus-client",
    "pynvml": "nvidia-ml-py",
    "pytest": "pytest",
    "yaml": "pyyaml",
    "gpunode.deviceplugin.deviceplugin_pb2": "protobuf",
}


def main() -> int:
    sys.path[:0] = map(str, machine.IMPORT_PATHS)
    machine.do_without_ansible()
    report = Report(Path(os.environ.get("OUT") or machine.REPOSITORY, "gpu-report.json"))
    try:
        report.path.parent.mkdir(parents=True, exist_ok=True)
        report.write()
    except OSError as error:
        sys.exit(f"test-gpu: Cannot write {report.path}: {error.strerror}. Name another directory in OUT.")
    signal.signal(signal.SIGALRM, _give_up)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.alarm(_LIMIT_SECONDS)
    try:
        _require_libraries()
        report.facts["machine"] = machine.describe([*_LIBRARIES.values()])
        report.facts["nvidia_smi"] = smi.read()
        _run_checks(report)
    except (machine.UnfitError, KeyboardInterrupt) as error:
        report.error = str(error) or "It was interrupted."
    finally:
        signal.alarm(0)
        report.write()
    print(report.summary())
    return 0 if report.passed else 1


def _require_libraries() -> None:
    missing = []
    for name, package in _LIBRARIES.items():
        try:
            importlib.import_module(name)
        except Exception as error:  # protobuf has an error of its own for a version that is too old.
            missing.append(f"  {package}: {error}")
    if missing:
        target = f"GPU_PYTHON={sys.version_info[0]}.{sys.version_info[1]} GPU_ARCH={os.uname().machine}"
        raise machine.UnfitError(
            "\n".join([f"{sys.executable} cannot import these libraries:", *missing])
            + f"\nRun `make gpu-libs {target}` on a machine with a network, and copy .gpu-libs here."
        )


def _run_checks(report: Report) -> None:
    import pytest

    # Neither the project's pytest settings, which load the lab, nor the plugins that this machine has.
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    checks = Path(__file__).with_name("checks")
    flags = ["-c", os.devnull, f"--rootdir={checks}", f"--confcutdir={checks}", "-p", "no:cacheprovider"]
    with tempfile.TemporaryDirectory(prefix="gpunode-") as scratch:
        flags += [f"--basetemp={scratch}/checks", "-v", "--tb=short", "--no-header"]
        status = pytest.main([*flags, str(checks)], plugins=[report])
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
        report.error = "The checks did not run to their end. See above for why."


def _give_up(*_: object) -> NoReturn:
    raise KeyboardInterrupt(f"It took more than {_LIMIT_SECONDS} s. Look for NVRM lines in `dmesg`.")


if __name__ == "__main__":
    sys.exit(main())
