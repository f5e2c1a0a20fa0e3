"""say why RDMA or the lab does not work on this machine, and what mends it"""
import argparse
import textwrap
from collections.abc import Sequence

from .. import checkup
from ..labelled import paint

STYLES = {"ok": "good", "note": "bold", "problem": "bad"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = ("It tries a guest, or else Debian's archive, and changes nothing outside the "
                     "cache. Exit status: 0 when the lessons can run here, on a "
                     "device or in the lab, and 1 when they cannot or a device has a problem.")


def _healthy(findings: Sequence[checkup.Finding]) -> bool:
    return all(finding.level != "problem" for finding in findings)


def _show(title: str, findings: Sequence[checkup.Finding]) -> None:
    print(paint(title, "bold"))
    for finding in findings:
        text = "\n           ".join(textwrap.wrap(finding.text, 85, break_on_hyphens=False))
        print(f"  {paint(finding.level.ljust(8), STYLES[finding.level])} {text}")
        for command in finding.mend:
            print(f"             {command}")


def main(args: argparse.Namespace) -> int:
    lab = list(checkup.lab())
    own = [checkup.programs(), *checkup.own_rdma(_healthy(lab))]
    _show("This machine", own)
    _show("The lab", lab)
    print("\nThe lessons can run: try `verbslab demo`." if _healthy(own) else
          "\nMend each problem above, then run this again.")
    return 0 if _healthy(own) else 1
