"""Gathers bursts of like events into rows, so that a whole window of requests takes one line."""
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

from .events import FLUSHED, Event
from .excerpt import is_arrival, is_departure
from .lanes import Lane


@dataclass(eq=False)
class Row:
    side: int  #: the index of its lane
    t: int  #: of its first event, on the picture's clock
    events: list[Event]
    fate: str = ""  #: of posted sends: "arrived", "failed" or "unknown"

    @property
    def first(self) -> Event:
        return self.events[0]

    @property
    def last(self) -> Event:
        return self.events[-1]

    @property
    def went_wrong(self) -> bool:
        return self.first.failed or self.fate == "failed"

    def does(self, kind: str, queue: str) -> bool:
        return (self.first.kind, self.first.queue) == (kind, queue)


def _fate(event: Event, lane: Lane, peer: Lane | None, failed: set[int]) -> str:
    if event.kind != "post" or event.queue != "sq" or event.outcome:
        return ""
    if event.number in failed:
        return "failed"
    if not lane.qp.reliable:  # its completion says only that it left
        return "unknown"
    # A message that arrived proves the same of all that was posted before it.
    proof = event.message + (not is_departure(event))
    received = peer.qp.messages_received if peer else 0
    return "arrived" if event.number <= lane.traffic.arrived or proof <= received else "unknown"


def _alike(row: Row, event: Event, fate: str) -> bool:
    first = row.first
    return (event.kind in ("post", "completion") and row.does(event.kind, event.queue)
            and (first.outcome, row.fate) == (event.outcome, fate)
            and (not event.failed or first.failed))


def _may_pass(event: Event, row: Row) -> bool:
    """Whether an event may be drawn above an earlier row of the other lane."""
    if row.first.failed or event.failed:
        return False
    if event.kind == "post":  # whether the receive or the send came first is the whole question
        return not row.does("post", "rq" if event.queue == "sq" else "sq")
    return not (is_arrival(event) and any(
        is_departure(other) and other.message == event.message for other in row.events))


def gather(lanes: Sequence[Lane], events: Iterable[tuple[int, Event]]) -> list[Row]:
    ordered = list(events)
    failed = [{event.number for side, event in ordered if side == index and event.queue == "sq"
               and event.kind == "completion" and event.outcome not in ("", FLUSHED)}
              for index in range(len(lanes))]
    rows: list[Row] = []
    latest: dict[int, int] = {}
    for side, event in ordered:
        peer = lanes[1 - side] if len(lanes) == 2 else None
        fate = _fate(event, lanes[side], peer, failed[side])
        at = latest.get(side)
        if (at is not None and _alike(rows[at], event, fate) and len(rows) - at < 8
                and all(_may_pass(event, row) for row in rows[at + 1:])):
            rows[at].events.append(event)
        else:
            latest[side] = len(rows)
            rows.append(Row(side, event.t + lanes[side].offset, [event], fate))
    return rows


def abridge(rows: Sequence[Row]) -> list[Row]:
    """A sender works on until it learns that a request has failed. Those steps become one row,
    or they would push the cause out of the zoom."""
    doomed: set[int] = set()

    def in_vain(row: Row) -> int | None:
        if row.first.failed:
            doomed.discard(row.side)
        elif row.fate == "failed":
            doomed.add(row.side)
        elif row.side in doomed and row.first.queue == "sq":
            return row.side
        return None

    kept: list[Row] = []
    for side, group in groupby(rows, in_vain):
        steps = list(group)
        if side is not None and len(steps) > 2:
            last = steps[-1].last
            steps[1:] = [Row(side, steps[1].t, [Event(
                last.t, "gap", name=f"… {len(steps) - 1} more rows of sends",
                sq_depth=last.sq_depth, rq_depth=last.rq_depth)])]
        kept += steps
    return kept
