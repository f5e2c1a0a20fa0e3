"""What was written or stored with the released main still works. tests/released holds it."""
import csv
import json
import shutil
import subprocess

import pytest
from harness import BUILD, built_on_common, each_lesson, meet, verified

from verbslab import catalog, paths
from verbslab.lab.pair import run_pair

RELEASED = paths.SOURCE / "tests/released"


def verbslab(*words):
    return subprocess.run([paths.TOOLS / "verbslab", *words], capture_output=True, text=True)


@each_lesson
def test_a_released_lesson_runs_on_todays_common(lab, lesson):
    program = built_on_common(lab, (RELEASED / lesson / f"{lesson}.c").read_text())
    assert verified(lab, [program, "-n", 60])[0]["iters"] == 60
    if lesson == "write_notify":
        assert verified(lab, [program, "--abort-after", 20])[0]["aborted"]


def test_the_released_manuals_program_runs(lab):
    result = run_pair(lab, [built_on_common(lab, (RELEASED / "greet.c").read_text())])
    assert result.passed and result.server.stdout == "the client says hello\n", result


@pytest.mark.parametrize("patch", sorted(RELEASED.glob("*/mistakes/*.patch")), ids=lambda p: p.stem)
def test_a_released_mistake_keeps_its_header_and_its_failure(lab, patch, tmp_path, monkeypatch):
    lesson = patch.parent.parent.name
    monkeypatch.setitem(catalog.FOLDERS, lesson, tmp_path)  # it had no lesson.ini
    broken = catalog.read(lesson, patch)
    source = subprocess.check_output(["awk", "-f", paths.SOURCE / "tools/apply-patch.awk", patch,
                                      f"{lesson}/{lesson}.c"], cwd=RELEASED, text=True)
    result = broken.conditions.run(lab, built_on_common(lab, source))
    if patch.stem == "lost_wakeup":  # today's message does not name the request
        assert "lost wakeup: slept while" in result.output, result
    else:
        assert broken.failed_as_expected(result), result


@pytest.mark.parametrize("lesson, flags", [
    *((lesson, flags) for lesson in catalog.LESSONS for flags in ("-n 70 -r 5", "-n 70 --cm")),
    ("read_loop", "--depth 3 -n 40"), ("write_notify", "--depth 5 --abort-after 20")])
@pytest.mark.parametrize("old", [0, 1], ids=["old server", "old client"])
def test_old_and_new_talk_to_each_other(lab, lesson, flags, old):
    sides = [[lesson, *flags.split(), "--json"] for _ in range(2)]
    sides[old][0] = BUILD / "released" / lesson
    results = meet(lab, *sides)
    assert [result.status for result in results] == [0, 0], results
    server, client = (json.loads(result.stdout) for result in results)
    assert server.keys() == client.keys()
    assert server["verified"] and client["verified"] and server["bytes"] == client["bytes"] > 0


def test_released_traces_open(tmp_path):
    done = verbslab("timeline", *RELEASED.glob("*.jsonl"), "-o", tmp_path / "old.svg")
    assert done.returncode == 0, done.stderr
    assert "RNR" in (tmp_path / "old.svg").read_text()


def test_released_marks_are_known_and_keep_their_fields(tmp_path):
    files = {kind: shutil.copy(RELEASED / f"marks.{kind}", tmp_path) for kind in ("csv", "json")}

    def fields():
        with open(files["csv"], encoding="utf-8-sig") as rows, open(files["json"]) as marks:
            return {*next(csv.reader(rows))}, {*json.load(marks)["submissions"][0]}

    old = fields()
    (tmp_path / "empty").mkdir()
    done = verbslab("grade", "--csv", files["csv"], "--json", files["json"], tmp_path / "empty")
    assert done.returncode == 1 and "empty" in (tmp_path / "marks.csv").read_text(), done.stderr
    assert all(before <= after for before, after in zip(old, fields()))


@pytest.mark.slow
def test_a_released_folder_fails_and_its_repair_passes(tmp_path):
    repaired = shutil.copytree(RELEASED / "exercise", tmp_path / "repaired")
    (repaired / "pingpong.c").write_bytes(subprocess.check_output(
        ["awk", "-f", paths.SOURCE / "tools/apply-patch.awk", RELEASED / "repair.patch",
         "pingpong.c"], cwd=RELEASED / "exercise"))
    done = verbslab("grade", "--json", "--", RELEASED / "exercise", repaired)
    untouched, mended = json.loads(done.stdout)["submissions"]
    assert (untouched["result"], mended["result"]) == ("fail", "pass"), done.stderr
    assert "recv-starved" in untouched["problem"]
