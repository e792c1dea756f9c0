//! Ranks with several engines.

use super::*;

/// Long enough for three stripes, and a multiple of nothing.
const PART: usize = 400_009;

fn with_engines(size: u32, engines: u16) -> Config {
    let mut config = config(size);
    config.engines = engines;
    config
}

#[test]
fn striped_collectives_give_what_one_engine_gives() {
    let sum = ReduceOp::Sum.into();
    let collectives = [
        (Collective::AllReduce(sum), [1, 1]),
        (Collective::AllReduce(uet::Reduction::precise(ReduceOp::Sum)), [1, 1]),
        (Collective::ReduceScatter(sum), [5, 1]),
        (Collective::ReduceScatter(uet::Reduction::precise(ReduceOp::Sum)), [5, 1]),
        (Collective::AllGather, [1, 5]),
        (Collective::Broadcast(1), [1, 1]),
        (Collective::Reduce(sum, 0), [1, 1]),
        (Collective::Gather(2), [1, 5]),
        (Collective::Scatter(3), [5, 1]),
        (Collective::AllToAll, [5, 5]),
    ];
    let results = [1, 3].map(|engines| {
        ranks(&with_engines(5, engines), |group| {
            let digests = collectives.map(|(collective, [input, output])| {
                let mut data = values(group.rank(), PART * input.max(output));
                let pending =
                    group.start_into(collective, data[..PART * input].to_vec(), vec![0; PART * output]);
                group.run(collective, &mut data).unwrap();
                // In place, a reduction leaves the rest of its buffer unspecified.
                let defined = match collective {
                    Collective::ReduceScatter(_) => &data[group.rank() as usize * PART..][..PART],
                    Collective::Reduce(..) if group.rank() > 0 => &[],
                    _ => &data[..],
                };
                [defined, &pending.wait().unwrap().1].map(|it| crc32fast::hash(bytemuck::cast_slice(it)))
            });
            let status = group.status().unwrap();
            let on_first: u64 = status.peers.iter().map(|peer| peer.total.sent).sum();
            assert_eq!(on_first * 2 < status.counters.data_packets, engines > 1);
            check_allreduce(&group.split(group.rank() % 2, 0).unwrap(), PART);
            digests
        })
    });
    assert_eq!(results[0], results[1]);
}

#[test]
fn a_rank_that_stripes_and_one_that_does_not_both_hear_of_it() {
    ranks(&with_engines(2, 2), |group| {
        let mut data = vec![0u32; if group.rank() == 0 { PART } else { 10 }];
        assert_says(
            &group.allreduce(&mut data, ReduceOp::Sum).unwrap_err(),
            ErrorKind::Mismatch,
            &["400009", " 10 "],
        );
        assert!(group.barrier().is_err());
    });
}

#[test]
fn ranks_must_have_as_many_engines() {
    let base = config(2);
    threads(2, |rank| {
        let mut config = as_rank(&base, rank);
        config.engines += rank as u16;
        assert_says(&Communicator::join(&config).unwrap_err(), ErrorKind::Rendezvous, &["UET_ENGINES=2"]);
    });
}

#[test]
fn no_engine_pairs_a_call_with_the_one_after_a_refused_call() {
    ranks(&with_engines(2, 3), |group| {
        if group.rank() == 0 {
            group.allreduce_into(&[1u32; 2], &mut [0], ReduceOp::Sum).unwrap_err();
        }
        let own = 1 << group.rank();
        let mut data = vec![own; PART];
        let error = group.allreduce(&mut data, ReduceOp::Sum).unwrap_err();
        assert_says(&error, ErrorKind::Mismatch, &["wrong arguments"]);
        assert!(data.iter().all(|&element| element == own));
    });
}

#[test]
fn precise_sums_have_the_same_bits_with_any_number_of_engines() {
    let sums = [1, 3].map(|engines| {
        ranks(&with_engines(5, engines), |group| {
            let mut data: Vec<_> = values(group.rank(), PART).into_iter().map(|it| it as f32 / 3.0).collect();
            group.allreduce(&mut data, uet::Reduction::precise(ReduceOp::Sum)).unwrap();
            crc32fast::hash(bytemuck::cast_slice(&data))
        })
    });
    assert_eq!(sums[0], sums[1]);
}
