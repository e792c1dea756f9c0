//! `uet bench`.

mod args;
mod measure;
mod pattern;
mod report;

pub use args::Args;

use crate::{launch, usage};
use anyhow::{Context, Result, ensure};
use args::{Datatype, Op};
use measure::Trial;
use pattern::{Number, Pattern};
use report::{Report, Row};
use std::process::ExitCode;
use std::time::Duration;
use uet::{Communicator, Config};

pub fn run(args: &Args) -> Result<ExitCode> {
    let (sizes, mut config) = (args.sizes()?, Config::from_env()?);
    if let Some(ranks) = args.local.filter(|_| !launch::adopt()) {
        return launch::run_ranks(ranks);
    }
    let rank = config.rank.ok_or_else(|| {
        usage("no group: add --local 2, or set RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT")
    })?;
    if let Some(timeout) = args.timeout.map(Duration::from_secs_f64) {
        (config.timeout, config.startup_timeout) = (timeout, timeout);
    }
    if args.pin {
        uet_udp::pin_thread(rank as usize).context("cannot pin to a CPU")?;
    }
    let group = Communicator::join(&config)?;
    let mut report = Report::begin(args, rank, group.size())?;
    for _ in 0..if args.run_cycles == 0 { u64::MAX } else { args.run_cycles } {
        for datatype in args::expand(args.datatype, Datatype::All) {
            let sweep = match datatype {
                Datatype::Int8 => sweep::<i8>,
                Datatype::Uint8 => sweep::<u8>,
                Datatype::Int32 => sweep::<i32>,
                Datatype::Uint32 => sweep::<u32>,
                Datatype::Int64 => sweep::<i64>,
                Datatype::Uint64 => sweep::<u64>,
                Datatype::Half => sweep::<uet::f16>,
                Datatype::Bfloat16 => sweep::<uet::bf16>,
                Datatype::Double => sweep::<f64>,
                Datatype::Float | Datatype::All => sweep::<f32>,
            };
            for op in args::expand(args.op, Op::All) {
                sweep(&group, args, (datatype, op), &sizes, &mut report)?;
            }
        }
    }
    let wrong = report.end()?;
    ensure!(wrong == 0, "{wrong} elements were wrong: please report this, with the command and the network");
    Ok(ExitCode::SUCCESS)
}

fn sweep<T: Number>(
    group: &Communicator,
    args: &Args,
    (datatype, op): (Datatype, Op),
    sizes: &[u64],
    report: &mut Report,
) -> Result<()> {
    let pattern = &Pattern::<T>::new(group.rank(), group.size(), op.reduction());
    for &size in sizes {
        let count = size as usize / size_of::<T>();
        let mut output = buffer::<T>(count)?;
        let mut measure =
            |input| Trial { group, op: op.reduction(), pattern, input, output: &mut output }.measure(args);
        let mut input = (!args.json).then(|| buffer(count)).transpose()?;
        let out_of_place = input.as_deref_mut().map(|input| measure(Some(input))).transpose()?;
        let (bytes, in_place) = ((count * size_of::<T>()) as u64, measure(None)?);
        report.add(&Row {
            bytes,
            count,
            datatype: args::name(datatype),
            op: args::name(op),
            out_of_place,
            in_place,
        })?;
    }
    Ok(())
}

fn buffer<T: Number>(count: usize) -> Result<Vec<T>> {
    let mut buffer = Vec::new();
    buffer
        .try_reserve_exact(count)
        .with_context(|| format!("no memory for {count} elements: use a smaller size"))?;
    buffer.resize(count, T::from_whole(0));
    Ok(buffer)
}
