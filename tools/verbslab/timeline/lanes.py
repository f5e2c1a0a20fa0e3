"""Chooses the connection to draw. Each of its ends is a lane."""
from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import UsageError
from .events import Event, QueuePair
from .survey import Survey, Traffic


@dataclass(eq=False)
class Lane:
    trace: Survey
    qp: QueuePair
    offset: int = 0  #: add it to the trace's times to get the picture's
    exit: Event | None = None  #: where the program gave up, if its trace does not say why
    #: The other lane, if that is of the same process and draws what the two have in common.
    sibling: "Lane | None" = None

    @property
    def traffic(self) -> Traffic:
        return self.trace.traffic[self.qp]

    @property
    def requests(self) -> int:
        return self.qp.sends + self.qp.messages_received

    @property
    def failures(self) -> list[Event]:
        common = {} if self.sibling else self.trace.failures
        return [*self.traffic.failures.values(), *common.values()]

    @property
    def stop(self) -> int:
        return self.traffic.last if self.qp.stopped is None else self.qp.stopped

    def concerns(self, event: Event) -> bool:
        if event.qp:
            return event.qp.index == self.qp.index
        if self.sibling and self.sibling.concerns(event):
            return False
        return event.srq in (None, self.qp.created.get("srq"))


def _peer(lane: Lane, lanes: Sequence[Lane]) -> Lane | None:
    def between(one: Lane, other: Lane) -> list[Lane]:
        return [each for each in lanes
                if (each.qp.address, each.qp.peer) == (one.qp.address, other.qp.address)]

    if lane.qp.peer is None:
        # iWARP and UD give no addresses. With one QP in each trace there is no choice to make.
        others = [other for other in lanes if other is not lane]
        alone = len(others) == 1 and others[0].trace is not lane.trace
        return others[0] if alone and others[0].qp.peer is None else None
    peers = [other for other in lanes if other is not lane
             and (other.qp.address, other.qp.peer) == (lane.qp.peer, lane.qp.address)]
    if not peers:
        return None
    # Two QPs that were reset and connected again: the nth life of one met the nth of the other.
    life = [each for each in between(lane, peers[0]) if each.trace is lane.trace].index(lane)
    peers = [other for other in peers if other.trace is not lane.trace] or peers
    return peers[life] if life < len(peers) else None


def _interest(lane: Lane) -> tuple[bool, int]:
    failure = next(iter(lane.traffic.failures.values()), None)
    return (False, lane.trace.origin + failure.t) if failure else (True, -lane.requests)


def choose(traces: Sequence[Survey], number: int | None = None) -> list[Lane]:
    """The QP that failed first, or else the busiest, and its peer if that was traced."""
    lanes = [Lane(trace, qp) for trace in traces for qp in trace.qps]
    if not lanes:
        raise UsageError(f"{traces[0].program} created no QP, so there is nothing to draw.\n"
                         "  Run it by itself, and see whether it fails in its set-up.")
    wanted = [lane for lane in lanes if number in (None, lane.qp.number)]
    if not wanted:
        numbers = [str(each) for each in sorted({lane.qp.number for lane in lanes})]
        raise UsageError(f"there is no QP {number}.\n  The choices: {' '.join(numbers[:40])}"
                         + " ..." * (len(numbers) > 40))
    first = min(wanted, key=_interest)
    peer = _peer(first, lanes)
    if not peer:
        others = [lane for lane in lanes if lane.trace is not first.trace]
        if first.qp.peer and others and all(lane.qp.peer and lane.qp.peer != first.qp.address
                                            and lane.qp.address != first.qp.peer
                                            for lane in others):
            raise UsageError(f"QP {first.qp.number} in {first.trace.path} is not connected to any "
                             f"in {others[0].trace.path}.\n"
                             "  Give the two traces of one run, or draw one by itself.")
        return [first]
    if peer.trace is first.trace:
        peer.sibling = first
    # The lessons' diagrams have the client on the left.
    return sorted([first, peer], key=lambda lane: (lane.trace.host == "server", lanes.index(lane)))
