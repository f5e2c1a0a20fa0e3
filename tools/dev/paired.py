"""The ratio of two contenders from runs made in pairs, on a machine whose speed drifts."""
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Ratio:
    median: float
    #: The true median lies between these with 95% confidence. None with under six pairs.
    bounds: tuple[float, float] | None

    def __str__(self) -> str:
        bounds = f" ({self.bounds[0]:.2f} to {self.bounds[1]:.2f})" if self.bounds else ""
        return f"{self.median:.2f}{bounds}"


def ratio(ours: Sequence[float], peers: Sequence[float]) -> Ratio:
    """Divides within each pair, so that a slow spell which both runs shared cancels out.

    The bounds are the sign test's: each pair falls below the true median as a coin falls heads.
    """
    each = sorted(one / other for one, other in zip(ours, peers, strict=True))
    count = len(each)
    rank = 0
    while sum(math.comb(count, below) for below in range(rank + 1)) <= 0.025 * 2 ** count:
        rank += 1
    return Ratio(statistics.median(each), (each[rank - 1], each[-rank]) if rank else None)
