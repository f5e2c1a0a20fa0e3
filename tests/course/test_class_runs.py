"""`verbslab grade --class` with a stand-in for the lab: rows, feedback, and going on."""
import csv
import json
import shutil
from pathlib import Path

import pytest

from packing import written, zipped
from verbslab import cli
from verbslab.commands import grade
from verbslab.course import exercises
from verbslab.course.marks import FAIL, PASS, Check, Mark
from verbslab.errors import LabError, UsageError

RELEASED = Path(__file__).parent.parent / "released"
NAME = "pingpong_overpost"
CLASS = {"ann.c": "right", "bob.c": "wrong", "cy.c": "right too"}


class Grader:
    """Passes a source that starts with "right". `trouble` maps a source to what goes wrong."""

    def __init__(self):
        self.marked, self.trouble = [], {}

    def close(self):
        pass

    def mark(self, exercise, source, seed):
        text = source.decode()
        if isinstance(trouble := self.trouble.get(text), BaseException):
            raise trouble
        self.marked.append(text)
        if trouble:
            return Mark("", exercise.name, seed, [Check("runs")], trouble, unmarked=True)
        return Mark("", exercise.name, seed, [
            Check("runs", PASS) if text.startswith("right") else Check("runs", FAIL, problem=text)])


@pytest.fixture(autouse=True)
def grader(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    stand_in = Grader()
    monkeypatch.setattr(grade, "Grader", lambda private: stand_in)
    written(tmp_path / "class", CLASS)
    return stand_in


def run(*words, export="class"):
    return grade.main(cli.parse(["grade", "--exercise", NAME, "--class", str(export), "--csv",
                                 "marks.csv", *words]))


def rows(*columns):
    with open("marks.csv", encoding="utf-8-sig", newline="") as file:
        return [tuple(row[column] for column in columns) for row in csv.DictReader(file)]


def feedback(folder="marks-feedback"):
    return {file.name: file.read_text() for file in Path(folder).iterdir()}


def test_everyone_gets_a_row_and_a_file(tmp_path, capsys):
    written(tmp_path, {"all.zip": zipped({
        "leeann_11_501_pingpong-1.c": "right", "leeann_11_502_report.pdf": "",
        "leeann_LATE_12_503_work.zip": zipped({"ex1/Pingpong.c": "wrong"}),
        "kimbo_13_504_work.zip": "not a zip", "ngdi_14_text.html": ""})})
    assert run("--json", "marks.json", export=tmp_path / "all.zip") == 1
    assert rows("student", "id", "result", "score", "exercise") == [
        ("kimbo", "13", "fail", "0", NAME), ("leeann", "11", "pass", "100", NAME),
        ("leeann", "12", "fail", "0", NAME), ("ngdi", "14", "fail", "0", NAME)]
    marks = json.loads(Path("marks.json").read_text())
    assert marks["version"] == 1 and marks["submissions"][1]["score"] == 100
    files = feedback()
    assert sorted(files) == ["kimbo_13.txt", "leeann_11.txt", "leeann_12.txt", "ngdi_14.txt"]
    assert "damaged" in files["kimbo_13.txt"]
    assert "pingpong-1.c was marked as pingpong.c" in files["leeann_11.txt"]
    for name, text in files.items():
        assert exercises.find(NAME, exercises.load(None)).name in text
        assert NAME not in text and str(tmp_path) not in text
        assert ("kimbo" in text) == name.startswith("kimbo")
    assert "[3/4] leeann, about 1 min left" in capsys.readouterr().err


def test_each_marker_decides_and_its_name_is_repeated():
    shutil.copytree(RELEASED / "exercise", "class/dee")
    grade.main(cli.parse(["grade", "--class", "class", "--csv", "marks.csv"]))
    assert rows("student", "exercise", "failed_check")[2:] == [
        ("cy", "", "can be read"), ("dee", "pingpong_broken", "runs")]
    run()  # --exercise overrules it
    assert rows("exercise")[3] == (NAME,)


def test_feedback_files_have_safe_and_distinct_names(tmp_path):
    names = ["Ann", "ann", "ann-2", "=ann!", "..", "é" * 200]
    written(tmp_path, {"all.zip": zipped({f"{name}/pingpong.c": "right" for name in names})})
    assert run("--feedback", "out", export="all.zip") == 0
    assert len({name.casefold() for name in feedback("out")}) == len(names)
    assert ("'=ann!",) in rows("student")


def test_only_untouched_feedback_is_replaced(grader):
    run()
    run()
    file = Path("marks-feedback/bob.txt")
    file.write_text(edited := file.read_text().replace("score: 0", "score: 5"))
    grader.marked.clear()
    with pytest.raises(UsageError, match="bob.txt is not feedback"):
        run()
    assert file.read_text() == edited and not grader.marked


def test_marks_inside_the_export_are_no_students(monkeypatch):
    monkeypatch.chdir("class")
    for _ in range(2):
        run(export=".")
        assert rows("student") == [("ann",), ("bob",), ("cy",)]


def test_an_interrupted_class_goes_on_and_a_finished_one_starts_afresh(grader, capsys):
    grader.trouble = {"right too": KeyboardInterrupt()}
    with pytest.raises(KeyboardInterrupt):
        run()
    before = rows("student", "result", "seed")
    assert len(before) == 2 and "only 2 of 3" in capsys.readouterr().err
    [journal] = Path("cache").rglob("*.jsonl")
    journal.write_text(journal.read_text() + '\n["cut sh')
    grader.trouble = {}
    run()
    assert grader.marked == list(CLASS.values()) and "going on" in capsys.readouterr().err
    assert rows("student", "result", "seed")[:2] == before and len(feedback()) == 3
    run()
    assert grader.marked == list(CLASS.values()) * 2


@pytest.mark.parametrize("change, again", [("source", ["right now"]), ("seed", ["right", "wrong"]),
                                           ("exercise", ["right", "wrong"])])
def test_what_has_changed_is_marked_again(grader, monkeypatch, change, again):
    grader.trouble = {"right too": KeyboardInterrupt()}
    with pytest.raises(KeyboardInterrupt):
        run()
    grader.marked, grader.trouble = [], {}
    if change == "source":
        Path("class/bob.c").write_text("right now")
    if change == "exercise":
        monkeypatch.setattr(exercises.Exercise, "fingerprint", lambda self: "another")
    run(*(["--seed", "1"] if change == "seed" else []))
    assert grader.marked == [*again, "right too"]


def test_an_interrupted_second_run_loses_no_marks(grader, capsys):
    run()
    before = Path("marks.csv").read_bytes()
    grader.trouble = {"wrong": KeyboardInterrupt()}
    with pytest.raises(KeyboardInterrupt):
        run()
    assert Path("marks.csv").read_bytes() == before and "left as it was" in capsys.readouterr().err


def test_the_labs_failure_gives_no_score_and_is_tried_again(grader):
    grader.trouble = {"right": "cannot open /home/teacher/kernel"}
    assert run() == 1
    assert rows("result", "score") == [("unmarked", ""), ("fail", "0"), ("pass", "100")]
    assert "not marked yet" in feedback()["ann.txt"] and "teacher" not in feedback()["ann.txt"]
    grader.marked, grader.trouble = [], {}
    run()
    assert grader.marked == ["right"] and rows("score")[0] == ("100",)


def test_a_lab_that_cannot_start_ends_the_run(grader):
    grader.trouble = {"right": LabError("no QEMU")}
    with pytest.raises(LabError, match="no QEMU"):
        run()
    assert not grader.marked and not Path("marks.csv").exists()


@pytest.mark.parametrize("kind, old, new", [
    ("csv", "seed", "seed,comment"), ("csv", "132502833", "132502833,well done"),
    ("csv", "132502833", "132502833\nTotal,,,6,10,,,,"),
    ("json", '"seed"', '"comment": "", "seed"')])
def test_released_marks_are_replaced_unless_the_teacher_added_to_them(kind, old, new):
    released = (RELEASED / f"marks.{kind}").read_text("utf-8")
    file = Path(f"marks.{kind}")
    file.write_text(edited := released.replace(old, new), "utf-8")
    with pytest.raises(UsageError, match="Name another file"):
        run("--json", "marks.json")
    assert file.read_text("utf-8") == edited
    file.write_text(released, "utf-8")
    run("--json", "marks.json")
    assert "score" in file.read_text("utf-8")
