//! Replacing the oldest part of the history by a summary.

use dispatchd_domain::{Agenda, Entry, Exchange, Usage};

use crate::Turn;

#[derive(Clone, Debug)]
pub struct Summary {
    pub text: String,
    /// How many exchanges, from the first, it stands for.
    pub covers: usize,
    pub usage: Usage,
}

impl Turn {
    /// Whether the exchange is a request that is still to be answered, which no summary replaces.
    pub fn is_open_work(&self, exchange: &Exchange) -> bool {
        let Exchange::Asked(asked) = exchange else { return false };
        let jobs = self.agenda.working.iter().chain(&self.agenda.aside);
        jobs.flat_map(|job| job.requests()).any(|request| request.task == asked.task)
    }

    pub(crate) fn compacted(&self, Summary { text, covers, usage }: Summary) -> Entry {
        let exchanges = self.history().iter().enumerate();
        let kept =
            exchanges.filter(|(place, exchange)| *place >= covers || self.is_open_work(exchange));
        let mut history: Vec<_> = kept.map(|(_, exchange)| exchange.clone()).collect();
        history.insert(0, Exchange::Summary { text: text.into(), kept: history.len() });

        let mut agenda = Agenda { history, ..self.agenda.clone() };
        if let Some(job) = &mut agenda.working {
            job.usage += usage;
            job.own_usage += usage;
            job.overflows = 0;
        }
        Entry::Compacted { position: self.position, usage, agenda: Box::new(agenda) }
    }
}
