"""How long site.yml takes on a lab node that is already as it should be."""

import statistics
import time
from typing import Any

from lab.client import Lab
from lab.disk import BYTECODE
from lab.observe import module_runs
from lab.plays import Player, ansible

_RUNS = 5
_CASES: tuple[tuple[str, dict[str, Any]], ...] = (
    ("rtx", {}),
    ("hgx", {}),
    ("hgx", {"gpunode_nri_enabled": True}),
)
# A user's run packs its modules anew.
_AS_A_USER = {"ANSIBLE_CALLBACK_PLUGINS": ""}


def _converged_run(play: Player, name: str, values: dict[str, Any]) -> float:
    start = time.monotonic()
    outcome = ansible("ansible-playbook", "site.yml", *play.arguments(name, values), env=_AS_A_USER)
    if outcome.code or outcome.changed != {name: 0}:
        raise SystemExit(f"The run failed or changed {name}:\n{outcome.output}")
    return time.monotonic() - start


def main() -> None:
    lab = Lab()
    play = Player(lab)
    print("| Node | Variables | Module runs | Median | Slowest |\n|---|---|---|---|---|")
    for name, values in _CASES:
        lab.node(name).run(f"rm -rf {BYTECODE}")  # A user's node compiles them anew.
        play.playbook("site.yml", name, **values)
        before = module_runs(lab.node(name))
        seconds = [_converged_run(play, name, values) for _ in range(_RUNS)]
        runs = (module_runs(lab.node(name)) - before) / _RUNS
        variables = ", ".join(f"`{key}`" for key in values) or "defaults"
        times = f"{statistics.median(seconds):.1f} s | {max(seconds):.1f} s"
        print(f"| `{name}` | {variables} | {runs:g} | {times} |", flush=True)


if __name__ == "__main__":
    main()
