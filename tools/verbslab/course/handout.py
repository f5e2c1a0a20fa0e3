"""What a student is given: the broken program, with the answer taken out, and a task sheet."""
import re
import textwrap

from ..catalog import Broken
from . import comments, project, submission

SHEET = """\
# Repair {lesson}.c

`{lesson}.c` has one bug in its use of RDMA verbs. Find it and repair it.

## Symptom

{symptom}

```sh
make
{command}
```

`./{lesson} -h` lists the options. The headers in `common/` describe the helper functions.

## Marking

```sh
verbslab grade .
```

- Only `{lesson}.c` is marked. It is built against the original `common/`.
- It runs as server and as client against a correct program, so keep the messages and the options.
- It must pass under the conditions above, and with other sizes and counts against a peer that
  pauses. A sleep or a longer queue is no repair.
- `verbcheck --strict` must report no error and no warning.

Hand in the whole folder, with `{marker}`.

## Hints

Each gives away more than the one before. Try again before you read the next.
{hints}"""
HINT = "\n<details><summary>Hint {number}</summary>\n\n{text}\n\n</details>\n"


def sheet(broken: Broken) -> str:
    def wrap(text: str) -> str:
        return textwrap.fill(text, 100, break_on_hyphens=False)

    return SHEET.format(
        lesson=broken.lesson, symptom=wrap(broken.symptom), marker=submission.MARKER,
        command=re.sub(rf"(?<!\S){re.escape(broken.name)}(?!\S)", f"./{broken.lesson}",
                       broken.command),
        hints="".join(HINT.format(number=number, text=wrap(text))
                      for number, text in enumerate(broken.hints, 1)))


def files(broken: Broken) -> dict[str, str]:
    """The headers of common/ keep their comments, which are the student's only reference."""
    found = {name: comments.strip(text) if name.endswith(".c") else text
             for name, text in project.files(broken.lesson, broken.source()).items()}
    own = f"{broken.lesson}.c"
    found[own] = f"/* {broken.lesson}, to be repaired. README.md has the task. */\n{found[own]}"
    return {**found, "README.md": sheet(broken), submission.MARKER: submission.marker(broken)}
