"""run a program as server on one virtual host and as client on another"""
import argparse

from .. import arguments, progress
from ..errors import UsageError
from ..lab.pair import GRACE_SECONDS, NOT_STARTED, run_pair
from ..labelled import Labeller


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = ("The client gets the server's address as its last argument, or in place of "
                     "{server}. Exit status: 0 when both sides exit 0, otherwise 1.")
    arguments.add_machine(parser)
    arguments.add_link(parser)
    parser.add_argument("--one-host", action="store_true", help="run both sides on one host")
    for role in ("server", "client"):
        parser.add_argument(f"--{role}-args", type=arguments.words, default=[], metavar="'ARGS'",
                            help=f"more arguments, for the {role} alone")
    arguments.add_command(parser, "PROGRAM")


def main(args: argparse.Namespace) -> int:
    if args.one_host and (args.loss or args.delay or args.pcap):
        raise UsageError("--loss, --delay and --pcap act on the link, which one host does not "
                         "use. Leave out --one-host.")
    labeller = Labeller()
    with arguments.make_lab(args, [args.program], 1 if args.one_host else 2) as lab:
        lab.set_link(args.loss, args.delay)
        result = run_pair(lab, [args.program, *args.args], args.one_host, args.server_args,
                          args.client_args, timeout=None, sinks=labeller.sink)
    labeller.flush()
    for role, side in (("server", result.server), ("client", result.client)):
        if side is NOT_STARTED:
            progress.say("the server had ended, so the client was not started")
        elif side.timed_out:
            progress.say(f"stopped the {role}: still running {GRACE_SECONDS} s after its peer")
        elif side.status != 0:
            progress.say(f"the {role} exited with status {side.status}")
    return 0 if result.passed else 1
