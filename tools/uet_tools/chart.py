"""Draw the leads that tools/versus prints: tools/versus | tools/chart > docs/leads.svg"""

import math
import sys

NETWORKS = {
    "clean": "clean link",
    "loss": "1% loss",
    "loss1500": "1% loss, MTU 1500",
    "loss4": "1% loss, 4 ranks",
    "spines": "4 spines",
}
PEERS = {"best": "the better peer", "mpi": "Open MPI", "gloo": "Gloo"}
WIDTH, ROW, TOP, PARITY_X, PER_DOUBLING = 760, 22, 50, 410, 44


def size(count: int) -> str:
    power = (count.bit_length() - 1) // 10
    return f"{count >> 10 * power} {['B', 'KiB', 'MiB', 'GiB'][power]}"


def position(lead: float) -> float:
    return PARITY_X + PER_DOUBLING * math.log2(min(max(lead, 0.5), 128))


def main() -> int:
    rows = [line.split() for line in sys.stdin]
    rows = [row for row in rows if len(row) == 10 and row[0] in NETWORKS and row[7] in PEERS]
    bottom = TOP + ROW * len(rows)
    print(f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 26}"')
    print('font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="white"/>')
    print(
        '<text x="10" y="24" font-size="15">AllReduce: the peer\'s time over uet\'s (right is faster)</text>'
    )
    for lead in [0.5, 1, 2, 4, 8, 16, 32, 64]:
        x, colour = position(lead), "black" if lead == 1 else "#ddd"
        print(f'<path d="M{x} {TOP - 6}V{bottom}" stroke="{colour}"/>')
        print(f'<text x="{x}" y="{bottom + 16}" text-anchor="middle">{lead}x</text>')
    for index, (network, count, statistic, *_, text, peer, _, _) in enumerate(rows):
        y, x = TOP + ROW * index, position(float(text.removesuffix("x")))
        name = f"{NETWORKS[network]}, {size(int(count))}, {statistic.removesuffix('_us')}, over {PEERS[peer]}"
        colour = "#2a7ab0" if x >= PARITY_X else "#d0603a"
        print(f'<text x="10" y="{y + 12}">{name}</text>')
        print(
            f'<rect x="{min(x, PARITY_X):.0f}" y="{y}" width="{abs(x - PARITY_X):.0f}" height="15" fill="{colour}"/>'
        )
        print(f'<text x="{max(x, PARITY_X) + 5:.0f}" y="{y + 12}">{text}</text>')
    print("</svg>")
    return 0
