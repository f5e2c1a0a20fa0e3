"""Runs in a guest: gives two running contenders the CPUs in turn, and counts their packets.

Arguments: the device's packet counter, the number of turns, and for each contender its process
groups, joined by commas. Prints a line for each turn, with each contender's packets a second.
"""
import os
import signal
import sys
import time
from pathlib import Path

#: Lets the packets of the other contender drain, and outlasts the kernel's cache of the counter.
SETTLE_SECONDS = 0.02
SLICE_SECONDS = 0.06


def _signal(groups: list[int], number: int) -> None:
    for group in groups:
        os.killpg(group, number)


def _rate(counter: Path, groups: list[int]) -> float:
    _signal(groups, signal.SIGCONT)
    time.sleep(SETTLE_SECONDS)
    before, start = int(counter.read_bytes()), time.monotonic()
    time.sleep(SLICE_SECONDS)
    rate = (int(counter.read_bytes()) - before) / (time.monotonic() - start)
    _signal(groups, signal.SIGSTOP)
    return rate


def _warm_up(counter: Path, contenders: list[list[int]]) -> None:
    """Takes turns until all are past their set-up, and have been sending for a while."""
    deadline = time.monotonic() + 30
    steady = 0
    while steady < 3:
        steady = steady + 1 if all([_rate(counter, groups) for groups in contenders]) else 0
        if time.monotonic() > deadline:
            sys.exit("a contender sends no packets")


def main(counter: str, turns: str, *words: str) -> None:
    contenders = [[int(group) for group in word.split(",")] for word in words]
    for groups in contenders:
        _signal(groups, signal.SIGSTOP)
    _warm_up(Path(counter), contenders)
    for _ in range(int(turns)):
        print(*(_rate(Path(counter), groups) for groups in contenders))


if __name__ == "__main__":
    main(*sys.argv[1:])
