"""Tells the user about long steps, on stderr."""
import contextlib
import sys
import threading
import time
from collections.abc import Iterator


def say(text: str) -> None:
    print(f"verbslab: {text}", file=sys.stderr, flush=True)


@contextlib.contextmanager
def step(text: str) -> Iterator[None]:
    """Announces a step. On a terminal, a count of its seconds runs beside it."""
    if not sys.stderr.isatty():
        say(text)
        yield
        return
    start, over = time.monotonic(), threading.Event()

    def show(end: str) -> None:
        seconds = time.monotonic() - start
        print(f"\rverbslab: {text} ({seconds:.1f} s)", end=end, file=sys.stderr, flush=True)

    def tick() -> None:
        while not over.wait(0.2):
            show("")

    ticker = threading.Thread(target=tick, daemon=True)
    ticker.start()
    try:
        yield
    finally:
        over.set()
        ticker.join()
        show("\n")
