"""Reads the project's Markdown pages: their links, anchors, code and commands."""
import re
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from verbslab import paths

ROOT = paths.SOURCE
FENCE = re.compile(r"^( *)```([^\n`]*)\n(.*?)^ *```[ \t]*$", re.M | re.S)
SPAN = re.compile(r"(?<![\\`])(`+)((?:(?!\n\n).)+?)\1(?!`)", re.S)
LINK = re.compile(r"\]\(<?([^)\s>]+)|^\[[^\]]+\]: +(\S+)|\b(?:src|srcset|href)=\"([^\"]+)\"", re.M)


@cache
def project_files() -> list[Path]:
    """What git tracks; in an unpacked tarball, all that was not built. Relative to ROOT."""
    if (ROOT / ".git").exists():
        names = subprocess.check_output(["git", "-c", f"safe.directory={ROOT}", "ls-files", "-z"],
                                        cwd=ROOT, text=True).split("\0")
        files = [Path(name) for name in names]
    else:
        files = [file.relative_to(ROOT) for file in ROOT.rglob("*")]
    return sorted(file for file in files if (ROOT / file).is_file()
                  and file.parts[0] != "build" and "__pycache__" not in file.parts)


@dataclass(frozen=True)
class Block:
    language: str
    file: str | None  #: from ```c file=NAME: the reader is told to save it under that name
    text: str

    def lines(self) -> list[str]:
        """Its commands, with continued lines joined and without comment lines."""
        lines = map(str.strip, self.text.replace("\\\n", " ").splitlines())
        return [line for line in lines if line and not line.startswith("#")]


@dataclass(frozen=True)
class Page:
    path: Path  #: relative to ROOT
    text: str

    def __str__(self) -> str:
        return str(self.path)

    def blocks(self) -> list[Block]:
        found = []
        for indent, info, text in FENCE.findall(self.text):
            language, _, file = info.partition(" file=")
            found.append(Block(language.strip(), file.strip() or None,
                               re.sub(f"(?m)^{indent}", "", text)))
        return found

    def commands(self) -> list[str]:
        return [line for block in self.blocks() if block.language == "sh" and not block.file
                for line in block.lines()]

    def prose(self) -> str:
        return FENCE.sub("", self.text)

    def spans(self) -> list[str]:
        """The inline code."""
        return [" ".join(text.split()) for _, text in SPAN.findall(self.prose())]

    def links(self) -> list[str]:
        return ["".join(groups) for groups in LINK.findall(SPAN.sub("code", self.prose()))]

    def anchors(self) -> set[str]:
        """The names that GitHub gives to the headings, and those given in HTML."""
        found = set(re.findall(r"<a (?:id|name)=\"([^\"]+)\"", self.prose()))
        for heading in re.findall(r"(?m)^#{1,6} +(.+?) *$", self.prose()):
            words = re.sub(r"\]\([^)]*\)", "", heading).lower()
            name = unique = re.sub(r"[^\w -]", "", words).replace(" ", "-")
            repeats = 0
            while unique in found:
                repeats += 1
                unique = f"{name}-{repeats}"
            found.add(unique)
        return found


def read(path: Path | str) -> Page:
    return Page(Path(path), (ROOT / path).read_text("utf-8"))


def pages() -> list[Page]:
    return [read(file) for file in project_files() if file.suffix == ".md"
            and not file.is_relative_to("tests/released")]
