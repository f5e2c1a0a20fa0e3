"""Numbers as the picture writes them."""


def duration(nanoseconds: int) -> str:
    for unit, size in (("s", 1e9), ("ms", 1e6), ("µs", 1e3)):
        if nanoseconds >= size:
            value = nanoseconds / size
            return f"{value:.{int(value < 10)}f} {unit}"
    return f"{nanoseconds} ns"


def milliseconds(nanoseconds: int) -> str:
    """At most seven characters, for the first three hours."""
    value = nanoseconds / 1e6
    return f"{value:.{2 if value < 9999 else 1 if value < 99999 else 0}f}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
