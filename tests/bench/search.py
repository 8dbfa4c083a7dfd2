"""How long the searches for whole GPUs take on uneven topologies, and how good the heuristic is."""

import platform
import random
import time
from collections.abc import Callable, Iterable
from itertools import combinations

from ansible_collections.gpunode.k8s.plugins.module_utils.sharing.preference import exact, heuristic
from ansible_collections.gpunode.k8s.plugins.module_utils.sharing.preference.heuristic import Scores

Search = Callable[[Scores, int, int], list[int]]

_MOST_REQUIRED = 2
_TOPOLOGIES = 3
_COMPARISONS = 300


def _topology(chance: random.Random, count: int) -> Scores:
    """Any PCIe level between two GPUs, and up to four NVLinks."""
    scores = [[0] * count for _ in range(count)]
    for one, other in combinations(range(count), 2):
        scores[one][other] = scores[other][one] = chance.randint(1, 6) + 10 * chance.randint(0, 4)
    return scores


def _longest(chance: random.Random, search: Search, counts: Iterable[int]) -> float:
    """In milliseconds. Each request counts with the quickest of three calls, which leaves out the noise."""

    def took(scores: Scores, required: int, size: int) -> float:
        start = time.process_time()
        search(scores, required, size)
        return (time.process_time() - start) * 1000

    return max(
        min(took(scores, required, size) for _ in range(3))
        for count in counts
        for scores in [_topology(chance, count) for _ in range(_TOPOLOGIES)]
        for size in range(2, min(count, exact.MOST_GPUS + 1))
        for required in range(min(size, _MOST_REQUIRED + 1))
    )


def _best_total(scores: Scores, group: list[int]) -> int:
    """Of the divisions that have this group."""
    size, total = len(group), 0
    left = list(range(len(scores)))
    while left:
        total += sum(scores[one][other] for one, other in combinations(group, 2))
        left = [gpu for gpu in left if gpu not in group]
        rest = [[scores[one][other] for other in left] for one in left]
        group = [left[place] for place in exact.best_group(rest, 0, size)] if len(left) > size else left
    return total


def _share_of_best(chance: random.Random) -> float:
    scores, size = _topology(chance, exact.MOST_GPUS), chance.randint(2, exact.MOST_GPUS // 2)
    found, best = (_best_total(scores, search.best_group(scores, 0, size)) for search in (heuristic, exact))
    return found / best


def main() -> None:
    chance = random.Random(0)
    print(f"Python {platform.python_version()}\n\n| Free GPUs | Search | Longest call |\n|---|---|---:|")
    print(f"| Up to 8 | Exact | {_longest(chance, exact.best_group, range(3, 9)):.1f} ms |")
    print(f"| Up to 16 | Exact | {_longest(chance, exact.best_group, range(9, 17)):.0f} ms |")
    print(f"| 17, 32 and 72 | Heuristic | {_longest(chance, heuristic.best_group, (17, 32, 72)):.0f} ms |")
    shares = [_share_of_best(chance) for _ in range(_COMPARISONS)]
    print(
        f"\nOn {_COMPARISONS} topologies of {exact.MOST_GPUS} GPUs, the heuristic's group allowed the "
        f"best total in {shares.count(1) / _COMPARISONS:.0%}, and at worst {min(shares):.0%} of it."
    )


if __name__ == "__main__":
    main()
