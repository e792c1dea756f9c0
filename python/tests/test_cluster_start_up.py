"""PyTorch's ways of joining, between hosts."""

import pytest
from cluster import finish, needs_testbed

pytestmark = needs_testbed

JOB = """
import os, torch, torch.distributed as dist
rank = int(os.environ["RANK"])
os.environ.update(setting.split("=") for setting in os.environ.get(f"ONLY_{rank}", "").split())
dist.init_process_group("uet", init_method=os.environ.get("INIT"), rank=rank, world_size=2)
dist.all_reduce(x := torch.ones(1))
print(int(x))
"""


def drop(cluster, match):
    rule = f"type filter hook input priority 0; {match} counter drop"
    cluster.run("exec h1 nft", f"table ip firewall {{ chain input {{ {rule}; }}; }}")


def add_second_network(cluster):
    """The first is then for management, and carries nothing between the hosts."""
    cluster.run("up pair")
    cluster.run(f"exec h0 ip link add ens1 type veth peer name ens1 netns {cluster.testbed[2]}-h1")
    for host in range(2):
        cluster.run(f"exec h{host} ip address add 198.19.1.{host + 1}/24 dev ens1")
        cluster.run(f"exec h{host} ip link set ens1 up")


@pytest.mark.parametrize(
    "settings",
    [
        {"MASTER_ADDR": None, "INIT": "tcp://198.19.1.1:29500"},
        {"MASTER_ADDR": "198.19.1.1", "ONLY_0": "MASTER_ADDR=127.0.0.1"},
        {"MASTER_ADDR": "198.19.1.1", "NCCL_SOCKET_IFNAME": "^lo,docker"},
        {"MASTER_ADDR": "198.19.1.1", "NCCL_SOCKET_IFNAME": "eth0", "GLOO_SOCKET_IFNAME": "ens1"},
    ],
)
def test_the_network_that_leads_to_the_store_or_that_gloo_would_use_is_chosen(cluster, settings):
    add_second_network(cluster)
    drop(cluster, "iifname eth0")
    assert [out for out, _ in finish(cluster.start([0, 1], JOB, **settings))] == ["2\n"] * 2


def test_ranks_agree_on_the_ip_version_that_all_have(cluster):
    add_second_network(cluster)
    cluster.run("exec h1 ip address flush dev ens1")
    for host in range(2):
        cluster.run(f"exec h{host} sysctl -qw net.ipv6.conf.ens1.disable_ipv6=0")
        cluster.run(f"exec h{host} ip address add 2001:db8::{host + 1}/64 dev ens1 nodad")
    finish(cluster.start([0, 1], JOB, GLOO_SOCKET_IFNAME="ens1"))


def test_blocked_udp_is_reported_long_before_the_groups_timeout(cluster):
    cluster.run("up pair")
    drop(cluster, "meta l4proto udp")
    for _, log in finish(cluster.start([0, 1], JOB, UET_PEER_TIMEOUT=2), status=1):
        assert "does not answer UDP" in log


@pytest.mark.parametrize("faulty", [0, 1])
def test_a_rank_that_cannot_open_its_sockets_tells_the_other(cluster, faulty):
    cluster.run("up pair")
    ends = finish(cluster.start([0, 1], JOB, **{f"ONLY_{faulty}": "GLOO_SOCKET_IFNAME=ib7"}), status=1)
    assert all("GLOO_SOCKET_IFNAME=ib7 matches no interface" in log for _, log in ends)
    assert f"rank {faulty} cannot start" in ends[1 - faulty][1]
