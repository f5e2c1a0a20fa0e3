"""What marking needs to know from a verbcheck trace. See docs/trace-format.md."""
import contextlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from . import untrusted

LARGEST_TRACE = 8 << 20


@dataclass
class Summary:
    connected: bool = False
    whole: bool = False  #: the program ran under verbcheck to its end
    findings: list[str] = field(default_factory=list)
    bytes_posted: int = 0  #: on the send queue
    most_outstanding: int = 0  #: on any one queue
    shared_wr_id: int | None = None  #: of two sends that were outstanding together
    _sends: dict[int, list[int]] = field(default_factory=dict)  #: by QP

    def take(self, event: dict[str, Any]) -> None:
        if event["event"] == "state":
            self.connected |= event["to"] == "RTS"
        elif event["event"] == "finding":
            self.findings.append(f"{event['rule']}: {event['message']}")
        elif event["event"] == "end":
            self.whole = True
        elif event["event"] == "post" and event["result"] == 0:
            depth = int(event["sq_depth" if event["queue"] == "sq" else "rq_depth"])
            self.most_outstanding = max(self.most_outstanding, depth)
            if event["queue"] == "sq":
                self._take_send(self._sends.setdefault(int(event["qpn"]), []), int(event["wr_id"]),
                                int(event["bytes"]), depth)

    def _take_send(self, sends: list[int], wr_id: int, size: int, depth: int) -> None:
        self.bytes_posted += size
        del sends[:max(0, len(sends) - (depth - 1))]
        if wr_id in sends:
            self.shared_wr_id = wr_id
        sends.append(wr_id)


def summarise(file: Path) -> Summary:
    """Passes over what makes no sense: the program may have died, or written to the file."""
    summary = Summary()
    with contextlib.suppress(untrusted.Unreadable):
        for line in untrusted.read(file, LARGEST_TRACE).splitlines():
            with contextlib.suppress(ValueError, LookupError, TypeError, ArithmeticError,
                                     RecursionError):
                summary.take(json.loads(line))
    return summary
