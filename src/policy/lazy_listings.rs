//! Outlines a listing of jobs that is too large to hold, a job or a return at a time.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use super::Viewer;
use super::job_listings::{outline_job, outline_jobs, outline_result};
use crate::model::{Owner, Returned};
use crate::salt::MinionData;

/// About what one entry of `Outliner::owners` takes.
const OWNER_BYTES: usize = 200;

pub(super) struct Outliner {
    pub viewer: Viewer,
    pub data: MinionData,
    pub owners: HashMap<String, Owner>,
}

impl Outliner {
    /// Takes the shapes that [`outline_jobs`] does. It blocks.
    pub fn listing(self: Arc<Self>, listing: Returned) -> Returned {
        if !listing.is_lazy() {
            let mut value = listing.into_value();
            outline_jobs(&self.viewer, &self.data, &self.owners, &mut value);
            return value.into();
        }
        if let Some(Returned::Value(Value::String(jid))) = listing.field("jid") {
            return self.job(&jid, listing);
        }
        match listing {
            Returned::Lazy(jobs) => {
                let jobs = jobs.holding(self.owners.len() * OWNER_BYTES);
                jobs.then(move |jid, job| Ok(self.job(jid, job))).into()
            }
            Returned::Map(mut fields)
                if fields.iter().map(|it| &it.0).eq(["outputter", "data"]) =>
            {
                let data = fields.pop().map(|(name, data)| (name, self.listing(data)));
                Returned::map(fields.into_iter().chain(data))
            }
            Returned::Map(jobs) => {
                Returned::map(jobs.into_iter().map(|(jid, job)| (jid.clone(), self.job(&jid, job))))
            }
            _ => Value::Null.into(),
        }
    }

    fn job(&self, jid: &str, job: Returned) -> Returned {
        let results = job.field("Result").filter(Returned::is_lazy);
        // Who may see it depends on the ids of its results, and not on their values.
        let mut shown = job.unread_as(&Value::Null);
        let outline = outline_job(&self.viewer, &self.data, self.owners.get(jid), &mut shown);
        let Some(Returned::Lazy(results)) = results else { return shown.into() };
        let results = match outline {
            None => results,
            Some(outline) => (results.only(|id| outline.scope.contains(id)))
                .then(move |_, stored| Ok(outline_result(&outline, &stored.into_value()).into())),
        };
        Returned::from(shown).with_field("Result", results.into())
    }
}
