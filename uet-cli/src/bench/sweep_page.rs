//! `uet bench --report`.

use crate::page::{Axis, Page, Series};
use anyhow::Result;
use serde_json::Value;

/// `rows` are the lines of `--json`.
pub fn draw(mut page: Page, title: &str, rows: &[Value]) -> Result<()> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let columns = [
        ("size (B)", "bytes"),
        ("type", "type"),
        ("reduction", "redop"),
        ("median (µs)", "median_us"),
        ("p99 (µs)", "p99_us"),
        ("bus (Gb/s)", "busbw_gbps"),
        ("verified", "verified"),
    ];
    let cells = rows.iter().map(|row| columns.map(|column| text(&row[column.1])).into());
    page.note("Calls in place, timed one by one on every rank.");
    page.table(
        &std::iter::once(columns.map(|column| column.0.into()).into()).chain(cells).collect::<Vec<_>>(),
    );

    // A sweep ends where the size stops growing.
    let sweeps: Vec<_> = rows.chunk_by(|a, b| a["bytes"].as_u64() < b["bytes"].as_u64()).collect();
    let series = |pointers: &[(&str, &str)]| {
        let each = sweeps.iter().flat_map(|sweep| pointers.iter().map(move |pointer| (sweep, pointer)));
        let line = |(colour, (sweep, (name, pointer))): (usize, (&&[Value], &(&str, &str)))| Series {
            name: format!("{} {} {name}", text(&sweep[0]["type"]), text(&sweep[0]["redop"])),
            colour,
            points: sweep
                .iter()
                .filter_map(|row| Some((row["bytes"].as_f64()?, row.pointer(pointer)?.as_f64()?)))
                .collect(),
        };
        each.enumerate().map(line).collect::<Vec<_>>()
    };
    let size = Axis::Bytes("size (bytes)");
    page.lines(
        "Time",
        [size, Axis::Logarithmic("time (µs)")],
        &series(&[("median", "/median_us"), ("p99", "/p99_us")]),
    )?;
    page.lines("Bus bandwidth", [size, Axis::Linear("rate (Gb/s)")], &series(&[("median", "/busbw_gbps")]))?;
    let repairs = series(&[("resent", "/counters/retransmits"), ("trimmed", "/counters/trim_nacks")]);
    page.lines("Repairs", [size, Axis::Count("packets (count)")], &repairs)?;
    page.finish(title)
}
