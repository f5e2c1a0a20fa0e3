"""Marks submissions one after another, in one lab."""
import shlex
from pathlib import Path

from .. import progress
from ..errors import LabError
from . import verdict
from .exercises import Exercise
from .marks import FAIL, PASS, Check, Mark
from .running import Run
from .sandbox import STRICT, Sandbox
from .trials import Trial
from .untrusted import printable
from .verdict import Fault


def _conditions(trial: Trial, seed: int) -> str:
    link = [f"{flag} {value:g}" for flag, value in
            (("--loss", trial.loss), ("--delay", trial.delay)) if value]
    own, peer = (shlex.join(word.replace("{seed}", str(seed)) for word in words)
                 for words in (trial.yours, trial.peer))
    return "; ".join(filter(None, [" ".join(link), shlex.join(["verbcheck", *STRICT]), own,
                                   f"the peer has {peer}" if peer not in (own, "") else ""]))


def _record(mark: Mark, check: Check, fault: Fault | None) -> None:
    check.result = FAIL if fault else PASS
    if fault:
        check.problem, check.next = printable(fault.problem[:400]), fault.advice
        check.output, check.at = fault.output, fault.at
        if not mark.problem:
            mark.problem, mark.next, mark.output, mark.at = (check.problem, check.next,
                                                             check.output, check.at)


class Grader:
    """The lab starts with the first submission, and again if a guest has died."""

    def __init__(self, private: list[Path]) -> None:
        self._private = private
        self._sandbox: Sandbox | None = None

    def close(self) -> None:
        if self._sandbox:
            self._sandbox.close()
        self._sandbox = None

    def mark(self, exercise: Exercise, source: bytes, seed: int) -> Mark:
        if not self._sandbox:
            self._sandbox = Sandbox(self._private)
            self._sandbox.open()
        self._sandbox.provide_peer(exercise)  # one that does not compile stops all marking
        mark = Mark("", exercise.name, seed, [Check("builds"), *(
            Check(trial.name, conditions=_conditions(trial, seed), points=trial.points)
            for trial in exercise.trials)])
        try:
            self._examine(self._sandbox, mark, exercise, source)
        except LabError as error:
            self.close()
            mark.unmarked, mark.output, mark.at = True, [], ""
            mark.problem = printable(f"the lab broke down: {str(error).splitlines()[0]}")
            mark.next = "Mark it again. If others fail too, try `verbslab doctor`."
        if mark.result == FAIL and exercise.broken:
            mark.lesson = exercise.program
        if mark.result == FAIL and exercise.hints:
            mark.notes.append(f"For a hint: verbslab exercise --hint 1 {exercise.name}")
        return mark

    @staticmethod
    def _examine(sandbox: Sandbox, mark: Mark, exercise: Exercise, source: bytes) -> None:
        """A repair stops at its first failure, which is enough to work on. Every stage is run."""
        for number, (check, trial) in enumerate(zip(mark.checks, [None, *exercise.trials]), 1):
            with progress.meanwhile(f"check {number} of {len(mark.checks)}: {check.name}"):
                if trial:
                    outcome = Run(sandbox, exercise, trial, mark.seed).run()
                    fault = verdict.of_trial(outcome, trial, exercise)
                else:
                    fault = verdict.of_build(sandbox.build(exercise, source), exercise)
            if fault:
                sandbox.check_health()
            _record(mark, check, fault)
            if fault and (exercise.broken or not trial):
                return
