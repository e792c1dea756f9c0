//! `uet sim compare`, and the pages that `--report` writes.

#[allow(dead_code, reason = "each test program uses a part")]
mod common;

use common::{run, uet};
use std::path::Path;
use std::process::Command;

const HOSTILE: &str = "<img src=x onerror=document.title=1>&amp;.topo";

/// A comparison on a topology file whose name is markup, and a sweep.
fn pages(folder: &Path) -> [String; 2] {
    let (topology, page) = (folder.join(HOSTILE), folder.join("page.html"));
    let tier = "Downlink_speed_Gbps 100\nDownlink_Latency_ns 1000";
    std::fs::write(
        &topology,
        format!("Nodes 8\nTiers 2\nTier 0\nRadix_Down 4\nRadix_Up 2\n{tier}\nTier 1\nRadix_Down 2\n{tier}\n"),
    )
    .unwrap();
    let mut compare = uet("sim compare --hosts 8 --pattern incast --topology");
    compare.arg(topology);
    [compare, uet("bench allreduce --local 2 -b 8 -e 1M -f 8 -n 5")].map(|mut command| {
        run(command.arg("--report").arg(&page), 0);
        std::fs::read_to_string(&page).unwrap()
    })
}

#[test]
fn a_comparison_has_a_row_or_a_line_for_each_fabric() {
    let table = run(&mut uet("sim compare --scenario stall"), 0).stdout;
    assert!(
        ["bystander (us)", "\nUET ", "\nRoCEv2, PFC alone", "\nInfiniBand"]
            .iter()
            .all(|it| table.contains(it)),
        "{table}"
    );
    let lines = run(
        &mut uet("sim compare --hosts 16 --planes 2 --rails 2 --fail-switch 1@10us --stall 0@1us+5us --json"),
        0,
    )
    .json();
    assert!(lines.iter().map(|it| it["fabric"].as_str().unwrap()).eq([
        "uet",
        "roce",
        "roce",
        "roce",
        "infiniband"
    ]));
    assert_eq!(run(&mut uet("sim --fabric roce --dcqcn off --hosts 16 --json"), 0).json()[0]["dcqcn"], "off");
    for (wrong, words) in [
        ("--planes 17", "1 to 16 planes"),
        ("--fail-plane 1@1us", "no plane 1"),
        ("--fail-switch 16@1us", "no spine 16"),
        ("--rails 3", "whole number of servers"),
        ("--rails 0", "whole number of servers"),
        ("--dcqcn off", "--fabric roce"),
        ("--report /nonexistent/page.html", "cannot write the report"),
    ] {
        assert!(run(&mut uet(&format!("sim {wrong}")), 2).stderr.contains(words), "{wrong}");
    }
}

#[test]
fn a_page_needs_no_other_file_and_names_stay_text() {
    let [comparison, sweep] = pages(tempfile::tempdir().unwrap().path());
    assert!(comparison.contains("&lt;img src=x onerror=document.title=1&gt;&amp;amp;.topo"));
    for (page, charts) in [(comparison, 12), (sweep, 3)] {
        assert_eq!(page.matches("<svg").count(), charts);
        assert!(["<img", "<script", "<link", "url(", "href="].iter().all(|it| !page.contains(it)));
    }
}

/// It counts labels that overlap another or leave their chart, and charts with fewer than two units.
const INSPECTION: &str = "<script>
let faults = [], charts = document.querySelectorAll('svg');
for (const chart of charts) {
  const texts = [...chart.querySelectorAll('text')].filter(it => it.textContent.trim());
  const boxes = texts.map(it => it.getBoundingClientRect()), frame = chart.getBoundingClientRect();
  if (texts.filter(it => /\\(.+\\)/.test(it.textContent)).length < 2) faults.push('no unit');
  boxes.forEach((a, i) => {
    const name = texts[i].textContent.trim();
    if (a.left < frame.left - 1 || a.right > frame.right + 1 || a.top < frame.top - 1 || a.bottom > frame.bottom + 1) faults.push('cut ' + name);
    if (boxes.slice(i + 1).some(b => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom)) faults.push('hidden ' + name);
  });
}
document.body.textContent = `${charts.length} charts, ${document.images.length} images, faults: [${faults}]`;
</script>";

#[test]
#[ignore = "needs Chromium"]
fn in_a_browser_axes_have_units_and_no_label_overlaps() {
    let folder = tempfile::tempdir().unwrap();
    for (page, charts) in pages(folder.path()).into_iter().zip([12, 3]) {
        let path = folder.path().join("inspected.html");
        std::fs::write(&path, page + INSPECTION).unwrap();
        let mut browser = Command::new("chromium");
        browser.args("--headless --no-sandbox --disable-gpu --disable-background-networking --no-first-run --window-size=1280,900 --dump-dom".split(' '));
        let shown = run(
            browser.arg(format!("--user-data-dir={}", folder.path().join("profile").display())).arg(path),
            0,
        )
        .stdout;
        assert!(shown.contains(&format!("{charts} charts, 0 images, faults: []")), "{shown}");
    }
}
