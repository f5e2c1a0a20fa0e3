"""The mark of one submission, and its three forms: text, CSV and JSON."""
import contextlib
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
FIRST_COLUMNS = ["folder", "exercise", "result", "checks_passed", "checks", "failed_check",
                 "problem", "next", "seed"]  #: all that the first release wrote
COLUMNS = [*FIRST_COLUMNS, "student", "id", "score"]
PASS, FAIL, NOT_RUN, UNMARKED = "pass", "fail", "not run", "unmarked"
_NOT_TEXT = re.compile(r"\s*[=+@-]|[\d\s.,:/%e-]*\d[\s%]*$|(true|false)$"
                       r"|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[ -]?\d+$", re.I)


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
    student: str = ""
    id: str = ""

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
    return f"'{text}" if _NOT_TEXT.match(text) else text


def as_csv(marks: Sequence[Mark]) -> str:
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(COLUMNS)
    for mark in marks:
        failed = next((check.name for check in mark.checks if check.result == FAIL), "")
        # A spreadsheet keeps such a number as it is, and can then match it with a roster's.
        number = mark.id if re.fullmatch("[1-9][0-9]{0,10}", mark.id) else _cell(mark.id)
        table.writerow([_cell(mark.folder), mark.exercise, mark.result,
                        sum(check.result == PASS for check in mark.checks), len(mark.checks),
                        _cell(failed), _cell(mark.problem), _cell(mark.next), mark.seed,
                        _cell(mark.student), number, mark.score])
    return text.getvalue()


def _fields(mark: Mark) -> dict[str, object]:
    return {"folder": mark.folder, "result": mark.result, "score": mark.score,
            **{name: value for name, value in asdict(mark).items() if name != "unmarked"}}


def as_json(marks: Sequence[Mark]) -> str:
    return json.dumps({"format": FORMAT, "version": VERSION,
                       "submissions": [*map(_fields, marks)]}, indent=2) + "\n"


def count_csv(text: str) -> int | None:
    """How many marks there are. None unless it is all as some release wrote it."""
    with contextlib.suppress(csv.Error):
        header, *rows = csv.reader(io.StringIO(text))
        rows = [row for row in rows if "".join(row).strip()]
        if header in (COLUMNS, FIRST_COLUMNS) and all(
                len(row) == len(header) and row[2] in (PASS, FAIL, UNMARKED) for row in rows):
            return len(rows)
    return None


def count_json(text: str) -> int | None:
    """As count_csv."""
    known = _fields(Mark("", "", 0, [])).keys()
    with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError, RecursionError):
        whole = json.loads(text)
        found = whole.pop("submissions")
        if whole == {"format": FORMAT, "version": VERSION} and all(
                mark.keys() <= known for mark in found):
            return len(found)
    return None
