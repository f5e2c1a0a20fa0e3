"""Has tshark decode a capture, and picks the few packets that show each lesson's point."""
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

from .. import system
from ..errors import LabError

FIELDS = ["frame.time_relative", "ip.src", "infiniband.bth.opcode", "infiniband.bth.psn",
          "infiniband.aeth.syndrome.opcode", "infiniband.reth.va", "infiniband.reth.dmalen"]
HOSTS = {"10.0.0.1": "server", "10.0.0.2": "client"}


@dataclass(frozen=True)
class Packet:
    seconds: float
    sender: str
    opcode: str
    psn: str
    detail: str


def decode(capture: Path, qp_numbers: Collection[int]) -> list[Packet]:
    """The packets to these QPs, in tshark's words."""
    columns = ",".join(f'"{field}","%Cus:{field}"' for field in FIELDS)
    table = system.output([
        "tshark", "-r", capture, "-T", "tabs", "-o", f"gui.column.format:{columns}",
        "--disable-heuristic", "eth_over_ib",  # or it takes some payloads for Ethernet frames
        "-Y", " || ".join(f"infiniband.bth.destqp == {number}" for number in qp_numbers)])
    packets = []
    for line in table.decode().splitlines():
        seconds, source, opcode, psn, answer, address, length = map(str.strip, line.split("\t"))
        detail = f"{length.split()[0]} bytes at {int(address, 16):#x}" if address else answer
        packets.append(Packet(float(seconds), HOSTS[source], opcode.split(" - ")[-1], psn, detail))
    return packets


def _table(packets: Sequence[Packet], title: str = "", extra: Sequence[int] = ()) -> str:
    rows = [["ms", "from", "opcode", "PSN", "", title]]
    rows += [[f"{(packet.seconds - packets[0].seconds) * 1000:.3f}", packet.sender, packet.opcode,
              packet.psn, packet.detail, str(extra[index]) if extra else ""]
             for index, packet in enumerate(packets)]
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "".join("  ".join(map(str.ljust, row, widths)).rstrip() + "\n" for row in rows)


def _first(packets: Sequence[Packet], what: str, test: Callable[[Packet], bool],
           start: int = 0) -> int:
    for index in range(start, len(packets)):
        if test(packets[index]):
            return index
    raise LabError(f"the capture has no {what}.\n  Does the lesson still do what its README says?")


def rnr_nak(packets: Sequence[Packet]) -> str:
    """The last round trip that worked, and the SEND that did not."""
    at = _first(packets, "RNR NAK", lambda packet: packet.detail == "RNR Nak")
    return _table(packets[max(0, at - 5):at + 1])


def reads_in_flight(packets: Sequence[Packet]) -> str:
    """Around the first moment at which the most READs are on the wire."""
    def change(packet: Packet) -> int:
        opcode = packet.opcode.lower()
        return ("read request" in opcode) - opcode.endswith(("response only", "response last"))

    _first(packets, "READ request", lambda packet: change(packet) > 0)
    unanswered = list(accumulate(map(change, packets)))
    peak = unanswered.index(max(unanswered))
    part = slice(max(0, peak - 3), peak + 5)
    return _table(packets[part], "unanswered", unanswered[part])


def write_then_send(packets: Sequence[Packet]) -> str:
    """The client's first request, and the first pages that answer it."""
    write = _first(packets, "WRITE", lambda packet: "WRITE" in packet.opcode)
    send = _first(packets, "SEND behind a WRITE", lambda packet: "SEND" in packet.opcode
                  and packet.sender == packets[write].sender, write)
    return _table(packets[:send + 5])
