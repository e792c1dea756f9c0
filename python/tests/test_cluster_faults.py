"""Faults as an operator meets them, and what names each."""

import re
import signal
import subprocess
import time
from urllib.parse import quote

import pytest
from cluster import PROGRAM, finish, needs_testbed, numbers

pytestmark = needs_testbed

# It runs until rank 0's standard input closes.
JOB = """
import os, select, sys, time, numpy as np, uet
with uet.Communicator() as group:
    print("up")
    data = np.zeros(1 << 18, "f4")
    while not data[0]:
        time.sleep(0.2 * (group.rank == int(os.environ.get("STRAGGLER", -1))))
        data[0] = group.rank == 0 and bool(select.select([sys.stdin], [], [], 0)[0])
        group.allreduce(data)
"""
METRICS = {"UET_METRICS": "0.0.0.0:9400", "UET_PORT": 4793}


def start_job(cluster, hosts, program=JOB, **settings):
    ranks = cluster.start(hosts, program, **METRICS | settings)
    assert [rank.stdout.readline() for rank in ranks] == ["up\n"] * len(hosts)
    return ranks


def top(cluster):
    """The rows of ranks and those of paths, as seen from another host than that of the rank that is asked."""
    tables = cluster.run("exec h1", PROGRAM, "top", "198.18.0.1:9400", "-d", "2", "--rows", "64").split(
        "\n\n"
    )
    assert "No figures" not in tables[0]
    return [[line.split() for line in table.splitlines()[2:]] for table in tables[:2]]


def eventually(find):
    deadline = time.monotonic() + 60
    while not (found := find()):
        assert time.monotonic() < deadline
        time.sleep(0.3)
    return found


def doctor(cluster, **settings):
    """Rank 0's lines about its paths."""
    report = finish(cluster.start([0, 1], ["doctor"], UET_PORT=4793, **settings))[0][0]
    return [line for line in report.splitlines() if "paths to rank 1" in line]


def named_ports(text):
    return numbers(" ".join(re.findall(r"source ports ([\d ]+)", text)))


@pytest.mark.parametrize("fabric", ["spines --hosts 3", "lossy --hosts 3 --loss 3"])
def test_a_healthy_job_draws_no_warning_even_with_random_loss(cluster, fabric):
    cluster.run(f"up {fabric}")
    ranks = start_job(cluster, [0, 1, 2])
    time.sleep(4)
    assert len(top(cluster)[0]) == 3
    assert [
        line for _, log in finish(ranks) for line in log.splitlines() if "socket buffer" not in line
    ] == []
    assert [line.split()[0] for line in doctor(cluster)] == ["ok"]


@pytest.mark.parametrize("engines", [1, 2])
def test_stuck_ranks_are_named_alone_by_a_warning_and_then_by_the_error(cluster, engines):
    cluster.run("up lossy --hosts 4 --loss 1")
    program = """
import sys, numpy as np, uet
group = uet.Communicator()
group.barrier()
if group.rank in (2, 5):
    sys.exit(sys.stdin.read())
group.allreduce(np.ones(1 << 20))
"""
    ranks = cluster.start([0, 0, 1, 1, 2, 2, 3], program, UET_TIMEOUT=12, UET_ENGINES=engines)
    for _, log in finish([ranks[rank] for rank in (0, 1, 3, 4, 6)], status=1):
        lines = [line for line in log.splitlines() if "still waiting" in line]
        assert "WARN" in lines[0] and "Error" in lines[-1] and len(lines) <= 4, log
        assert all(re.findall(r"rank (\d+)", line) == ["2", "5"] for line in lines), log


def test_a_straggler_is_first_in_top_and_has_waited_least(cluster):
    cluster.run("up lossy --hosts 2")
    ranks = start_job(cluster, [0, 0, 1, 1], STRAGGLER=3)
    rows, _ = top(cluster)
    assert rows[0][0] == "3" and len(rows) == 4
    addresses = cluster.get(0, "http://127.0.0.1:9400/ranks")
    assert addresses == ["198.18.0.1:9400", "198.18.0.1:9401", "198.18.1.1:9400", "198.18.1.1:9401"]
    waited = [cluster.get(0, f"http://{address}/status")["waited_seconds"] for address in addresses]
    assert min(waited) == waited[3]
    finish(ranks)


@pytest.mark.parametrize(("fault", "word"), [("slow 1 12", "slow"), ("blackhole 1", "dead")])
def test_the_doctor_names_exactly_the_ports_that_cross_a_bad_spine(cluster, fault, word):
    cluster.run("up spines")
    ports = cluster.watch_spine(1)
    cluster.run(f"fault {fault}")
    [line] = doctor(cluster)
    assert f"{word}: source ports" in line and named_ports(line) == ports()


def test_the_doctor_names_a_dead_plane_and_planes_in_one_subnet(cluster):
    cluster.run("up planes")
    cluster.run("fault blackhole 2")
    [line] = doctor(cluster, UET_PLANES="plane")
    assert "dead: all of plane 2 (198.19.32.1, source ports 4794" in line

    def subnets():
        return re.findall(r"(\w+) +subnets +plane0 .* and plane1", cluster.run("exec h0", PROGRAM, "doctor"))

    assert subnets() == []
    cluster.run("exec h0 ip address add 198.19.0.77/24 dev plane1")
    assert subnets() == ["note"]
    settings = ["arp_ignore=1", "arp_announce=2", "rp_filter=2"]
    cluster.run("exec h0 sysctl -qw", *(f"net.ipv4.conf.all.{setting}" for setting in settings))
    assert subnets() == ["ok"]


def test_a_spine_that_dies_and_heals_under_a_job_is_logged_once_and_shown_by_top(cluster):
    cluster.run("up spines")
    ports = cluster.watch_spine(1)
    ranks = start_job(cluster, [0, 1])

    def dead():
        paths = cluster.get(0, "http://127.0.0.1:9400/status")["peers"][0]["paths"]
        return {path["source_port"] for path in paths if path["dead"]}

    cluster.run("fault blackhole 1")
    eventually(lambda: dead() == ports() != set())
    shown = [row for row in top(cluster)[1] if row[0] == "0"][: len(ports())]
    assert {(int(row[2].split(":")[1]), row[3]) for row in shown} == {(port, "dead") for port in ports()}
    # Healing clears the spine's tables.
    crossing = sorted(ports())
    cluster.run("fault heal")
    eventually(lambda: not dead())
    log = finish(ranks)[0][1].splitlines()
    for words in ("deliver nothing", "deliver again"):
        logged = [port for line in log if words in line for port in named_ports(line)]
        assert sorted(logged) == crossing, log


def test_top_finds_ranks_whose_ports_another_job_has_taken(cluster):
    cluster.run("up lossy")
    jobs = [
        start_job(cluster, hosts, MASTER_PORT=port) for hosts, port in (([0, 1], 29500), ([0, 0, 1], 29501))
    ]
    text = cluster.run("exec h1", PROGRAM, "top", "198.18.0.1:9401")
    assert "No figures" not in text and len(text.split("\n\n")[0].splitlines()) == 2 + 3, text
    for ranks in jobs:
        finish(ranks)


def test_a_paused_rank_kills_no_path(cluster):
    cluster.run("up spines")
    ranks = start_job(cluster, [0, 1])
    for number in (signal.SIGSTOP, signal.SIGCONT):
        ranks[1].send_signal(number)
        time.sleep(5)
    assert cluster.get(0, "http://127.0.0.1:9400/status")["counters"]["probes"] > 20
    assert all("deliver" not in log for _, log in finish(ranks))


def test_prometheus_scrapes_a_pytorch_job(cluster, tmp_path):
    cluster.run("up pair")
    program = """
import select, sys, time, torch, torch.distributed as dist
dist.init_process_group("uet")
print("up")
data = torch.zeros(100_000)
while not data[0]:
    time.sleep(0.1 * dist.get_rank())
    data[0] = dist.get_rank() == 0 and bool(select.select([sys.stdin], [], [], 0)[0])
    dist.all_reduce(data)
"""
    ranks = start_job(cluster, [0, 1], program)
    targets = "[{targets: ['198.18.0.1:9400', '198.18.1.1:9400']}]"
    (tmp_path / "config").write_text(
        f"scrape_configs: [{{job_name: uet, scrape_interval: 1s, static_configs: {targets}}}]"
    )
    flags = [f"--config.file={tmp_path}/config", f"--storage.tsdb.path={tmp_path}/data", "--log.level=error"]
    cluster.spawn(0, ["prometheus", *flags, "--web.listen-address=127.0.0.1:9090"])

    def query(text):
        try:
            return cluster.get(0, f"http://127.0.0.1:9090/api/v1/query?query={quote(text)}")["data"]["result"]
        except subprocess.CalledProcessError:
            return []

    eventually(lambda: len(query("rate(uet_data_packets_total[5s]) > 0")) == 2)
    # The query that the manual gives for a straggler.
    assert [it["metric"]["rank"] for it in query("bottomk(1, rate(uet_waited_seconds_total[1m]))")] == ["1"]
    assert len(query("uet_path_share")) == 64
    finish(ranks)
