"""What `verbslab grade` does before and after the lab: reading folders and writing marks."""
import csv
import io
import json
import os
from pathlib import Path

import pytest

from students import hand_in, verbslab
from verbslab import catalog
from verbslab.course import marks, sandbox, submission, traces, trials, untrusted
from verbslab.lab import shares

VERSION_1 = Path(__file__).parent.parent / "released/exercise"


def test_a_version_1_folder_is_still_read_and_written():
    found = submission.read(VERSION_1)
    assert found.exercise.name == "pingpong_broken"
    assert found.source == (VERSION_1 / "pingpong.c").read_bytes()
    assert submission.marker(found.exercise) == (VERSION_1 / "exercise.json").read_text()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_saved_on_windows_read_the_same(tmp_path, encoding):
    for file in (VERSION_1 / "exercise.json", VERSION_1 / "pingpong.c"):
        (tmp_path / file.name).write_text(file.read_text(), encoding, newline="\r\n")
    assert submission.read(tmp_path) == submission.read(VERSION_1)


def marker(**fields):
    return lambda file: file.write_text(json.dumps(
        {**json.loads((VERSION_1 / "exercise.json").read_text()), **fields}))


@pytest.mark.parametrize("name, make, problem", [
    ("pingpong.c", lambda file: None, "there is no pingpong.c"),
    ("pingpong.c", lambda file: file.symlink_to(catalog.lesson_file("pingpong")), "symbolic link"),
    ("pingpong.c", os.mkfifo, "not a plain file"),
    ("pingpong.c", Path.mkdir, "not a plain file"),
    ("pingpong.c", lambda file: file.write_bytes(bytes(1 << 20)), "larger than"),
    ("exercise.json", lambda file: None, "there is no exercise.json"),
    ("exercise.json", os.mkfifo, "not a plain file"),
    ("exercise.json", lambda file: file.write_text("[" * 100000), "not valid JSON"),
    ("exercise.json", lambda file: file.write_text("[]"), "does not describe"),
    ("exercise.json", marker(version=2), "has version 2"),
    ("exercise.json", marker(exercise=["../x"]), "unknown exercise"),
])
def test_a_folder_that_cannot_be_marked_says_why(tmp_path, name, make, problem):
    hand_in(tmp_path, "pingpong_broken")
    (tmp_path / name).unlink()
    make(tmp_path / name)
    with pytest.raises(submission.Rejected, match=problem):
        submission.read(tmp_path)


def test_the_teacher_can_overrule_the_folder():
    other = catalog.find("pingpong_overpost")
    assert submission.read(VERSION_1, other).exercise == other


@pytest.mark.parametrize("text, cell", [
    ("=1+1", "'=1+1"), ("+x", "'+x"), ("-x", "'-x"), ("@x", "'@x"), ("\t=x", "' =x"),
    ("007", "'007"), ("1-2", "'1-2"), ("1e5", "'1e5"), ("a;=x", "a;'=x"), ("a\n=x", "a =x"),
    ('Zoë, "Z"', 'Zoë, "Z"'), ("2024/ann", "2024/ann")])
def test_cells_stay_text(text, cell):
    mark = marks.Mark(text, "", 1, [marks.Check("builds", marks.FAIL)], problem=text)
    [row] = csv.DictReader(io.StringIO(marks.as_csv([mark])))
    assert row["folder"] == row["problem"] == cell


def test_submissions_inside_a_shared_folder_are_hidden_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setattr(shares, "SYSTEM", [str(tmp_path)])
    (tmp_path / "lib").mkdir()
    (tmp_path / "link").symlink_to("lib")
    (tmp_path / "loop").symlink_to("loop")
    hand_in(tmp_path / "ann", "pingpong_broken")
    assert sandbox.hidden_folders(list(tmp_path.iterdir())) == ["/lab", str(tmp_path / "ann")]


def test_output_cannot_steer_the_terminal():
    assert untrusted.excerpt("\x1b[2Jok\rPASS\nmore\n", 2) == ["?[2Jok", "PASS",
                                                               "... and 1 more lines"]


def test_parameters_follow_from_the_seed_alone():
    broken = catalog.find("read_loop_too_deep")
    assert trials.plan(broken, 1) == trials.plan(broken, 1)
    assert len({trials.plan(broken, seed)[-1].args["client"] for seed in range(20)}) == 20
    first, *_, last = trials.plan(broken, 1)
    assert first.loss == broken.conditions.loss and last.args["server"] != last.args["client"]


def test_a_damaged_trace_is_read_as_far_as_it_makes_sense(tmp_path):
    def send(wr_id, depth):
        return json.dumps({"event": "post", "queue": "sq", "result": 0, "wr_id": wr_id, "bytes": 8,
                           "qpn": 17, "sq_depth": depth})

    file = tmp_path / "trace"
    lines = [send(1, 1), "[]", "7", '{"event": "post"}', send(1, 1), send(2, 2), '{"event": "e']
    file.write_text("\n".join(lines))
    found = traces.summarise(file)
    assert (found.bytes_posted, found.most_outstanding, found.whole) == (24, 2, False)
    assert found.shared_wr_id is None
    file.write_text("\n".join([*lines, send(2, 2)]))
    assert traces.summarise(file).shared_wr_id == 2


def test_marks_go_to_stdout_when_no_file_is_named(tmp_path):
    (tmp_path / "ann").mkdir()
    (tmp_path / "bob.zip").touch()
    done = verbslab("grade", "--json", "ann", "bob.zip", cwd=tmp_path)
    assert done.returncode == 1 and "0 of 2 passed" in done.stderr
    assert [(mark["folder"], mark["problem"]) for mark in json.loads(done.stdout)["submissions"]] \
        == [("ann", "there is no exercise.json"), ("bob.zip", "it is not a folder")]


@pytest.mark.parametrize("flag", ["--csv", "--json"])
def test_only_earlier_marks_are_replaced(tmp_path, flag):
    for _ in range(2):
        assert verbslab("grade", flag, "marks", ".", cwd=tmp_path).returncode == 1
    (tmp_path / "marks").write_text("mine")
    done = verbslab("grade", flag, "marks", ".", cwd=tmp_path)
    assert done.returncode == 2 and "Name another file" in done.stderr
    assert (tmp_path / "marks").read_text() == "mine"


@pytest.mark.parametrize("words, advice", [
    ([], "name the folders"), ([".", "absent"], "no folder 'absent'"),
    (["--csv", "absent/marks.csv", "."], "cannot write"), ([".", "--csv", "--json"], "same place"),
    (["--exercise", "absent", "."], "pingpong_broken")])
def test_a_wrong_call_marks_nothing(tmp_path, words, advice):
    done = verbslab("grade", *words, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "") and advice in done.stderr
