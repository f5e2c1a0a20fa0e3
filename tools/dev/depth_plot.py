"""Measures read_loop against its depth on a delayed link, and draws the result as an SVG."""
import json
import math
import statistics
import sys
from pathlib import Path

from verbslab import cli
from verbslab.errors import LabError
from verbslab.lab import Lab
from verbslab.lab.pair import run_pair

DEPTHS = [1, 2, 4, 8, 16, 32, 64, 128]
SIZE, DELAY_MS, RUNS = 4096, 5, 5
LEFT, RIGHT, TOP, BOTTOM = 70, 690, 60, 330
BLUE, GREY = "#0b62c4", "#59636e"


def _measure(lab: Lab, depth: int) -> float:
    result = run_pair(lab, ["read_loop", "-s", str(SIZE), "--depth", str(depth), "-e", "--json",
                            "-n", str(50 * depth)])
    if not result.passed:
        raise LabError(f"read_loop failed at depth {depth}:\n{result}")
    return float(json.loads(result.server.stdout)["mib_per_sec"])


def _text(x: float, y: float, words: str, anchor: str = "middle", colour: str = "#1f2328") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{words}</text>'


def draw(rates: list[float]) -> str:
    """Both axes are logarithmic, so a rate in proportion to the depth is a straight line."""
    bounds = [depth * SIZE / 2**20 / (2 * DELAY_MS / 1000) for depth in DEPTHS]
    low, high = math.floor(math.log2(min(rates))), math.ceil(math.log2(max(bounds)))
    xs = [LEFT + 20 + (RIGHT - LEFT - 40) * i / (len(DEPTHS) - 1) for i in range(len(DEPTHS))]

    def y_of(rate: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * (math.log2(rate) - low) / (high - low)

    def line(values: list[float], style: str) -> str:
        points = " ".join(f"{x:.0f},{y_of(value):.0f}" for x, value in zip(xs, values))
        return f'<polyline points="{points}" fill="none" stroke-width="2" {style}/>'

    parts = ['<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 390" width="720" '
             'font-family="sans-serif" font-size="14">',
             '<rect width="720" height="390" rx="8" fill="#fff"/>',
             _text(360, 28, f"read_loop, {SIZE >> 10} KiB reads, {DELAY_MS} ms of delay each way "
                   "(emulated Soft-RoCE)"),
             _text(LEFT - 8, TOP - 16, "MiB/s", "end"),
             _text(380, 376, "depth: READs in flight (max_rd_atomic)")]
    for rate in (2.0**power for power in range(low, high + 1)):
        parts += [f'<path d="M{LEFT} {y_of(rate):.0f}H{RIGHT}" stroke="#e1e4e8"/>',
                  _text(LEFT - 8, y_of(rate) + 5, f"{rate:g}", "end")]
    parts += [line(bounds, f'stroke="{GREY}" stroke-dasharray="6 5"'),
              line(rates, f'stroke="{BLUE}"'),
              _text(xs[5] - 10, y_of(bounds[5]) - 8, "the bound: depth × size / round trip", "end",
                    GREY),
              _text(xs[5], y_of(rates[5]) + 50, "measured", "start", BLUE)]
    for x, depth, rate in zip(xs, DEPTHS, rates):
        parts += [f'<circle cx="{x:.0f}" cy="{y_of(rate):.0f}" r="4" fill="{BLUE}"/>',
                  _text(x + 6, y_of(rate) + 17, f"{rate:.3g}", "start", BLUE),
                  _text(x, BOTTOM + 22, str(depth))]
    return "\n".join([*parts, "</svg>\n"])


def main() -> int:
    with Lab() as lab:
        lab.set_link(delay=DELAY_MS)
        rounds = [[_measure(lab, depth) for depth in DEPTHS] for _ in range(RUNS)]
    Path(sys.argv[1]).write_text(draw([statistics.median(rates) for rates in zip(*rounds)]))
    return 0


if __name__ == "__main__":
    raise SystemExit(cli.guarded(main))
