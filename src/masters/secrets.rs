//! The arguments and returns that the history does not keep, from another master's job cache.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use super::{Masters, warning};
use crate::auth::Principal;
use crate::background::boxed;
use crate::jobs::{Job, JobSummary, PartView, ResultFilter};
use crate::json;
use crate::model::{Jid, Page};
use crate::relay::{Asked, ErrorKind, LARGEST_BODY, RemoteError, Request};
use crate::store::{ResultRow, StoreError};

/// An answer ends early past this. It leaves room for one more return, and for escaping.
const ANSWER_BYTES: usize = LARGEST_BODY / 8;
const MAY_STILL_HOLD: &str = "Its job cache may still hold what is shown as gone.";

#[derive(Serialize, Deserialize)]
pub(super) struct ReadSecrets {
    jid: String,
    /// Sorted. If there are none, the arguments are wanted.
    keys: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Secrets {
    arguments_json: Option<String>,
    /// The JSON of the returns of the first of the keys, each `None` if it is gone.
    returns: Vec<Option<String>>,
    warnings: Vec<String>,
}

impl Request for ReadSecrets {
    const KIND: &'static str = "read_secrets";
    const TIME_LIMIT: Duration = Duration::from_secs(10);
    type Answer = Secrets;
}

/// Notes a master that did not answer. One that refuses has nothing for this user.
fn note_failure(job: &mut JobSummary, master: &str, error: RemoteError) {
    if !error.kind.is_refusal() {
        job.warnings.push(warning(master, error, MAY_STILL_HOLD));
    }
}

impl Masters {
    pub(super) async fn read_secrets(
        self: Arc<Self>,
        asked: Asked,
        request: ReadSecrets,
    ) -> Result<Secrets, RemoteError> {
        let hidden = || RemoteError::new(ErrorKind::NotFound, "it does not show this job whole");
        let jid = Jid::parse(&request.jid).ok_or_else(hidden)?;
        let viewer = self.policy.viewer(&asked.who);
        let row = self.store.job(jid.as_str()).await?.ok_or_else(hidden)?;
        if self.jobs.own_view(&viewer, &row).await? != PartView::Whole {
            return Err(hidden());
        }
        let mut job = self.jobs.summary_of(&viewer, row).await?.ok_or_else(hidden)?;
        job.warnings.clear();
        let mut secrets = Secrets::default();
        if request.keys.is_empty() {
            let stored = job.spec.call.arguments.clone();
            self.jobs.complete_calls(std::slice::from_mut(&mut job)).await?;
            let restored = Some(&job.spec.call.arguments).filter(|it| **it != stored);
            secrets.arguments_json = restored.map(ToString::to_string);
        } else {
            let live = self.live(&jid).await?;
            let keys: Vec<_> = request.keys.iter().map(String::as_str).collect();
            let rows = self.jobs.results_by_key(&mut job, live.as_deref(), &keys).await?;
            let mut bytes = 0;
            for (row, key) in rows.into_iter().zip(keys) {
                if bytes > ANSWER_BYTES || row.minion != key {
                    break;
                }
                bytes += row.return_json.as_ref().map_or(0, String::len);
                secrets.returns.push(row.return_json);
            }
        }
        Ok(Secrets { warnings: job.warnings, ..secrets })
    }

    /// Adds the job's task, and its masked arguments from the first master that has them.
    pub(super) async fn complete_call(
        &self,
        who: &Principal,
        job: &mut JobSummary,
    ) -> Result<(), StoreError> {
        boxed(async move {
            let is_wanted = job.may_be_restored() && job.arguments_gone();
            let stored = is_wanted.then(|| job.spec.call.arguments.clone());
            self.jobs.complete_calls(std::slice::from_mut(job)).await?;
            let Some(stored) = stored.filter(|it| *it == job.spec.call.arguments) else {
                return Ok(());
            };
            let request = ReadSecrets { jid: job.jid.to_string(), keys: Vec::new() };
            let mut others = Vec::new();
            for part in &job.masters {
                if part.may_have_results() && self.is_another_master(&part.master).await {
                    others.push(part.master.clone());
                }
            }
            let answers = self.ask_each(who, &others, &request).await;
            let mut failures = Vec::new();
            for (master, answer) in others.into_iter().zip(answers) {
                match answer {
                    Ok(Secrets { arguments_json: Some(arguments), .. }) => {
                        job.spec.call.arguments = json::parse(&arguments).unwrap_or(stored);
                        return Ok(());
                    }
                    Ok(secrets) => job.warnings.extend(secrets.warnings),
                    Err(error) => failures.push((master, error)),
                }
            }
            failures.into_iter().for_each(|(master, error)| note_failure(job, &master, error));
            Ok(())
        })
        .await
    }

    /// A page of results, with the returns that only a master's job cache has.
    pub async fn results(
        &self,
        who: &Principal,
        job: &mut JobSummary,
        live: Option<&Job>,
        filter: &ResultFilter,
        limit: usize,
    ) -> Result<Page<ResultRow>, StoreError> {
        let mut page = self.jobs.results(job, live, filter, limit).await?;
        let count = page.items.len();
        self.restore_returns(who, job, &mut page.items).await;
        if page.items.len() < count {
            page.next = page.items.last().map(|last| last.minion.clone());
        }
        Ok(page)
    }

    /// Cuts `rows` short where a master's answer ends early.
    pub(super) async fn restore_returns(
        &self,
        who: &Principal,
        job: &mut JobSummary,
        rows: &mut Vec<ResultRow>,
    ) {
        boxed(async move {
            let mut places_by_master = BTreeMap::<String, Vec<usize>>::new();
            for (place, row) in rows.iter().enumerate() {
                if let Some(master) = row.master.as_ref().filter(|name| *name != self.own_name())
                    && row.outcome.is_return()
                    && row.return_json.is_none()
                    && self.store.is_shared()
                    && !job.data_deleted
                    && job.outline_of(Some(master)).is_none()
                {
                    places_by_master.entry(master.clone()).or_default().push(place);
                }
            }
            let asking = places_by_master.iter().map(async |(master, places)| {
                if !self.is_another_master(master).await {
                    return Ok(Secrets::default());
                }
                let keys = places.iter().map(|place| rows[*place].minion.clone()).collect();
                self.ask(who, master, &ReadSecrets { jid: job.jid.to_string(), keys }).await
            });
            let answers = join_all(asking).await;
            let mut end = rows.len();
            for ((master, places), answer) in places_by_master.iter().zip(answers) {
                match answer {
                    Ok(Secrets { returns, warnings, .. }) => {
                        let unread = places.get(returns.len()).filter(|_| !returns.is_empty());
                        end = end.min(unread.copied().unwrap_or(end));
                        for (place, json) in places.iter().zip(returns) {
                            rows[*place].return_json = json;
                        }
                        job.warnings.extend(warnings);
                    }
                    Err(error) => note_failure(job, master, error),
                }
            }
            rows.truncate(end);
        })
        .await
    }
}
