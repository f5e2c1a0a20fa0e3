"""Where --csv and --json go."""
import codecs
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import LabError, UsageError
from . import marks

STDOUT = "-"


@dataclass(frozen=True)
class Destination:
    kind: str  #: csv or json
    name: str

    def _text(self, found: Sequence[marks.Mark]) -> str:
        return marks.as_csv(found) if self.kind == "csv" else marks.as_json(found)

    def check(self) -> None:
        """Before the marking, which may take long. Only earlier marks are ever replaced."""
        if self.name == STDOUT:
            return
        file = Path(self.name)
        if not (os.access(file, os.R_OK | os.W_OK) if os.path.exists(file)
                else os.path.isdir(file.parent) and os.access(file.parent, os.W_OK)):
            raise UsageError(f"--{self.kind}: cannot write {file}.\n"
                             "  Name a file in a folder of yours.")
        if file.is_file():
            with open(file, "rb") as stream:
                start = stream.read(200).removeprefix(codecs.BOM_UTF8)
            ours = self._text([]).encode()
            if start and not start.startswith(ours.split(b'"submissions"')[0]):
                raise UsageError(f"--{self.kind}: {file} holds something other than marks as "
                                 "verbslab writes them.\n  Name another file, or delete that one.")

    def write(self, found: Sequence[marks.Mark]) -> None:
        if self.name == STDOUT:
            sys.stdout.write(self._text(found))
            return
        # Without a byte order mark, Excel misreads accents.
        encoding = "utf-8-sig" if self.kind == "csv" else "utf-8"
        try:
            Path(self.name).write_bytes(self._text(found).encode(encoding))
        except OSError as error:
            raise LabError(f"cannot write {self.name}: {error.strerror}.\n"
                           "  The marks are in the report above.") from error
