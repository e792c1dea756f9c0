//! `.cm` files: flows, triggers and failed links.

use super::{Line, Settings, decode, lines};
use crate::error::{Error, Result};
use crate::frame::Framing;
use crate::traffic::{Flow, Kind, MAX_FLOW_BYTES, MAX_FLOWS};
use crate::triggers::{Trigger, TriggerKind};
use crate::{MAX_TIME, MICROSECOND, Topology, Traffic, ideal};
use rustc_hash::FxHashMap;
use std::ops::RangeInclusive;
use uet_core::Congestion;

const ANY: RangeInclusive<u64> = 0..=u64::MAX;
const HEADER: &[(&str, RangeInclusive<u64>)] = &[
    ("Nodes", ANY),
    ("Connections", 1..=MAX_FLOWS),
    ("Triggers", 0..=MAX_FLOWS),
    ("Failures", 0..=MAX_FLOWS),
];
const FLOW_KEYWORDS: [&str; 8] =
    ["size", "start", "trigger", "id", "send_done_trigger", "recv_done_trigger", "prio", "msg"];

/// A trigger, from its first mention on.
struct TriggerEntry {
    id: u64,
    line: usize,
    kind: Option<TriggerKind>,
    waiting: Vec<u32>,
}

struct Reader<'a> {
    topology: &'a Topology,
    flows: Vec<Flow>,
    flow_lines: Vec<usize>,
    /// The line of each flow id.
    ids: FxHashMap<u64, usize>,
    triggers: Vec<TriggerEntry>,
    trigger_indices: FxHashMap<u64, u32>,
    dead_links: Vec<u32>,
}

impl Traffic {
    /// Reads the contents of one of htsim's `.cm` files.
    pub fn parse(bytes: &[u8], topology: &Topology) -> Result<Self> {
        let (text, mut header) = (decode(bytes), Settings::new(HEADER));
        let mut reader = Reader {
            topology,
            flows: Vec::new(),
            flow_lines: Vec::new(),
            ids: FxHashMap::default(),
            triggers: Vec::new(),
            trigger_indices: FxHashMap::default(),
            dead_links: Vec::new(),
        };
        for mut line in lines(&text) {
            if let Some((from, rest)) = line.rest.split_once("->") {
                reader.flow(Line { rest: from.trim(), ..line }, Line { rest: rest.trim(), ..line })?;
                continue;
            }
            match line.word().unwrap_or_default() {
                "trigger" => reader.trigger(line)?,
                "failure" => reader.failure(line)?,
                keyword if header.read(keyword, &mut line)? => {
                    if let Some(nodes) = header.get("Nodes")
                        && nodes != u64::from(topology.hosts)
                    {
                        return Err(
                            line.error(format!("Nodes is {nodes}, but the topology has {}", topology.hosts))
                        );
                    }
                }
                keyword => {
                    return Err(line.unknown(
                        keyword,
                        &format!("{}, a flow such as 0->1, a trigger or a failure", header.names()),
                    ));
                }
            }
        }
        header.require("Nodes", 1)?;
        header.require("Connections", 1)?;
        let triggers = reader.triggers.iter().filter(|it| it.kind.is_some()).count();
        for (name, found) in [
            ("Connections", reader.flows.len()),
            ("Triggers", triggers),
            ("Failures", reader.dead_links.len()),
        ] {
            if let Some(stated) = header.get(name)
                && stated != found as u64
            {
                return Err(header.error_at(
                    name,
                    1,
                    format!("{name} is {stated}, but the file has {found}: is it cut short?"),
                ));
            }
        }
        reader.finish()
    }
}

impl Reader<'_> {
    fn flow(&mut self, mut source: Line, mut line: Line) -> Result<()> {
        let hosts = 0..=u64::from(self.topology.hosts) - 1;
        let (from, to) = (
            source.number("the source", hosts.clone())? as u32,
            line.number("the destination", hosts)? as u32,
        );
        source.end()?;
        if from == to {
            return Err(line.error(format!("host {from} sends to itself, which never enters the fabric")));
        }
        if self.flows.len() as u64 == MAX_FLOWS {
            return Err(line.error(format!("there are more flows than the limit of {MAX_FLOWS}")));
        }
        let mut values = [None; FLOW_KEYWORDS.len()];
        while let Some(keyword) = line.word() {
            let index = FLOW_KEYWORDS
                .iter()
                .position(|&it| it == keyword)
                .ok_or_else(|| line.unknown(keyword, &FLOW_KEYWORDS.join(", ")))?;
            let value = match keyword {
                "size" => line.number(keyword, 0..=MAX_FLOW_BYTES),
                // As in htsim, a fraction is cut off.
                "start" => line.rounded("start, in microseconds,", 0..=MAX_TIME / MICROSECOND, f64::floor),
                _ => line.number(keyword, ANY),
            }?;
            if values[index].replace(value).is_some() {
                return Err(line.error(format!("{keyword} is given twice")));
            }
        }
        let [size, start, trigger, id, on_sent, on_received, ..] = values;
        let size = size.ok_or_else(|| line.error("the flow has no size"))?;
        if start.is_some() == trigger.is_some() {
            return Err(line.error("a flow needs either start or trigger, and not both"));
        }
        if let Some(id) = id
            && let Some(first) = self.ids.insert(id, line.number)
        {
            return Err(line.error(format!("the flow on line {first} has the same id")));
        }
        let [trigger, on_sent, on_received] =
            [trigger, on_sent, on_received].map(|id| Some(self.trigger_index(id?, &line)));
        if let Some(index) = trigger {
            self.triggers[index as usize].waiting.push(self.flows.len() as u32);
        }
        self.flows.push(Flow {
            from,
            to,
            size,
            start: start.map(|start| start * MICROSECOND),
            on_received,
            on_sent,
        });
        self.flow_lines.push(line.number);
        Ok(())
    }

    fn trigger_index(&mut self, id: u64, line: &Line) -> u32 {
        *self.trigger_indices.entry(id).or_insert_with(|| {
            self.triggers.push(TriggerEntry { id, line: line.number, kind: None, waiting: Vec::new() });
            self.triggers.len() as u32 - 1
        })
    }

    fn trigger(&mut self, mut line: Line) -> Result<()> {
        let (mut id, mut kind, mut count) = (None, None, None);
        while let Some(word) = line.word() {
            match word {
                "id" => id = Some(line.number(word, ANY)?),
                "count" => count = Some(line.number(word, 1..=2 * MAX_FLOWS)? as u32),
                "oneshot" | "multishot" | "barrier" if kind.is_none() => kind = Some(word),
                _ => return Err(line.unknown(word, "id, and one of oneshot, multishot and barrier count")),
            }
        }
        let (id, kind) = match (id, kind, count) {
            (Some(id), Some("oneshot"), None) => (id, TriggerKind::After(1)),
            (Some(id), Some("multishot"), None) => (id, TriggerKind::OneByOne),
            (Some(id), Some("barrier"), Some(count)) => (id, TriggerKind::After(count)),
            _ => {
                return Err(
                    line.error("write 'trigger id K' and then oneshot, multishot or 'barrier count C'")
                );
            }
        };
        let index = self.trigger_index(id, &line);
        match self.triggers[index as usize].kind.replace(kind) {
            Some(_) => Err(line.error(format!("trigger {id} is defined twice"))),
            None => Ok(()),
        }
    }

    fn failure(&mut self, mut line: Line) -> Result<()> {
        const FORM: &str =
            "write 'failure switch_type AGG switch_id S link_id L', on a fabric of three tiers";
        let uplinks = u64::from(self.topology.tiers.get(2).ok_or_else(|| line.error(FORM))?.uplinks);
        let (mut switch, mut link) = (None, None);
        while let Some(word) = line.word() {
            match word {
                "switch_type" if line.word() == Some("agg") => {}
                "switch_id" => switch = Some(line.number(word, 0..=self.topology.links(2) / uplinks - 1)?),
                "link_id" => link = Some(line.number(word, 0..=uplinks - 1)?),
                _ => return Err(line.error(FORM)),
            }
        }
        let (switch, link) = switch.zip(link).ok_or_else(|| line.error(FORM))?;
        self.dead_links.push((switch * uplinks + link) as u32);
        Ok(())
    }

    fn finish(self) -> Result<Traffic> {
        let trigger = |it: &TriggerEntry| match it.kind {
            Some(kind) => Ok(Trigger { kind, waiting: it.waiting.clone() }),
            None => Err(Error::at(
                it.line,
                format!("trigger {0} is not defined: add 'trigger id {0} oneshot'", it.id),
            )),
        };
        let triggers = self.triggers.iter().map(trigger).collect::<Result<Vec<_>>>()?;
        let start_times =
            ideal::start_times(self.topology, Framing::new(Congestion::default()), &self.flows, &triggers);
        if let Some(stuck) = start_times.iter().position(Option::is_none) {
            let id =
                self.triggers.iter().find(|it| it.waiting.contains(&(stuck as u32))).map_or(0, |it| it.id);
            let cause =
                format!("trigger {id} can never start this flow: too few flows that do start signal it");
            return Err(Error::at(self.flow_lines[stuck], cause));
        }
        Ok(Traffic {
            bystander: None,
            hosts: self.topology.hosts,
            kind: Kind::Flows { flows: self.flows, triggers },
            dead_links: self.dead_links,
        })
    }
}
