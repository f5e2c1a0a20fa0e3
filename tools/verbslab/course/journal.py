"""The marks of a run that has not ended, so that the same command can go on from there."""
import contextlib
import hashlib
import json
from dataclasses import asdict

from .. import VERSION, paths
from ..errors import LabError
from .marks import Check, Mark


def key(*parts: object) -> str:
    return hashlib.sha256(ascii((VERSION, parts)).encode()).hexdigest()[:32]


class Journal:
    def __init__(self, run: str) -> None:
        self.file = paths.cache() / "grading" / f"{run}.jsonl"
        self.marks: dict[str, Mark] = {}
        with contextlib.suppress(OSError):
            for line in self.file.read_bytes().splitlines():
                with contextlib.suppress(ValueError, TypeError, KeyError):  # cut short by a kill
                    name, fields = json.loads(line)
                    fields["checks"] = [Check(**check) for check in fields["checks"]]
                    self.marks[name] = Mark(**fields)

    def add(self, name: str, mark: Mark) -> None:
        if mark.unmarked:
            return
        try:
            self.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with open(self.file, "a") as stream:
                stream.write("\n" + json.dumps([name, asdict(mark)]))
        except OSError as error:
            raise LabError(f"cannot write {self.file}: {error.strerror}.\n"
                           "  Make room there, or set XDG_CACHE_HOME to another folder.") from error

    def delete(self) -> None:
        with contextlib.suppress(OSError):
            self.file.unlink()
