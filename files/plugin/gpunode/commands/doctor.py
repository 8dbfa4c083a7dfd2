"""`gpunode doctor`."""

from __future__ import annotations

import argparse
import json
import os
import textwrap

from ..module_utils.base.errors import GpunodeError
from ..module_utils.base.errors import GpunodeError as NodeError
from ..module_utils.lifecycle import chain, facts
from ..module_utils.lifecycle.verify import check, pending
from ..module_utils.runtime.distributions.detection import CHOICES


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, for programs")
    parser.add_argument("--expected-gpus", type=int, metavar="N", help="fail on any other number of GPUs")
    parser.add_argument("--runtime", choices=CHOICES, default="auto", help="where the node has several")


def run(arguments: argparse.Namespace) -> None:
    if os.geteuid() != 0:
        raise GpunodeError("Only root can see the whole chain. Run `sudo gpunode doctor`.")
    try:
        found = check.check(facts.gather(arguments.expected_gpus, arguments.runtime), audit=True, alone=True)
    except NodeError as error:
        raise GpunodeError(str(error)) from error
    links, checked = found["links"], found["checked"]
    if later := found["pending"]:
        links.update(chain.at("boot", pending.boot_problems(later)))
        links.update(
            chain.at("maintenance", pending.driver_problems(later) + pending.upgrade_problems(later))
        )
        checked += chain.PENDING
    states = {it: state for it, state in chain.states(links, checked).items() if it in chain.ON_NODE}
    problems = chain.in_order(links)
    if arguments.json:
        print(
            json.dumps(
                {"version": 1, "chain": states, "problems": problems, "audit": found["audit"]}, indent=2
            )
        )
    else:
        for link, state in states.items():
            print(f"{chain.LINKS[link]:18} {state}")
            for problem in (it for it in problems if links[it] == link):
                print(textwrap.indent(problem, "    "))
        print("".join(f"Audit: {it}\n" for it in found["audit"]), end="", flush=True)
    if problems:
        raise GpunodeError(f"The first broken link is: {chain.LINKS[links[problems[0]]]}.")
