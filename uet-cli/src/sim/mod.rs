//! `uet sim`.

mod args;
mod comparison;

pub use args::Args;

use crate::page::Page;
use crate::usage;
use anyhow::{Result, bail};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::{Map, Value, json};
use std::io::{self, Write};
use std::process::ExitCode;
use uet_core::Spraying;
use uet_sim::{Fabric, Report, Scenario};

pub fn run(args: &Args) -> Result<ExitCode> {
    let (mut scenario, out) = (args.scenario()?, &mut io::stdout());
    let page = args.report.as_deref().map(Page::create).transpose()?;
    let mut runs = Vec::new();
    for fabric in if args.compares() { comparison::FABRICS.into() } else { vec![scenario.fabric] } {
        scenario.fabric = fabric;
        runs.push((fabric, simulate(&scenario)?));
    }
    let table = comparison::table(&scenario, &runs);
    if let Some(mut page) = page {
        page.note(&args.description());
        page.table(&table);
        comparison::draw(&mut page, &runs)?;
        page.finish(if args.compares() {
            "UET, RoCEv2 and InfiniBand, simulated"
        } else {
            "A simulated fabric"
        })?;
    }
    if args.json {
        for (fabric, report) in &runs {
            writeln!(out, "{}", as_json(*fabric, report, comparison::bus_gbps(&scenario, report)))?;
        }
    } else if args.compares() {
        write!(out, "{}\n\n{}", args.description(), comparison::as_text(&table))?;
    } else {
        summarise(out, &scenario, &runs[0].1, comparison::bus_gbps(&scenario, &runs[0].1))?;
    }
    // In a comparison, a fabric that fails is a result.
    let Ok([(_, report)]) = <[_; 1]>::try_from(runs) else { return Ok(ExitCode::SUCCESS) };
    if std::env::args_os().len() == 2 {
        scenario.spraying = Spraying::Single;
        let last = simulate(&scenario)?.quantile_us(1.0).unwrap_or_default();
        let ratio = last / report.ideal_us;
        writeln!(
            out,
            "\nWith one path for each flow (--paths single), the last takes {last:.1} us: {ratio:.2} x ideal."
        )?;
    }
    if report.completed() < report.flows {
        bail!(
            "{} of {} flows did not complete: {}",
            report.flows - report.completed(),
            report.flows,
            report.failure.unwrap_or_default()
        );
    }
    Ok(ExitCode::SUCCESS)
}

fn simulate(scenario: &Scenario) -> Result<Report> {
    // The progress bar is drawn only on a terminal.
    let style = ProgressStyle::with_template("simulating {bar:40} {percent}%, {eta} left")?;
    let bar = ProgressBar::new(1000).with_style(style).with_finish(ProgressFinish::AndClear);
    scenario.run(|part| bar.set_position((part * 1000.0) as u64)).map_err(|error| usage(error.to_string()))
}

fn as_json(fabric: Fabric, report: &Report, bus_gbps: Option<f64>) -> Value {
    let mut object = json!({
        "fabric": match fabric {
            Fabric::Uet => "uet",
            Fabric::Roce(_) => "roce",
            _ => "infiniband",
        },
        "flows": report.flows,
        "completed": report.completed(),
        "fct_us": report.completion_us(),
        "ideal_us": report.ideal_us,
        "fct_over_ideal": report.completion_us().map(|last| last / report.ideal_us),
        "first_finish_us": report.quantile_us(0.0),
        "median_finish_us": report.quantile_us(0.5),
        "data_pkts": report.counters.data_packets,
        "rtx_pkts": report.counters.retransmits,
        "trimmed_pkts": report.losses.trimmed,
        "dropped_pkts": report.losses.dropped + report.losses.overflowed,
        "lost_pkts": report.losses.lost,
        "pauses": report.losses.pauses,
        "deepest_queue_bytes": report.deepest_queue,
        "base_rtt_us": report.base_rtt_us,
        "counters": report.counters.named().map(|(name, count)| (name.to_owned(), count.into())).collect::<Map<_, _>>(),
    });
    if let Fabric::Roce(tuning) = fabric {
        object["dcqcn"] = format!("{tuning:?}").to_lowercase().into();
    }
    if let Some(time) = report.bystander_us {
        object["bystander_us"] = time.into();
    }
    if let Some(gbps) = bus_gbps {
        object["busbw_gbps"] = gbps.into();
    }
    object
}

fn summarise(
    out: &mut impl Write,
    scenario: &Scenario,
    report: &Report,
    bus_gbps: Option<f64>,
) -> io::Result<()> {
    let Report { flows, counters, losses, ideal_us, base_rtt_us, .. } = report;
    let (hosts, verified) = (scenario.topology.hosts(), if scenario.verify { ", verified" } else { "" });
    let settings = match scenario.fabric {
        Fabric::Uet => format!(
            "cc {:?}, paths {:?}, overflow {:?}",
            scenario.congestion, scenario.spraying, scenario.overflow
        )
        .to_lowercase(),
        other => comparison::name(other).into(),
    };
    writeln!(out, "fabric         {hosts} hosts, base round trip {base_rtt_us:.1} us; {settings}")?;
    writeln!(out, "flows          {} of {flows} completed{verified}", report.completed())?;
    writeln!(out, "ideal          {ideal_us:10.1} us")?;
    for (name, part) in [("first", 0.0), ("median", 0.5), ("p90", 0.9), ("p99", 0.99), ("last", 1.0)] {
        if let Some(time) = report.completion_us().and(report.quantile_us(part)) {
            writeln!(out, "{name:15}{time:10.1} us  {:.3} x ideal", time / ideal_us)?;
        }
    }
    if let Some(time) = report.bystander_us {
        writeln!(out, "bystander      {time:10.1} us")?;
    }
    if let Some(gbps) = bus_gbps {
        writeln!(out, "bus bandwidth  {gbps:10.1} Gb/s")?;
    }
    let (dropped, resent) = (losses.dropped + losses.overflowed, counters.retransmits);
    writeln!(
        out,
        "packets        {} sent, {resent} resent; {} trimmed, {dropped} dropped, {} lost on links; {} pauses",
        counters.data_packets, losses.trimmed, losses.lost, losses.pauses
    )?;
    writeln!(out, "deepest queue  {} bytes", report.deepest_queue)
}
