"""This machine as both hosts, for when it has an RDMA device of its own."""
import contextlib
import os
import socket
import subprocess
import threading
from collections.abc import Mapping
from typing import IO

from .. import paths
from ..errors import LabError
from . import devices
from .job import Argv, Host, Job, Sink
from .pair import run_pair


class LocalHost(Host):
    name = "this machine"

    def __init__(self, address: str = "127.0.0.1") -> None:
        self.address = address

    def start(self, argv: Argv, *, env: Mapping[str, str] | None = None,
              sink: Sink | None = None) -> Job:
        try:
            process = subprocess.Popen(
                argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
                env={**os.environ, "PATH": paths.search_path(), **(env or {})},
                start_new_session=True)
        except OSError as error:
            raise LabError(f"cannot run {argv[0]}: {error.strerror}\n"
                           "  Has `make` built it?") from error

        def send_signal(number: int) -> None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, number)

        def copy(stream: int, pipe: IO[bytes]) -> None:
            with pipe:
                while data := os.read(pipe.fileno(), 65536):
                    job.feed(stream, data)

        def watch() -> None:
            assert process.stdout and process.stderr
            errors = threading.Thread(target=copy, args=(2, process.stderr), daemon=True)
            errors.start()
            copy(1, process.stdout)
            errors.join()
            status = process.wait()
            job.finish(status if status >= 0 else 128 - status)

        job = Job(send_signal, sink)
        threading.Thread(target=watch, daemon=True).start()
        return job


class ThisMachine:
    """Stands in for a Lab. It has no link to slow down or to lose packets on."""

    def __init__(self, port: devices.Port) -> None:
        self.port = port
        self.device = "siw" if port.iwarp else "rxe"  # whose failures to expect
        # rdma_cm finds its device by the address, so there loopback will not do.
        self.server = self.client = LocalHost(port.ip_address or "127.0.0.1")

    def set_link(self, loss: float = 0, delay: float = 0) -> None:
        if loss or delay:
            raise LabError("loss and delay need the lab. Add --lab.")

    def lesson_args(self, name_device: bool = True) -> tuple[str, ...]:
        """Names the device, and a TCP port that is free."""
        with socket.socket() as probe:
            probe.bind((self.server.address, 0))
            free = probe.getsockname()[1]
        device = ("-d", self.port.device, "-i", str(self.port.number)) if name_device else ()
        return (*device, "--bind", self.server.address, "-p", str(free))


def working_device() -> ThisMachine | None:
    """The first port of this machine that carries a round trip."""
    for port in devices.ports():
        if port.active:
            machine = ThisMachine(port)
            probe = ["pingpong", "-n", "1", "--timeout", "3", *machine.lesson_args()]
            if run_pair(machine, probe, timeout=10).passed:
                return machine
    return None
