"""Every link in the docs leads somewhere, and so does every page that the code names."""
import os
import re
from pathlib import Path
from urllib.parse import unquote

import pytest

import doc_pages
from doc_pages import ROOT, Page


def leads_somewhere(page: Page, link: str) -> bool:
    if re.match(r"https?://|mailto:", link):  # the tests use no network
        return True
    name, _, anchor = unquote(link).partition("#")
    target = Path(os.path.normpath(page.path.parent / name))
    if name and not any(file.is_relative_to(target) for file in doc_pages.project_files()):
        return False
    if name and anchor:
        return target.suffix == ".md" and anchor in doc_pages.read(target).anchors()
    return not anchor or anchor in page.anchors()


def dead_links(page: Page) -> list[str]:
    return [link for link in page.links() if not leads_somewhere(page, link)]


@pytest.mark.parametrize("page", doc_pages.pages(), ids=str)
def test_links_and_anchors(page: Page) -> None:
    assert dead_links(page) == []


def test_dead_links_are_noticed() -> None:
    page = Page(Path("docs/sample.md"), """# The `-r` flag, again
# Twice
# Twice
[a](#the--r-flag-again) [b](#twice-1) [c](verbs.md#the-objects) [d](../common) `[code](no.md)`
[e](#twice-2) [`f`](verbs.md#nowhere) ![g](gone.svg) <img src="lost.svg"> [h](../build/bin)
```text
# Fenced
[code](no.md)
```
[i](#fenced)
""")
    assert dead_links(page) == ["#twice-2", "verbs.md#nowhere", "gone.svg", "lost.svg",
                                "../build/bin", "#fenced"]


def test_pages_named_in_source_code_exist() -> None:
    named = {(str(file), name) for file in doc_pages.project_files()
             if not file.is_relative_to("tests")  # tests make up names
             for name in re.findall(r"\bdocs/[\w/-]+\.md(?:#[\w-]+)?",
                                    (ROOT / file).read_text("utf-8", "replace"))}
    assert ("Makefile", "docs/errors.md") in named
    top = Page(Path("README.md"), "")
    assert sorted(pair for pair in named if not leads_somewhere(top, pair[1])) == []


def test_every_page_can_be_reached_from_the_readme() -> None:
    pages = {page.path: page for page in doc_pages.pages()}
    reached = [Path("README.md")]
    for path in reached:
        for link in pages[path].links():
            target = Path(os.path.normpath(path.parent / link.partition("#")[0]))
            if target in pages and target not in reached:
                reached.append(target)
    assert [path for path in pages if path.is_relative_to("docs") and path not in reached] == []
