"""The depth of one queue over a whole run, in a bounded number of steps."""
from dataclasses import dataclass

MOST_STEPS = 1500


@dataclass(slots=True)
class Step:
    t: int
    low: int
    high: int
    last: int


class Depths:
    """Changes that come close together share a step, which keeps their extremes."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._width = 1000

    def add(self, t: int, depth: int) -> None:
        self._add(Step(t, depth, depth, depth))
        while len(self.steps) > MOST_STEPS:
            fine, self.steps = self.steps, []
            self._width *= 2
            for step in fine:
                self._add(step)

    def _add(self, step: Step) -> None:
        if self.steps and step.t // self._width == self.steps[-1].t // self._width:
            old = self.steps[-1]
            old.low, old.high = min(old.low, step.low), max(old.high, step.high)
            old.last = step.last
        else:
            self.steps.append(step)

    @property
    def peak(self) -> int:
        return max((step.high for step in self.steps), default=0)
