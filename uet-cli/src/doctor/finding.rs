//! One line of the report.

pub struct Finding {
    pub subject: String,
    state: String,
    pub remedy: Option<String>,
}

impl Finding {
    pub fn new(subject: impl Into<String>, state: impl Into<String>, remedy: Option<String>) -> Self {
        Self { subject: subject.into(), state: state.into(), remedy }
    }

    pub fn line(&self) -> String {
        match &self.remedy {
            None => format!("  ok    {:24} {}\n", self.subject, self.state),
            Some(remedy) => format!("  note  {:24} {}\n{:33}{remedy}\n", self.subject, self.state, ""),
        }
    }
}
