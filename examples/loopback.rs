//! Four ranks in one process sum their vectors over loopback, with tokio, on a bad network.
//!
//! `cargo run --release --example loopback`

use std::error::Error;
use std::net::TcpListener;
use uet::{Communicator, Config, ReduceOp};

const RANKS: u32 = 4;
const COUNT: u32 = 1 << 20;

async fn run_rank(config: Config) -> Result<(), Box<dyn Error + Send + Sync>> {
    // Joining waits for the other ranks, so it stays off the executor's threads.
    let group = tokio::task::spawn_blocking(move || Communicator::join(&config)).await??;

    let ours: Vec<u32> = (0..COUNT).map(|index| index * (group.rank() + 1)).collect();
    let sums = group.allreduce_async(ours, ReduceOp::Sum).await?;

    let exact = sums.iter().zip(0..).all(|(&sum, index)| sum == index * (1..=RANKS).sum::<u32>());
    let (rank, counters) = (group.rank(), group.counters());
    println!(
        "rank {rank}: exact: {exact}; {} packets sent, {} of them again",
        counters.data_packets, counters.retransmits
    );
    if exact { Ok(()) } else { Err("the sum is wrong".into()) }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error + Send + Sync>> {
    let mut config = Config::from_env()?;
    config.world_size = Some(RANKS);
    config.master_addr = Some("127.0.0.1".into());
    config.master_port = Some(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port());
    config.impairment.get_or_insert("loss=2%,trim=2%,dup=1%,reorder=5%".parse()?);

    let mut ranks = tokio::task::JoinSet::new();
    for rank in 0..RANKS {
        config.rank = Some(rank);
        ranks.spawn(run_rank(config.clone()));
    }
    ranks.join_all().await.into_iter().collect()
}
