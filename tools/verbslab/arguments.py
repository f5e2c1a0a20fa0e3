"""The options that several commands share, and the lab that they describe."""
import argparse
import os
import shlex
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from . import paths
from .errors import UsageError
from .lab import kernel, shares, Lab


def number(low: float, high: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            if low <= float(text) <= high:
                return float(text)
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"'{text}' is not a number from {low:g} to {high:g}")
    return parse


def words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"'{text}': {error}") from error


def add_machine(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--kernel", choices=list(kernel.SERIES), help="Linux series (default 6.1)")
    parser.add_argument("--device", choices=list(kernel.DEVICES),
                        help="Soft-RoCE (the default) or Soft-iWARP")


def add_link(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--loss", type=number(0, 100), default=0, metavar="PCT",
                        help="drop this share of the packets, in each direction")
    parser.add_argument("--delay", type=number(0, 10000), default=0, metavar="MS",
                        help="hold every packet this long, in each direction")
    parser.add_argument("--pcap", type=Path, metavar="FILE",
                        help="record the link's packets, for Wireshark")


def add_command(parser: argparse.ArgumentParser, name: str) -> None:
    parser.add_argument("program", metavar=name)
    parser.add_argument("args", nargs=argparse.REMAINDER, metavar="ARGS").required = False


def locate(program: str) -> Path:
    """Finds a program as a guest will, so that a typing error costs no boot."""
    found = shutil.which(program, path=paths.search_path())
    if not found:
        hint = (f"Write ./{program} for the one in this folder." if os.access(program, os.X_OK)
                and os.path.isfile(program) else "Check the name, and that `make` has built it.")
        raise UsageError(f"there is no program '{program}' to run.\n  {hint}")
    folder = Path(found).resolve().parent
    if not shares.may_share(folder):
        raise UsageError(f"'{program}' is in {folder}, which guests may not see.\n"
                         "  Move it to a folder below your home, and run it from there.")
    return Path(found)


def make_lab(args: argparse.Namespace, programs: Sequence[str] = (), hosts: int = 2) -> Lab:
    """A lab that sees the working folder and the folders of `programs`."""
    found = [locate(program) for program in programs]
    pcap = getattr(args, "pcap", None)
    if pcap and (pcap.is_dir() or not os.access(pcap if pcap.exists() else pcap.parent, os.W_OK)):
        raise UsageError(f"--pcap: cannot write {pcap}. Name a file in a folder of yours.")
    folders = [folder for file in found for folder in (file.parent, file.resolve().parent)]
    return Lab(args.kernel or "6.1", args.device or "rxe", Path.cwd(), folders,
               pcap.resolve() if pcap else None, hosts)
