"""`verbslab timeline` on trace files, good and bad."""
from pathlib import Path

import pytest
from made_up_traces import Side, rally, texts, timeline

from verbslab import paths

SAMPLE = paths.SOURCE / "tests/verbcheck/trace-v1.jsonl"


@pytest.fixture
def traces(tmp_path: Path) -> list[Path]:
    client, server = Side("client"), Side("server", 800)
    rally(client, server, 3)
    return [client.write(tmp_path), server.write(tmp_path)]


def test_options_may_follow_the_traces(tmp_path: Path, traces: list[Path]) -> None:
    done = timeline(tmp_path, "--rows", "4", *traces, "-o", "my picture é.svg")
    assert done.status == 0 and "no failure" in done.stdout
    drawn = texts((tmp_path / "my picture é.svg").read_text())
    assert "post SEND #1" in drawn and "RECV #1 done" not in drawn


def test_the_sample_of_the_format_is_drawn(tmp_path: Path) -> None:
    assert timeline(tmp_path, SAMPLE).status == 0
    assert any(text.startswith("post ") for text in texts((tmp_path / "trace-v1.svg").read_text()))


def test_a_trace_cut_in_mid_line_is_drawn_up_to_there(tmp_path: Path, traces: list[Path]) -> None:
    traces[0].write_bytes(traces[0].read_bytes()[:-150])
    done = timeline(tmp_path, *traces)
    assert done.status == 0 and "on client. The trace stops here" in done.stdout
    assert {"trace cut short", "?"} <= set(texts((tmp_path / "client.svg").read_text()))


def test_unknown_events_and_crlf_are_passed_over(tmp_path: Path, traces: list[Path]) -> None:
    lines = traces[0].read_text().splitlines()
    lines.insert(3, '{"event": "new", "t": "soon"}')
    traces[0].write_bytes("\r\n".join(lines).encode())
    assert "no failure in 3 requests from client" in timeline(tmp_path, *traces).stdout


@pytest.mark.parametrize("number, line, message", [
    (0, "hello", "is not a trace"),
    (0, '{"event": "header", "format": "verbcheck-trace", "version": 2}', "of version 2"),
    (4, '{"event": "po', "line 5: it is not an event"),
    (4, "[" * 100000, "line 5: it is not an event"),
    (4, '{"event": "completion", "t": 1}', "line 5: it has no 'qpn'"),
    (4, '{"event": "qp", "t": 1, "qpn": "17"}', "line 5: 'qpn' is not an integer"),
    (4, '{"event": "end", "t": -1}', "line 5: 't' is out of range"),
    (4, '{"event": "header"}', "line 5: a second trace"),
], ids=range(8))
def test_damage_is_named_and_the_old_picture_kept(
        tmp_path: Path, traces: list[Path], number: int, line: str, message: str) -> None:
    lines = traces[0].read_text().splitlines()
    lines[number] = line
    traces[0].write_text("\n".join(lines))
    (tmp_path / "old.svg").write_text("<svg/>")
    done = timeline(tmp_path, *traces, "-o", "old.svg")
    assert done.status == 2 and message in done.stderr
    assert (tmp_path / "old.svg").read_text() == "<svg/>"


@pytest.mark.parametrize("words, message", [
    ("client.jsonl -o server.jsonl", "is not an SVG"),
    ("pingpong -o nowhere/out.svg", "cannot write"),
    ("missing.jsonl", "cannot read missing.jsonl"),
    ("pingpnog", "there is no program"),
    ("client.jsonl client.jsonl", "named twice"),
    ("client.jsonl --loss 5", "--loss has no use"),
    ("client.jsonl --qp 5", "The choices: 17"),
    ("client.jsonl --at 999", "the run is over"),
    ("client.jsonl stranger.jsonl", "is not connected to any"),
    ("idle.jsonl", "created no QP"),
])
def test_a_wrong_call_is_explained_and_changes_nothing(
        tmp_path: Path, traces: list[Path], words: str, message: str) -> None:
    stranger = Side("stranger")
    stranger.connect("elsewhere")
    stranger.write(tmp_path)
    Side("idle").write(tmp_path)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    done = timeline(tmp_path, *words.split())
    assert done.status == 2 and message in done.stderr
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
