"""mark repaired exercises, one folder or a whole class"""
import argparse
import contextlib
import os
import secrets
import sys
from pathlib import Path

from ..course import exercises, marks, submission
from ..course.destination import STDOUT, Destination
from ..course.grader import Grader
from ..errors import UsageError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit status: 0 when every folder passed, 1 when any failed."
    for kind in ("csv", "json"):
        parser.add_argument(f"--{kind}", nargs="?", const=STDOUT, metavar="FILE",
                            help=f"write the marks as {kind.upper()}, to FILE or to stdout")
    parser.add_argument("--exercise", metavar="NAME",
                        help="mark every folder as this exercise, whatever it says it is")
    parser.add_argument("--exercises", type=Path, metavar="DIR", help="also use your own, in DIR")
    parser.add_argument("--seed", type=int, metavar="N",
                        help="repeat the parameters of an earlier mark (default: random)")
    parser.add_argument("folders", nargs="*", metavar="DIR",
                        help="a folder that `verbslab exercise` wrote")


def _folders_and_destinations(args: argparse.Namespace) -> tuple[list[Path], list[Destination]]:
    names: list[str] = args.folders
    destinations = []
    for kind, name in (("csv", args.csv), ("json", args.json)):
        if name and name != STDOUT and os.path.isdir(name):  # as in `grade --json alice bob`
            names, name = [name, *names], STDOUT
        if name:
            destinations.append(Destination(kind, name))
    if len({os.path.abspath(place.name) for place in destinations}) < len(destinations):
        raise UsageError("--csv and --json cannot go to the same place. Give each a FILE.")
    if not names:
        raise UsageError("name the folders to mark.\n  For example: verbslab grade class/*")
    if missing := [name for name in names if not os.path.lexists(name)]:
        raise UsageError(f"there is no folder '{missing[0]}', so nothing was marked.\n"
                         "  Check the name, and put it in quotes if it has spaces.")
    for place in destinations:
        place.check()
    return [Path(name) for name in names], destinations


def main(args: argparse.Namespace) -> int:
    folders, destinations = _folders_and_destinations(args)
    known = exercises.load(args.exercises)
    exercise = exercises.find(args.exercise, known) if args.exercise else None
    report = sys.stderr if any(place.name == STDOUT for place in destinations) else sys.stdout
    found: list[marks.Mark] = []
    try:
        with contextlib.closing(Grader(folders)) as grader:
            for number, folder in enumerate(folders, 1):
                seed = secrets.randbelow(10**9) if args.seed is None else args.seed
                try:
                    work = submission.read(folder, known, exercise)
                    found.append(grader.mark(work.exercise, work.source, seed))
                except submission.Rejected as why:
                    check = marks.Check("can be read", marks.FAIL, problem=str(why), next=why.advice)
                    found.append(marks.Mark("", why.exercise, seed, [check], str(why), why.advice))
                found[-1].folder = str(folder)
                print(marks.as_text(found[-1], report), file=report, flush=True)
    finally:  # an interrupted run keeps the marks that it has
        for place in destinations if found else []:
            place.write(found)
    passed = sum(mark.result == marks.PASS for mark in found)
    print(f"{passed} of {len(found)} passed", file=report)
    return 0 if passed == len(found) else 1
