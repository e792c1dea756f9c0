//! Flows that start when others end.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TriggerKind {
    /// This many signals start every waiting flow.
    After(u32),
    /// Each signal starts the next.
    OneByOne,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Trigger {
    pub kind: TriggerKind,
    /// In file order.
    pub waiting: Vec<u32>,
}

pub(crate) struct TriggerCounts<'a> {
    triggers: &'a [Trigger],
    counts: Vec<u32>,
}

impl<'a> TriggerCounts<'a> {
    pub fn new(triggers: &'a [Trigger]) -> Self {
        Self { triggers, counts: vec![0; triggers.len()] }
    }

    /// Returns the flows that the signal starts.
    pub fn signal(&mut self, trigger: Option<u32>) -> &'a [u32] {
        let Some(index) = trigger.map(|it| it as usize) else { return &[] };
        self.counts[index] += 1;
        let (Trigger { kind, waiting }, count) = (&self.triggers[index], self.counts[index]);
        match *kind {
            TriggerKind::After(needed) if count == needed => waiting,
            TriggerKind::After(_) => &[],
            TriggerKind::OneByOne => waiting.get(count as usize - 1..count as usize).unwrap_or_default(),
        }
    }
}
