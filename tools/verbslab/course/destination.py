"""Where --csv and --json go."""
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .. import progress
from ..errors import LabError, UsageError
from . import marks

STDOUT = "-"


@dataclass(frozen=True)
class Destination:
    kind: str  #: csv or json
    name: str

    def earlier(self) -> int:
        """How many marks the file holds. Refuses one that holds anything else."""
        if self.name == STDOUT:
            return 0
        file = Path(self.name)
        if not (os.access(file, os.R_OK | os.W_OK) if os.path.exists(file)
                else os.path.isdir(file.parent) and os.access(file.parent, os.W_OK)):
            raise UsageError(f"--{self.kind}: cannot write {file}.\n"
                             "  Name a file in a folder of yours.")
        text = file.read_text("utf-8-sig", "replace") if file.is_file() else ""
        count = (marks.count_csv if self.kind == "csv" else marks.count_json)(text) if text else 0
        if count is None:
            raise UsageError(f"--{self.kind}: {file} holds something other than marks as "
                             "verbslab writes them.\n  Name another file, or delete that one.")
        return count

    def write(self, found: Sequence[marks.Mark]) -> None:
        self.earlier()  # the teacher may have added to it while the class was being marked
        text = marks.as_csv(found) if self.kind == "csv" else marks.as_json(found)
        if self.name == STDOUT:
            sys.stdout.write(text)
            return
        # Without a byte order mark, Excel misreads accents.
        encoding = "utf-8-sig" if self.kind == "csv" else "utf-8"
        try:
            Path(self.name).write_bytes(text.encode(encoding))
        except OSError as error:
            raise LabError(f"cannot write {self.name}: {error.strerror}.\n"
                           "  The marks are in the report above.") from error

    def write_part(self, found: Sequence[marks.Mark], total: int) -> None:
        """For a run that has stopped early. It never leaves fewer marks than there were."""
        if (earlier := self.earlier()) > len(found):
            progress.say(f"{self.name} was left as it was, with the {earlier} marks of an earlier "
                         "run")
        elif found:
            self.write(found)
            progress.say(f"the {self.kind.upper()} holds only {len(found)} of {total} marks")
