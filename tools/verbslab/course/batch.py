"""Marks one student after another, shows how far it is, and goes on from an earlier run."""
import secrets
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from .. import progress
from . import exercises, handout, journal
from .exercises import Exercise
from .exports import Student
from .grader import Grader
from .marks import FAIL, Check, Mark
from .submission import Rejected, Submission
from .untrusted import printable


class Batch:
    """`exercise` overrules the submissions' own word. A `seed` of None is a new one for each."""

    def __init__(self, grader: Grader, kept: journal.Journal, known: list[Exercise],
                 exercise: str | None, seed: int | None) -> None:
        self._grader, self._kept, self._known = grader, kept, known
        self._exercise, self._seed = exercise, seed
        self._seconds: list[float] = []

    def marks(self, students: Sequence[Student]) -> Iterator[Mark]:
        if self._kept.marks:
            progress.say("going on from an earlier run, whose marks are kept where nothing has "
                         f"changed.\n  To start afresh, delete {self._kept.file}")
        for done, student in enumerate(students):
            label = f"[{done + 1}/{len(students)}] {printable(student.name)}"
            mark = self._mark(student, label, len(students) - done)
            yield replace(mark, folder=student.folder, student=student.name, id=student.id)

    def _time_left(self, waiting: int) -> str:
        if not self._seconds:
            return ""
        seconds = statistics.fmean(self._seconds) * max(1, waiting - len(self._kept.marks))
        return f", about {max(1, round(seconds / 60))} min left"

    def _mark(self, student: Student, label: str, waiting: int) -> Mark:
        seed = secrets.randbelow(10**9) if self._seed is None else self._seed
        name = self._exercise or ""
        try:
            submission = Submission(student.work)
            name = name or submission.exercise_name(self._known)
            exercise = exercises.find(name, self._known)
            program = submission.program(f"{exercise.program}.c", handout.files(exercise))
        except Rejected as why:
            progress.say(f"{label}: nothing to mark")
            check = Check("can be read", FAIL, problem=printable(str(why)[:400]), next=why.advice)
            return Mark("", name, seed, [check], check.problem, check.next)
        key = journal.key(student.folder, program.source, exercise.fingerprint())
        if mark := self._kept.marks.pop(key, None):
            progress.say(f"{label}: kept from the earlier run")
        else:
            progress.say(label + self._time_left(waiting))
            start = time.monotonic()
            mark = self._grader.mark(exercise, program.source, seed)
            self._seconds.append(time.monotonic() - start)
            self._kept.add(key, mark)
        return replace(mark, exercise=name, notes=[*map(printable, program.notes), *mark.notes])
