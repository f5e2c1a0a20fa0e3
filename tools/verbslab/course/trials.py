"""The runs that a submission has to pass."""
import random
import re
from dataclasses import dataclass

from .. import catalog
from ..catalog import Broken

ROLES = ["server", "client"]
#: For --timeout. It replaces a header's, so that a busy machine fails nobody.
PATIENCE = 10
#: The reference stops for this many seconds, between spells of work. A program that sleeps
#: instead of waiting is slow enough to meet them all, and the last outlasts any sleep that
#: would get it through FEWEST_MESSAGES in time.
PAUSES = (0.25, 0.5, 1.0, 2.0, 4.0)
FEWEST_MESSAGES = 120


@dataclass(frozen=True)
class Trial:
    name: str
    role: str  #: the student's
    seed: int  #: for verbcheck --strict
    port: int
    args: dict[str, tuple[str, ...]]  #: by role
    seconds: float  #: the limit for the whole run
    loss: float = 0
    delay: float = 0
    pauses: tuple[float, ...] = ()
    messages: int | None = None  #: when chosen here, and so far more than any queue should hold
    clients: int = 1  #: all but one of them are the reference

    @property
    def patience(self) -> int:
        """With loss, the handshake's TCP may have to try several times, seconds apart."""
        return 2 * PATIENCE if self.loss else PATIENCE

    @property
    def other_role(self) -> str:
        return ROLES[1 - ROLES.index(self.role)]


def _port(dice: random.Random) -> int:
    return dice.randrange(10000, 30000)


def _as_in_the_task(broken: Broken, role: str, dice: random.Random) -> Trial:
    given = broken.conditions
    return Trial(f"as {role}, under the task's conditions", role, dice.getrandbits(31), _port(dice),
                 {"server": given.args + given.server_args,
                  "client": given.args + given.client_args}, 120, given.loss, given.delay,
                 clients=given.clients)


def _unforeseen(broken: Broken, role: str, dice: random.Random) -> Trial:
    messages = FEWEST_MESSAGES + dice.randrange(40)
    # -r is above --depth, so that read_loop's number of adverts does not hang on the depth.
    ranges = catalog.settings(broken.lesson).get("ranges", "-s 16 5999, -r 6 9")
    options = {"-n": messages, **{flag: dice.randint(int(least), int(most)) for flag, least, most
                                  in re.findall(r"(-[\w-]+) (\d+) (\d+)", ranges)}}
    extra = catalog.settings(broken.lesson).get("options", "").split()
    if "--consumer-delay" in extra:
        options["--consumer-delay"] = 0
    words = tuple(str(word) for option in options.items() for word in option)
    args = dict.fromkeys(ROLES, words)
    if "--depth" in extra:  # the student's side asks for more than the two then agree on
        args = {side: (*words, "--depth", "5" if side == role else str(dice.randint(2, 3)))
                for side in ROLES}
    return Trial(f"as {role}, with random parameters and a peer that pauses", role,
                 dice.getrandbits(31), _port(dice), args, 60, pauses=PAUSES, messages=messages)


def plan(broken: Broken, seed: int) -> list[Trial]:
    dice = random.Random(seed)
    return [make(broken, role, dice) for make in (_as_in_the_task, _unforeseen) for role in ROLES]
