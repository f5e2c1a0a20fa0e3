"""Prints the output of several jobs as it comes, each line behind its job's name."""
import contextlib
import os
import sys
import threading
from typing import TextIO

from .lab.job import Sink

COLOURS = {"server": "36", "client": "35", "good": "32", "bad": "31", "bold": "1"}
LONGEST_LINE = 65536


def paint(text: str, style: str, file: TextIO | None = None) -> str:
    if (file or sys.stdout).isatty() and not os.environ.get("NO_COLOR"):
        return f"\x1b[{COLOURS[style]}m{text}\x1b[0m"
    return text


class Labeller:
    """With `merge`, everything goes to stdout; otherwise each stream to its own."""

    def __init__(self, indent: str = "", merge: bool = False) -> None:
        self._indent = indent
        self._merge = merge
        self._unfinished: dict[tuple[str, int], bytes] = {}
        self._lock = threading.Lock()

    def sink(self, role: str) -> Sink:
        def take(stream: int, data: bytes) -> None:
            with self._lock:
                *lines, rest = (self._unfinished.get((role, stream), b"") + data).split(b"\n")
                if len(rest) > LONGEST_LINE:
                    lines, rest = [*lines, rest], b""
                self._unfinished[role, stream] = rest
                for line in lines:
                    self._print(role, stream, line)
        return take

    def flush(self) -> None:
        with self._lock:
            for (role, stream), rest in self._unfinished.items():
                if rest:
                    self._print(role, stream, rest)
            self._unfinished.clear()

    def _print(self, role: str, stream: int, line: bytes) -> None:
        file = sys.stdout if stream == 1 or self._merge else sys.stderr
        label = paint(f"{role} |", role, file)
        with contextlib.suppress(BrokenPipeError):
            print(f"{self._indent}{label} {line.decode(errors='replace')}", file=file, flush=True)
