"""The students' sheets give nothing away, and each of their questions has an answer."""
import os
import re
from pathlib import Path

import pytest

import doc_pages
from doc_pages import Page
from verbslab import catalog

ANSWERS = Path("docs/teaching/answers.md")
SHEETS = [page for page in doc_pages.pages()
          if page.path.parent == ANSWERS.parent and page.path != ANSWERS]


def targets(page: Page) -> list[Path]:
    return [Path(os.path.normpath(page.path.parent / link.partition("#")[0]))
            for link in page.links()]


def item_numbers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"(?m)^(\d+)\. ", text)]


def repairs_set() -> list[catalog.Broken]:
    names = {name for sheet in SHEETS
             for name in re.findall(r"verbslab exercise (\w+)", sheet.text)}
    return [broken for broken in catalog.everything() if names & {broken.name, broken.exercise}]


def test_only_the_teachers_page_links_to_the_answers() -> None:
    assert [str(page) for page in doc_pages.pages()
            if ANSWERS in targets(page)] == ["docs/teaching.md"]


@pytest.mark.parametrize("sheet", SHEETS, ids=str)
def test_a_sheet_links_to_nothing_that_explains_a_bug(sheet: Page) -> None:
    telling = r"(\.patch|_broken\.\w+|README\.md|lesson\.ini|mistakes\.md|teaching\.md)$|^tests/"
    assert [target for target in targets(sheet) if re.search(telling, str(target))] == []


def test_no_sheet_names_or_runs_a_bug_that_is_set_as_a_repair() -> None:
    assert repairs_set()
    assert [(str(sheet), broken.name) for sheet in SHEETS for broken in repairs_set()
            if broken.name in sheet.text] == []


def test_the_answers_say_which_mistake_each_repair_is() -> None:
    listed = re.findall(r"`(\w+_\d+)` \| `(\w+)`", doc_pages.read(ANSWERS).text)
    assert dict(listed) == {broken.exercise: broken.name for broken in repairs_set()}


@pytest.mark.parametrize("sheet", SHEETS, ids=str)
def test_each_question_has_an_answer(sheet: Page) -> None:
    title = sheet.text.removeprefix("# ").partition(":")[0]
    section = doc_pages.read(ANSWERS).prose().partition(f"\n## {title}\n")[2].partition("\n## ")[0]
    questions = item_numbers(sheet.prose())
    assert questions and questions == item_numbers(section) == list(range(1, len(questions) + 1))
