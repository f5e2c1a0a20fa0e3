"""write a broken program and its task sheet into a folder, for a student to repair"""
import argparse
import shlex
import textwrap
from pathlib import Path

from .. import catalog
from ..course import handout, project
from ..errors import UsageError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "`verbslab grade DIR` marks the repair."
    parser.add_argument("--list", action="store_true",
                        help="show the exercises and their symptoms, in teaching order")
    parser.add_argument("name", nargs="?", metavar="NAME", help="such as pingpong_broken")
    parser.add_argument("folder", nargs="?", metavar="DIR", help="a new or empty folder")


def _list() -> None:
    exercises = catalog.exercises()
    width = max(len(broken.name) for broken in exercises) + 2
    for broken in exercises:
        print(textwrap.fill(broken.symptom, 100, initial_indent=broken.name.ljust(width),
                            subsequent_indent=" " * width, break_on_hyphens=False))


def main(args: argparse.Namespace) -> int:
    if args.list and not args.name:
        _list()
        return 0
    if args.list or not args.folder:
        raise UsageError("give either NAME and DIR, or --list.\n"
                         "  For example: verbslab exercise pingpong_broken ex1")
    broken, folder = catalog.find(args.name, catalog.exercises()), Path(args.folder)
    project.write(folder, handout.files(broken))
    print(f"Repair {folder / broken.lesson}.c. The task is in {folder / 'README.md'}.\n"
          f"To mark it: verbslab grade {shlex.quote(str(folder))}")
    return 0
