"""The mark of one submission, and its three forms: text, CSV and JSON."""
import csv
import io
import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import TextIO

from ..labelled import paint
from .untrusted import printable

FORMAT = "verbslab-marks"
VERSION = 1
COLUMNS = ["folder", "exercise", "result", "checks_passed", "checks", "failed_check", "problem",
           "next", "seed"]
PASS, FAIL, NOT_RUN, UNMARKED = "pass", "fail", "not run", "unmarked"


@dataclass
class Check:
    name: str
    result: str = NOT_RUN
    conditions: str = ""
    points: int = 0  #: that it is worth, in an exercise in stages
    problem: str = ""
    at: str = ""  #: file:line in the student's program
    next: str = ""
    output: list[str] = field(default_factory=list)


@dataclass
class Mark:
    folder: str
    exercise: str
    seed: int
    checks: list[Check]
    problem: str = ""
    next: str = ""
    output: list[str] = field(default_factory=list)
    at: str = ""  #: like the three before it, that of the first check that failed
    lesson: str = ""
    notes: list[str] = field(default_factory=list)
    unmarked: bool = False  #: the lab failed, not the student

    @property
    def result(self) -> str:
        if self.unmarked:
            return UNMARKED
        return PASS if all(check.result == PASS for check in self.checks) else FAIL

    @property
    def score(self) -> int | None:
        """Out of 100. A repair is all or nothing: the broken program passes some checks too."""
        if self.unmarked:
            return None
        if total := sum(check.points for check in self.checks):
            return 100 * sum(check.points for check in self.checks if check.result == PASS) // total
        return 100 if self.result == PASS else 0


def as_text(mark: Mark, file: TextIO) -> str:
    verdict = paint(mark.result.upper(), "good" if mark.result == PASS else "bad", file)
    about = f" ({mark.exercise}, seed {mark.seed})" if mark.exercise else ""
    lines = [f"{verdict} {printable(mark.folder)}{about}"]
    for check in mark.checks:
        lines.append(f"  {check.result:8} {check.name}"
                     + (f" ({check.points} points)" if check.points else ""))
        if check.result == FAIL:
            details = [f"with: {check.conditions}"] if check.conditions else []
            details += [f"problem: {check.problem}", *([f"at: {check.at}"] if check.at else []),
                        *(f"  {line}" for line in check.output), f"next: {check.next}"]
            lines += [" " * 11 + line for line in details]
    if mark.unmarked:
        lines += [f"  problem: {mark.problem}", f"  next: {mark.next}"]
    else:
        lines.append(f"  score: {mark.score} of 100")
    lines += [f"  lesson: {mark.lesson}"] if mark.lesson else []
    lines += [f"  note: {note}" for note in mark.notes]
    return "\n".join(lines)


def _cell(text: str) -> str:
    """An apostrophe keeps a spreadsheet from reading a formula, a number or a date. Where the
    separator is a semicolon, a cell can also begin after one."""
    text = re.sub(r';(?=[ "]*[=+@-])', ";'", printable(text))
    return f"'{text}" if re.match(r"\s*[=+@-]|[\d\s.,:/%eE-]*\d[\s%]*$", text) else text


def as_csv(marks: Sequence[Mark]) -> str:
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(COLUMNS)
    for mark in marks:
        failed = "".join(check.name for check in mark.checks if check.result == FAIL)
        table.writerow([_cell(mark.folder), mark.exercise, mark.result,
                        sum(check.result == PASS for check in mark.checks), len(mark.checks),
                        failed, _cell(mark.problem), _cell(mark.next), mark.seed])
    return text.getvalue()


def as_json(marks: Sequence[Mark]) -> str:
    return json.dumps({"format": FORMAT, "version": VERSION, "submissions": [
        {"folder": mark.folder, "result": mark.result, "score": mark.score, **asdict(mark)} for mark in marks]},
        indent=2) + "\n"
