"""Run `uet sim` on the scenarios of a baseline.tsv and set it beside htsim's results.

  versus-htsim                   every scenario, from the project's root
  versus-htsim perm128 incast128 --seeds 1

Times are completion time over each simulator's own ideal, the median over seeds. Targets:
  - each algorithm is within 0.03 of htsim's default run of the same algorithm;
  - the default, credit with NSCC, is within 0.01 of htsim's best default run of any algorithm
    on each scenario, and ahead of those best runs in the geometric mean (when all are run);
  - it retransmits at most 1.25 times what htsim does with credit, plus 1% of the packets.
Single-path rows show what spraying buys, and have no target. The speed column is htsim's
recorded wall time over ours: another day's measurement, so only a guide.

Exit status: 0 every target met, 1 one missed or a run failed, 2 bad usage.
"""

import csv
import json
import os
import statistics
import subprocess
import time
from collections import defaultdict
from pathlib import Path

from .command import RunFailed, add_program_flag, choose, find_program, new_parser, positive, print_row

SAME_ALGORITHM_SLACK, DEFAULT_SLACK = 0.03, 0.01
# Real headers make our ideal this much longer than htsim's.
IDEAL_RANGE = (1.005, 1.025)

# A line of baseline.tsv.
Row = dict[str, str]


def ratio(row: Row) -> float:
    return float(row["fct_over_ideal"])


def baselines(folder: Path) -> dict[str, dict[str, Row]]:
    """htsim's best run with default paths and ACKs, as {scenario: {cc: row}}."""
    table: dict[str, dict[str, Row]] = defaultdict(dict)
    with open(folder / "baseline.tsv") as file:
        for row in sorted(csv.DictReader(file, delimiter="\t"), key=ratio, reverse=True):
            if row["path_policy"] in ("mixed", "single") and row["ack_bytes"] == "16384":
                table[row["scenario"]][row["cc"]] = row
    return dict(sorted(table.items()))


def simulate(program: str, folder: Path, row: Row, cc: str, seed: int) -> tuple[float, float, float]:
    command: list[str | Path] = [
        program,
        "sim",
        "--json",
        "--topology",
        folder / row["topology"],
        "--matrix",
        folder / row["matrix"],
        "--cc",
        cc,
        "--overflow",
        row["overflow"],
        "--degraded-links",
        row["degraded_links"],
        "--seed",
        str(seed),
    ]
    if row["path_policy"] == "single":
        command += ["--paths", "single"]
    start = time.monotonic()
    try:
        result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=300).stdout)
    except (subprocess.SubprocessError, ValueError) as error:
        raise RunFailed(type(error).__name__) from None
    if result["completed"] != int(row["flows"]):
        raise RunFailed(f"{result['completed']} of {row['flows']} flows completed")
    if not IDEAL_RANGE[0] <= result["ideal_us"] / float(row["ideal_us"]) <= IDEAL_RANGE[1]:
        raise RunFailed(f"ideal of {result['ideal_us']} us against htsim's {row['ideal_us']}")
    if result["fct_us"] < result["ideal_us"] * 0.999:
        raise RunFailed("finished before the lower bound")
    return result["fct_us"] / result["ideal_us"], result["rtx_pkts"], time.monotonic() - start


def limits(rows: dict[str, Row], cc: str) -> tuple[float, float]:
    """The highest time ratio and retransmission count that meet the targets."""
    row = rows.get(cc) or rows["nscc"]
    if row["path_policy"] == "single":
        return float("inf"), float("inf")
    if cc != "both":
        return ratio(row) + SAME_ALGORITHM_SLACK, float("inf")
    with_credit = [float(r["rtx_pkts"]) for name, r in rows.items() if name != "nscc"]
    max_rtx = 1.25 * max(with_credit, default=float("inf")) + 0.01 * float(row["data_pkts"])
    return min(map(ratio, rows.values())) + DEFAULT_SLACK, max_rtx


def main() -> int:
    parser = new_parser(__doc__)
    parser.add_argument("scenarios", nargs="*", help="(all)")
    add_program_flag(parser)
    data = os.environ.get("UET_TEST_DATA")
    parser.add_argument(
        "--data",
        type=Path,
        default=Path(data, "htsim") if data else None,
        required=not data,
        help="the folder of baseline.tsv ($UET_TEST_DATA/htsim)",
    )
    parser.add_argument("--seeds", type=positive, default=3, help="(%(default)s)")
    args = parser.parse_args()
    table = baselines(args.data)
    scenarios, program = choose(parser, args.scenarios, table), find_program(parser, args.uet)

    print(
        f"{'scenario':22}{'cc':6}{'uet':>7}{'htsim':>7}{'limit':>7}{'uet rtx':>10}{'htsim rtx':>10}{'speed':>8}"
    )
    missed: list[str] = []
    against_best: list[float] = []
    for scenario in scenarios:
        rows = table[scenario]
        for cc in sorted({*rows, "both"}):
            row = rows.get(cc) or rows["nscc"]
            try:
                runs = [simulate(program, args.data, row, cc, seed + 1) for seed in range(args.seeds)]
            except RunFailed as failure:
                missed.append(f"{scenario}/{cc}: {failure}")
                continue
            ours, rtx, wall = map(statistics.median, zip(*runs))
            max_ratio, max_rtx = limits(rows, cc)
            met = ours <= max_ratio and rtx <= max_rtx
            print_row(
                f"{scenario:22}{cc:6}{ours:7.3f}{ratio(row):7.3f}{max_ratio:7.3f}{rtx:10.0f}{row['rtx_pkts']:>10}"
                f"{float(row['wall_s']) / wall:7.1f}x",
                met,
            )
            if not met:
                missed.append(f"{scenario}/{cc}")
            if cc == "both" and row["path_policy"] != "single":
                against_best.append(ours / min(map(ratio, rows.values())))
    mean = statistics.geometric_mean(against_best) if against_best else float("nan")
    if not args.scenarios and not mean < 1:
        missed.insert(0, "geometric mean")
    print(
        f"default over htsim's best: {mean:.3f}; "
        + (f"missed {len(missed)}: {', '.join(missed)}" if missed else "every target met")
    )
    return 1 if missed else 0
