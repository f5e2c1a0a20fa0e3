"""The lessons and their broken versions, as the headers of the twins and patches describe them.

docs/extending.md gives the format of a header.
"""
import argparse
import difflib
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from . import arguments, paths, system
from .errors import LabError, UsageError
from .lab.job import Sink
from .lab.pair import Hosts, PairResult, run_pair

LESSONS = ["pingpong", "read_loop", "write_notify"]
REQUIRED = ["Symptom", "Cause", "Fix", "Run", "Expect", "Rule", "Order", "Hint"]
OPTIONAL = ["Expect-siw", "Report"]


@dataclass(frozen=True)
class Conditions:
    """A header's Run line, without the name of the program."""

    loss: float = 0
    delay: float = 0
    wrapper: tuple[str, ...] = ()  #: what precedes the program, such as `verbcheck --strict`
    args: tuple[str, ...] = ()
    server_args: tuple[str, ...] = ()
    client_args: tuple[str, ...] = ()

    def run(self, hosts: Hosts, program: str, one_host: bool = False,
            sinks: Callable[[str], Sink] | None = None) -> PairResult:
        hosts.set_link(self.loss, self.delay)
        return run_pair(hosts, [*self.wrapper, program, *self.args], one_host, self.server_args,
                        self.client_args, timeout=120, sinks=sinks)


@dataclass(frozen=True)
class Broken:
    """A twin or a mistake."""

    name: str
    lesson: str
    file: Path
    title: str
    symptom: str
    cause: str
    fix: str
    command: str
    conditions: Conditions
    expect: dict[str, str]  #: by device: a regular expression that the output has to match
    rule: str  #: the verbcheck rule that names it, or "strict"
    report: int | None
    order: int
    hints: list[str]

    @property
    def is_twin(self) -> bool:
        return self.file.suffix == ".c"

    def source(self) -> str:
        if self.is_twin:
            return self.file.read_text()
        return system.output(["awk", "-f", "tools/apply-patch.awk", self.file,
                              f"{self.lesson}/{self.lesson}.c"], paths.SOURCE).decode()

    def changes(self, context: int = 2) -> list[str]:
        """A unified diff from the lesson, leaving out the opening comments."""
        def body(text: str) -> list[str]:
            return text.split("*/\n", 1)[1].splitlines()

        return list(difflib.unified_diff(body(lesson_file(self.lesson).read_text()),
                                         body(self.source()), n=context, lineterm=""))[2:]

    def failed_as_expected(self, result: PairResult, device: str = "rxe") -> bool:
        """Both sides have to end by themselves, with status 1, and one has to name the reason."""
        return (result.server.status == result.client.status == 1
                and bool(re.search(self.expect.get(device, self.expect["rxe"]), result.output)))


def lesson_file(lesson: str) -> Path:
    return paths.SOURCE / lesson / f"{lesson}.c"


def preamble(patch: str) -> str:
    """What precedes the diff, be that from `diff -u` or from `git diff`."""
    return re.split(r"\n(?:---|diff) ", patch, maxsplit=1)[0]


def _header_lines(file: Path) -> list[str]:
    text = file.read_text()
    if file.suffix == ".c":
        return [line[3:] for line in text.split("*/", 1)[0].splitlines()]
    return preamble(text).splitlines()


def _fields(lines: list[str]) -> dict[str, list[str]]:
    fields: dict[str, list[str]] = {}
    values: list[str] = []
    for line in filter(str.strip, lines):
        key, _, value = line.partition(":")
        if line.startswith(" ") and values:
            values[-1] += " " + line.strip()
        elif key in REQUIRED + OPTIONAL:
            values = fields.setdefault(key, [])
            values.append(value.strip())
        else:
            raise ValueError(f"'{line}' starts with no known field")
    if missing := [key for key in REQUIRED if key not in fields]:
        raise ValueError(f"it has no {', '.join(missing)}")
    return fields


def _conditions(command: str, name: str) -> Conditions:
    words = shlex.split(command)
    if words[:2] != ["verbslab", "pair"] or name not in words:
        raise ValueError(f"Run must be a `verbslab pair` command that names {name}")
    options: dict[str, str] = {}
    rest = words[2:]
    while rest[0] in ("--loss", "--delay", "--server-args", "--client-args"):
        options[rest[0]], rest = rest[1], rest[2:]
    if rest[0].startswith("-"):
        raise ValueError(f"Run cannot use {rest[0]}")
    at = rest.index(name)
    return Conditions(float(options.get("--loss", 0)), float(options.get("--delay", 0)),
                      tuple(rest[:at]), tuple(rest[at + 1:]),
                      tuple(arguments.words(options.get("--server-args", ""))),
                      tuple(arguments.words(options.get("--client-args", ""))))


def read(lesson: str, file: Path) -> Broken:
    name = file.stem if file.suffix == ".c" else f"{lesson}_{file.stem}"
    try:
        first, *rest = _header_lines(file)
        if not first.startswith(f"{name}: "):
            raise ValueError(f"its first line must be '{name}: what it does wrong'")
        fields = _fields(rest)
        one = {key: values[0] for key, values in fields.items()}
        expect = {"rxe": one["Expect"], "siw": one.get("Expect-siw", one["Expect"])}
        for pattern in expect.values():
            re.compile(pattern)
        return Broken(name, lesson, file, first.removeprefix(f"{name}: "), one["Symptom"],
                      one["Cause"], one["Fix"], one["Run"], _conditions(one["Run"], name), expect,
                      one["Rule"], int(one["Report"]) if "Report" in one else None,
                      int(one["Order"]), fields["Hint"])
    except (ValueError, IndexError, re.error, argparse.ArgumentTypeError) as error:
        raise LabError(f"cannot read the header of {file}: {error}\n"
                       "  docs/extending.md gives the format.") from error


def everything() -> list[Broken]:
    """The twins and the mistakes, in teaching order."""
    found = [read(lesson, file) for lesson in LESSONS
             for file in [paths.SOURCE / lesson / f"{lesson}_broken.c",
                          *(paths.SOURCE / lesson / "mistakes").glob("*.patch")]]
    return sorted(found, key=lambda broken: (broken.order, broken.name))


def find(name: str) -> Broken:
    known = {broken.name: broken for broken in everything()}
    if name not in known:
        raise UsageError("\n    ".join([f"there is no broken program '{name}'.\n  The choices:",
                                        *known]))
    return known[name]
