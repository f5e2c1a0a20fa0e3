"""Aligns two hosts' clocks by the one thing known of both: a message is posted before it is polled.

Each message from left to right gives a least value for the right lane's offset, and each from
right to left a greatest. Clocks drift, so only the messages near the moment of interest count.
"""
from bisect import bisect
from dataclasses import dataclass

from .lanes import Lane
from .units import duration

NEARBY_MESSAGES = 500


@dataclass(frozen=True)
class Alignment:
    offset: int  #: add it to the right lane's times to get the left's
    how: str


def _shortest_trip(sender: Lane, receiver: Lane, around: Lane, t: int) -> int | None:
    """The least of poll time minus post time, each on its own clock."""
    sent, received = sender.traffic.sent, receiver.traffic.received
    count = min(len(sent), len(received)) if sender.qp.reliable else 0
    middle = min(count, bisect(sent if around is sender else received, t))
    nearby = range(max(0, middle - NEARBY_MESSAGES), min(count, middle + NEARBY_MESSAGES))
    return min((received[n] - sent[n] for n in nearby), default=None)


def align(left: Lane, right: Lane, around: Lane, t: int) -> Alignment:
    """For the moment `t` on the clock of the lane `around`."""
    if left.trace is right.trace:
        return Alignment(0, "both lanes have one clock")
    there, back = _shortest_trip(left, right, around, t), _shortest_trip(right, left, around, t)
    if there is not None and back is not None:
        if there + back < 0:
            return Alignment((back - there) // 2, "no one offset between the clocks fits all the "
                             "messages, so check that the traces are of one run")
        return Alignment((back - there) // 2, "the clocks are aligned by the messages, to within "
                         + duration((there + back) // 2))
    one_way = "the clocks are aligned as if one message took no time"
    if there is not None:
        return Alignment(-there, one_way)
    if back is not None:
        return Alignment(back, one_way)
    if left.qp.ready is not None and right.qp.ready is not None:
        return Alignment(left.qp.ready - right.qp.ready, "with no messages to match, the clocks "
                         "are aligned as if both QPs were connected at once")
    return Alignment(right.trace.origin - left.trace.origin,
                     "with no messages to match, the hosts' clocks are taken to agree")
