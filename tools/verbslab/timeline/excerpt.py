"""The second pass: the events near one moment, from both lanes, in one order."""
from collections import deque
from collections.abc import Iterator, Sequence

from .events import MESSAGES, Event, Reader
from .lanes import Lane

#: Events of each lane, on each side of the moment.
REACH = 20000
SHOWN_STATES = ("RTS", "SQD", "SQE", "ERR", "RESET")


def _shown(lane: Lane) -> Iterator[Event]:
    gave_up = lane.exit
    for event in Reader(lane.trace.path):
        if gave_up and event.t >= gave_up.t and event.kind in ("state", "end"):
            yield gave_up
            gave_up = None
        if (lane.concerns(event) and event.kind not in ("qp", "end")
                and (event.kind != "state" or event.name in SHOWN_STATES)):
            yield event
    if gave_up:
        yield gave_up


def _near(lane: Lane, moment: int) -> deque[Event]:
    before: deque[Event] = deque(maxlen=REACH)
    after: list[Event] = []
    for event in _shown(lane):
        (before if event.t + lane.offset < moment else after).append(event)
        if len(after) == REACH:
            break
    return deque([*before, *after])


def is_departure(event: Event) -> bool:
    return event.kind == "post" and event.name in MESSAGES and not event.outcome


def is_arrival(event: Event) -> bool:
    return event.kind == "completion" and event.queue == "rq" and not event.outcome


def merged(lanes: Sequence[Lane], moment: int) -> Iterator[tuple[int, Event]]:
    """Each event with its lane's index, by time. Whatever the clocks say, a poll of a message
    waits for its post."""
    queues = [_near(lane, moment) for lane in lanes]
    matched = len(lanes) == 2 and lanes[0].qp.reliable
    unsent = [{event.message for event in queue if is_departure(event)} for queue in queues]

    def turn(side: int) -> tuple[bool, int, bool]:
        event = queues[side][0]
        early = matched and is_arrival(event) and event.message in unsent[1 - side]
        return early, event.t + lanes[side].offset, is_arrival(event)

    while sides := [side for side, queue in enumerate(queues) if queue]:
        side = min(sides, key=turn)
        event = queues[side].popleft()
        if is_departure(event):
            unsent[side].discard(event.message)
        yield side, event
