"""`make tables`: writes the table in docs/mistakes.md from the broken programs' headers."""
import re
import sys

from verbslab import catalog, paths
from verbslab.errors import LabError

PAGE = paths.SOURCE / "docs/mistakes.md"
BEGIN = "<!-- `make tables` writes this table from the programs' headers. -->\n"
END = "<!-- End of the table. -->\n"
COLUMNS = ["program", "what it does wrong", "verbcheck", "report"]
#: A flag, or a name from the code: one with an underscore in it or () behind it.
CODE = re.compile(r"(?<![\w-])--?[a-z][a-z-]*|\b\w+_\w+(?:\(\))?|\b\w+\(\)")


def cell(text: str) -> str:
    """A header's plain text, as Markdown that stays within one cell."""
    return CODE.sub(r"`\g<0>`", re.sub(r"[\\`*<\[|]", r"\\\g<0>", text))


def _row(broken: catalog.Broken) -> list[str]:
    return [f"[{broken.name}](../{broken.file.relative_to(paths.SOURCE)})", cell(broken.title),
            {"strict": "`--strict`", "none": ""}.get(broken.rule, f"`{broken.rule}`"),
            f"[{broken.report}](#report-{broken.report})" if broken.report else ""]


def refreshed(page: str) -> str:
    """The page, with today's table between its two markers."""
    before, _, rest = page.partition(BEGIN)
    _, end, after = rest.partition(END)
    if not end:
        raise LabError(f"{PAGE} needs these two lines around its table:\n  {BEGIN}  {END.strip()}")
    rows = [COLUMNS, ["---"] * len(COLUMNS), *map(_row, catalog.everything())]
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    return f"{before}{BEGIN}\n{table}\n{END}{after}"


if __name__ == "__main__":
    try:
        PAGE.write_text(refreshed(PAGE.read_text("utf-8")), "utf-8")
    except LabError as error:
        sys.exit(str(error))
