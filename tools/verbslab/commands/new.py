"""start a project of your own from a lesson"""
import argparse
import shlex
from pathlib import Path

from .. import catalog
from ..course import project


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The project builds with a C compiler, make and libibverbs."
    parser.add_argument("lesson", choices=catalog.LESSONS, metavar="LESSON",
                        help=", ".join(catalog.LESSONS))
    parser.add_argument("folder", type=Path, metavar="DIR", help="a new or empty folder")


def main(args: argparse.Namespace) -> int:
    source = catalog.lesson_file(args.lesson).read_text()
    project.write(args.folder, project.files(args.lesson, source))
    print(f"Wrote {args.folder / args.lesson}.c, with common/, a Makefile and the licence.\n"
          f"To run it: cd {shlex.quote(str(args.folder))} && make && verbslab pair ./{args.lesson}")
    return 0
