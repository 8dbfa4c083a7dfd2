"""What counts as a hung GPU: one call that does not return while the process runs."""

import json
import signal
import subprocess
import sys
import time

from lab.sim import faults

# Each is called in every reading, so that one takes longer than the limit and no call does.
SLOW_CALLS = (
    "nvmlDeviceGetHandleByIndex",
    "nvmlDeviceGetUUID",
    "nvmlDeviceGetMigMode",
    "nvmlDeviceGetTotalEccErrors",
    "nvmlDeviceGetTotalEnergyConsumption",
    "nvmlDeviceGetRemappedRows",
    "nvmlDeviceGetFieldValues",
)


def test_slow_calls_are_no_hang_and_a_real_one_is_still_caught(boot, watch):
    machine = boot("a100")
    watched = watch(machine, hung=1.5, delays=dict.fromkeys(SLOW_CALLS, 0.35))
    watched.until(lambda seen: seen.inventory and len(seen.inventory["gpus"]) == 4)

    faults.hang(machine.state, 0)

    watched.until(lambda seen: machine.gpus[0].uuid in seen.unhealthy)
    assert watched.ever_unhealthy() == {machine.gpus[0].uuid}
    assert not [seen.problems for seen in watched.seen if "no answer within" in str(seen.problems)]


def test_a_pause_of_the_process_is_no_hang(boot, watch):
    machine = boot("a100")
    watched = watch(machine, hung=3, poll=0.001, delays=dict.fromkeys(SLOW_CALLS, 0.1))
    watched.until(lambda seen: len(seen.inventory["gpus"]) == 4)

    watched.process.send_signal(signal.SIGSTOP)
    time.sleep(3.2)
    watched.process.send_signal(signal.SIGCONT)
    faults.raise_xid(machine.state, 0, 79)

    watched.until(lambda seen: "XID 79" in str(seen.unhealthy))
    assert watched.ever_unhealthy() == {machine.gpus[0].uuid}


def test_a_single_survey_waits_for_slow_calls_too(boot):
    program = """
import json, time, pynvml
from gpunode.module_utils.gpu.nvml import survey
survey._PATIENCE_SECONDS = 1.5
for name in ("HandleByIndex", "PciInfo", "MemoryInfo", "UUID", "Name", "MinorNumber"):
    call = getattr(pynvml, f"nvmlDeviceGet{name}")
    setattr(pynvml, f"nvmlDeviceGet{name}", lambda *given, call=call: time.sleep(0.3) or call(*given))
print(json.dumps([gpu.index for gpu in survey.read_inventory().gpus]))
"""
    shown = subprocess.check_output([sys.executable, "-c", program], env=boot("rtx").env)

    assert json.loads(shown) == [0]
