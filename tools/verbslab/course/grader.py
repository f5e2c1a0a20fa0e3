"""Marks submissions one after another, in one lab."""
import shlex
from pathlib import Path

from .. import progress
from ..catalog import Broken
from ..errors import LabError
from . import submission as submissions, trials, verdict
from .running import Run
from .marks import FAIL, PASS, Check, Mark
from .sandbox import Sandbox
from .submission import Submission
from .trials import Trial
from .untrusted import printable
from .verdict import Fault


def _conditions(trial: Trial) -> str:
    link = [f"{flag} {value:g}" for flag, value in
            (("--loss", trial.loss), ("--delay", trial.delay)) if value]
    own, peer = (shlex.join(trial.args[role]) for role in (trial.role, trial.other_role))
    return "; ".join(filter(None, [" ".join(link), f"verbcheck --strict --seed {trial.seed}", own,
                                   f"the reference has {peer}" if peer != own else ""]))


def _record(mark: Mark, check: Check, fault: Fault | None) -> bool:
    check.result = FAIL if fault else PASS
    if fault:
        mark.problem, mark.next = printable(fault.problem[:400]), fault.advice
        mark.output = fault.output
    return not fault


class Grader:
    """The lab starts with the first folder that needs it, and again if a guest has died."""

    def __init__(self, private: list[Path]) -> None:
        self._private = private
        self._sandbox: Sandbox | None = None

    def close(self) -> None:
        if self._sandbox:
            self._sandbox.close()
        self._sandbox = None

    def mark(self, folder: Path, seed: int, exercise: Broken | None = None,
             label: str = "") -> Mark:
        try:
            submission = submissions.read(folder, exercise)
        except submissions.Rejected as why:
            mark = Mark(str(folder), why.exercise, seed, [Check("can be read")])
            _record(mark, mark.checks[0], Fault(str(why), why.advice))
            return mark
        if not self._sandbox:
            self._sandbox = Sandbox(self._private)
            self._sandbox.open()
        with progress.step(f"{label}marking {printable(str(folder))}"):
            return self._examine(self._sandbox, str(folder), submission, seed)

    def _examine(self, sandbox: Sandbox, folder: str, submission: Submission, seed: int) -> Mark:
        """Stops at the first failure: one is enough to work on, and a class is marked sooner."""
        lesson = submission.exercise.lesson
        plan = trials.plan(submission.exercise, seed)
        mark = Mark(folder, submission.exercise.name, seed, [
            Check("builds"), *(Check(trial.name, conditions=_conditions(trial)) for trial in plan)])
        for check, trial in zip(mark.checks, [None, *plan]):
            try:
                fault = (verdict.of_trial(Run(sandbox, lesson, trial).run(), trial, lesson)
                         if trial else verdict.of_build(sandbox.build(submission)))
                if fault:
                    sandbox.check_health()
            except LabError as error:
                self.close()
                fault = Fault(f"the lab broke down under it: {str(error).splitlines()[0]}",
                              "Mark this folder again. If others fail too, try `verbslab doctor`.")
            if not _record(mark, check, fault):
                break
        return mark
