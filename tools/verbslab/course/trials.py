"""One run that a submission has to pass. docs/own-exercises.md explains each field."""
import argparse
from collections.abc import Mapping
from dataclasses import dataclass

from .. import arguments

ROLES = ["server", "client"]
MOST_COPIES = 4
RUNNING = "running"


@dataclass(frozen=True)
class Trial:
    name: str
    role: str  #: the student's
    yours: tuple[str, ...] = ()
    peer: tuple[str, ...] = ()
    points: int = 0
    seconds: float = 60  #: the limit for the whole run
    loss: float = 0
    delay: float = 0
    status: str = "0"
    copies: int = 1  #: of the student's client
    in_flight: tuple[int, int] | None = None
    sleeps: bool = False
    same_output: bool = False
    findings_allowed: bool = False
    advice: str = ""
    # The rest are for repairs, where the peer is the lesson. docs/extending.md explains them.
    clients: int = 1  #: all but one of them are the peer
    pauses: bool = False
    tamper: str = ""
    receive_first: bool = False
    outstanding: int = 0  #: at most, in one queue; 0 for no limit
    unsignaled: int = 0  #: at least

    @property
    def messages(self) -> int | None:
        return int(self.yours[self.yours.index("-n") + 1]) if "-n" in self.yours else None


def read(name: str, role: str, section: Mapping[str, str]) -> Trial:
    """Raises ValueError, with the field's name."""
    fields = {key: " ".join(value.split()) for key, value in section.items()}

    def words(key: str) -> tuple[str, ...]:
        try:
            return tuple(arguments.words(fields.pop(key, "")))
        except argparse.ArgumentTypeError as error:
            raise ValueError(f"{key}: {error}") from error

    def choice(key: str, *allowed: str) -> str:
        if (value := fields.pop(key, allowed[0]).lower()) not in allowed:
            raise ValueError(f"{key} must be {' or '.join(allowed)}, not '{value}'")
        return value

    def number(key: str, least: int, most: int) -> int:
        value = fields.pop(key, str(least))
        if not (value.isdecimal() and least <= int(value) <= most):
            raise ValueError(f"{key} must be a whole number from {least} to {most}, not '{value}'")
        return int(value)

    if role not in ROLES:
        raise ValueError("role must be server or client")
    both, flight = words("args"), words("in flight")
    if flight and not (len(flight) == 2 and all(map(str.isdecimal, flight))):
        raise ValueError("in flight must be two whole numbers, the least and the most")
    trial = Trial(
        name, role, both + words("yours"), both + words("peer"), number("points", 0, 1000),
        loss=number("loss", 0, 50), delay=number("delay", 0, 1000),
        status=choice("status", "0", "1", RUNNING),
        copies=number("copies", 1, MOST_COPIES if role == "client" else 1),
        in_flight=(int(flight[0]), int(flight[1])) if flight else None,
        sleeps=choice("sleeps", "no", "yes") == "yes",
        same_output=choice("output", "any", "same") == "same",
        findings_allowed=choice("findings", "none", "allowed") == "allowed",
        advice=fields.pop("next", ""), clients=number("clients", 1, 8),
        pauses=choice("pauses", "no", "yes") == "yes", tamper=fields.pop("tamper", ""),
        receive_first=choice("receive first", "no", "yes") == "yes",
        outstanding=number("outstanding", 0, 1 << 24), unsignaled=number("unsignaled", 0, 1 << 24))
    if fields:
        raise ValueError(f"there is no field '{next(iter(fields))}'")
    return trial
