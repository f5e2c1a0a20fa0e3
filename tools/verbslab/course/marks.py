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
PASS, FAIL, NOT_RUN = "pass", "fail", "not run"


@dataclass
class Check:
    name: str
    result: str = NOT_RUN
    conditions: str = ""


@dataclass
class Mark:
    folder: str
    exercise: str
    seed: int
    checks: list[Check]
    problem: str = ""
    next: str = ""
    output: list[str] = field(default_factory=list)

    @property
    def result(self) -> str:
        return PASS if all(check.result == PASS for check in self.checks) else FAIL


def as_text(mark: Mark, file: TextIO) -> str:
    verdict = paint(mark.result.upper(), "good" if mark.result == PASS else "bad", file)
    about = f" ({mark.exercise}, seed {mark.seed})" if mark.exercise else ""
    lines = [f"{verdict} {printable(mark.folder)}{about}"]
    for check in mark.checks:
        lines.append(f"  {check.result:8} {check.name}")
        if check.result == FAIL:
            details = [f"with: {check.conditions}"] if check.conditions else []
            details += [f"problem: {mark.problem}", *(f"  {line}" for line in mark.output),
                        f"next: {mark.next}"]
            lines += [" " * 11 + line for line in details]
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
        {"folder": mark.folder, "result": mark.result, **asdict(mark)} for mark in marks]},
        indent=2) + "\n"
