//! Right results, whatever the network does.

use super::*;
use uet::Congestion;

#[test]
fn allreduce_is_exact_on_a_bad_network_in_every_congestion_mode() {
    for (size, congestion) in [(2, Congestion::Both), (3, Congestion::Nscc), (5, Congestion::Rccc)] {
        let mut config = config(size);
        config.congestion = congestion;
        config.impairment = Some("loss=5%,trim=5%,dup=5%,reorder=5%,corrupt=2%,ecn=2%".parse().unwrap());
        let counters = ranks(&config, |group| {
            [0, 1, 4, 1000, 30_001, 1_000_003].into_iter().for_each(|count| check_allreduce(&group, count));
            group.counters()
        });
        for name in ["retransmits", "trim_nacks", "crc_errors", "duplicates", "ecn_marks"] {
            let seen = counters.iter().flat_map(|it| it.named()).any(|it| it.0 == name && it.1 > 0);
            assert!(seen, "no {name} under {congestion:?}");
        }
    }
}

#[test]
fn float_sums_have_the_same_bits_on_every_rank_and_run() {
    let run = |seed| {
        let mut config = config(3);
        config.impairment = Some(format!("loss=3%,reorder=20%,seed={seed}").parse().unwrap());
        ranks(&config, |group| {
            [100, 300_000].map(|count| {
                let mut data: Vec<_> =
                    values(group.rank(), count).iter().map(|&it| 1e9 / it as f32).collect();
                group.allreduce(&mut data, ReduceOp::Sum).unwrap();
                crc32fast::hash(bytemuck::cast_slice(&data))
            })
        })
    };
    let digests = [run(1), run(2)].concat();
    assert!(digests.iter().all(|digest| *digest == digests[0]), "{digests:?}");
}

#[test]
#[ignore = "needs IPv6 on loopback"]
fn a_group_forms_over_ipv6() {
    let mut config = config(2);
    config.master_addr = Some("[::1]".into());
    ranks(&config, |group| check_allreduce(&group, 500_000));
}
