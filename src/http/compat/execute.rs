//! Runs a list of commands, and shapes each answer as salt-api does.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::batch::{Batch, survey};
use super::expr_form;
use super::list_memory::ListMemory;
use super::lowstate::{Command, Delivery};
use super::spare_fields::ReportStyle;
use super::subset::choose_subset;
use crate::auth::Principal;
use crate::background;
use crate::config::JobClient;
use crate::functions::{Mode, Prepared};
use crate::http::place::RequestPermit;
use crate::http::{ApiError, AppState};
use crate::jobs::{Job, MinionResult};
use crate::model::{Family, Jid, Lazy, MinionCall, Returned};
use crate::policy::{Approved, Publication, SshRun};
use crate::python;

const NO_MATCH: &str = "No minions matched the target. No command was sent, no jid was assigned.";
const STOPPING: &str = "the gateway is stopping; what was sent goes on, but a batch sends no more";

#[derive(Default)]
pub(super) struct Answers {
    pub entries: Vec<Returned>,
    /// What served each runner, wheel or ssh call, for the `x-saltgate-served-by` header.
    pub served_by: Vec<&'static str>,
    /// A refusal that rest_tornado answers with a 200. It is kept for the log and the audit trail.
    pub refusal: Option<ApiError>,
}

enum Ready {
    /// `survey` finds the minions for a batch or a subset, and needs a right of its own.
    Minions {
        job: Box<Approved<Publication>>,
        survey: Option<Box<Approved<Publication>>>,
        delivery: Delivery,
        relies_on_expr_form: bool,
    },
    Function {
        prepared: Prepared,
        family: Family,
        mode: Mode,
        full_return: bool,
    },
    Ssh(Approved<SshRun>),
}

impl Ready {
    fn is_read(&self) -> bool {
        matches!(self, Self::Function { prepared, .. } if prepared.is_read())
    }

    /// Whether its answer is a jid and ids, or a wheel function's. Those work even while large
    /// answers have taken all the room.
    fn has_small_answer(&self) -> bool {
        matches!(
            self,
            Self::Minions { delivery: Delivery::Async, .. }
                | Self::Function { mode: Mode::Async, .. }
                | Self::Function { family: Family::Wheel, .. }
        )
    }
}

fn time_limit(app: &AppState, command: &Command) -> Duration {
    match command {
        Command::Function { timeout: Some(own), .. } => *own,
        _ => app.config.master.rest_timeout,
    }
}

/// Runs the commands in order, but none unless all are allowed.
pub(super) async fn run_all(
    app: &Arc<AppState>,
    commands: Vec<(Principal, Command)>,
) -> Result<Answers, ApiError> {
    let place = RequestPermit::required()?;
    place.set_has_acted(false);
    if let [(who, command)] = &commands[..]
        && let Command::Function { call, mode: Mode::Sync, full_return: false, .. } = command
    {
        let reading = app.dispatch.read(who, call);
        let read = within(app, time_limit(app, command), reading).await;
        if let Some(entry) = read.map_err(|cause| ApiError::timeout(cause, None))?? {
            return Ok(Answers { entries: vec![entry], served_by: vec!["native"], refusal: None });
        }
    }
    // Boxed, or each small read would move this large future through every layer.
    Box::pin(approve_and_run(app, place, commands)).await
}

async fn approve_and_run(
    app: &Arc<AppState>,
    place: Arc<RequestPermit>,
    commands: Vec<(Principal, Command)>,
) -> Result<Answers, ApiError> {
    let mut first = None;
    let mut only_reads = true;
    for (who, command) in &commands {
        let ready = approve(app, who, command.clone()).await?;
        if !ready.is_read() && !ready.has_small_answer() {
            place.require_room_for_answer()?;
        }
        only_reads &= ready.is_read();
        first.get_or_insert(ready);
    }
    // The list keeps the request's place in the limits, so hanging up does not free it.
    let running = run_list(Arc::clone(app), place, commands, first);
    if only_reads {
        return running.await;
    }
    // In a task, so that a caller who hangs up does not stop the list half way.
    app.tasks.spawn(running).await.map_err(|_| ApiError::crashed())?
}

/// `first` is the first command as it was approved.
async fn run_list(
    app: Arc<AppState>,
    place: Arc<RequestPermit>,
    commands: Vec<(Principal, Command)>,
    mut first: Option<Ready>,
) -> Result<Answers, ApiError> {
    let mut answers = Answers::default();
    let mut memory = ListMemory::default();
    for (index, (who, command)) in commands.into_iter().enumerate() {
        let limit = time_limit(&app, &command);
        // Approved again, since the commands before it may have changed the minions,
        // and the caller may have been logged out or lost rights meanwhile.
        let ready = match first.take() {
            Some(ready) => Ok(ready),
            None => async { approve(&app, &app.auth.refreshed(&who).await?, command).await }.await,
        };
        let acts = ready.as_ref().is_ok_and(|ready| !ready.is_read());
        match memory.hold(&place, &mut answers.entries, acts).await {
            Ok(()) => place.set_has_acted(acts || place.has_acted()),
            Err(error) if place.has_acted() => return Err(error.after(answers.entries)),
            Err(error) => return Err(error),
        }
        let ran = async { run_within(&app, &who, ready?, limit, &mut answers.served_by).await };
        match ran.await {
            Ok(entries) => answers.entries.extend(entries),
            Err(error) if index == 0 => return Err(error),
            Err(error) => return Err(error.after(answers.entries)),
        }
    }
    Ok(answers)
}

/// Waits for `work` until the time limit or the end of a shutdown. The error says which.
async fn within<T>(
    app: &AppState,
    limit: Duration,
    work: impl Future<Output = T>,
) -> Result<T, String> {
    tokio::select! {
        biased;
        done = work => Ok(done),
        () = tokio::time::sleep(limit) => Err(format!("the call did not finish within {} seconds, and goes on", limit.as_secs_f64())),
        () = app.giving_up.cancelled() => Err(STOPPING.into()),
    }
}

async fn approve(app: &AppState, who: &Principal, command: Command) -> Result<Ready, ApiError> {
    Ok(match command {
        Command::Minions { mut call, delivery, relies_on_expr_form } => {
            let chosen_jid = call.jid.clone();
            let surveying = match delivery {
                Delivery::Batch { .. } => Some(survey(&call, "test.ping")),
                Delivery::Subset { .. } => Some(survey(&call, "sys.list_functions")),
                Delivery::Wait(_) | Delivery::Async => {
                    // Chosen here, so that a 504 can name it even if the master never replies.
                    call.jid.get_or_insert_with(Jid::generate);
                    None
                }
            };
            let job = app.dispatch.approve_job(who, call, delivery.client()).await?;
            if let Some(jid) = chosen_jid {
                app.dispatch.check_chosen_jid(&jid).await?;
            }
            let survey = match surveying {
                Some(call) => {
                    Some(app.dispatch.approve_job(who, call, delivery.client()).await?.into())
                }
                None => None,
            };
            if relies_on_expr_form {
                expr_form::check_target(app, &job.call.target).await?;
            }
            Ready::Minions { job: job.into(), survey, delivery, relies_on_expr_form }
        }
        Command::Function { call, mode, full_return, .. } => Ready::Function {
            family: call.family,
            prepared: app.dispatch.approve_call(who, call, mode).await?,
            mode,
            full_return,
        },
        Command::Ssh(call) => Ready::Ssh(app.dispatch.approve_ssh(who, call).await?),
    })
}

/// One command under way.
struct Run {
    app: Arc<AppState>,
    who: Principal,
    relies_on_expr_form: bool,
    /// The newest job that it has sent.
    jid: Mutex<Option<Jid>>,
    /// Ends the wait for a runner's result once the caller has been answered.
    abandoned: CancellationToken,
}

async fn run_within(
    app: &Arc<AppState>,
    who: &Principal,
    ready: Ready,
    limit: Duration,
    served_by: &mut Vec<&'static str>,
) -> Result<Vec<Returned>, ApiError> {
    served_by.extend(match &ready {
        Ready::Minions { .. } => None,
        Ready::Function { prepared, .. } => Some(prepared.served_by()),
        Ready::Ssh(_) => Some("worker"),
    });
    let run = Arc::new(Run {
        app: Arc::clone(app),
        who: who.clone(),
        relies_on_expr_form: matches!(ready, Ready::Minions { relies_on_expr_form: true, .. }),
        jid: Mutex::default(),
        abandoned: CancellationToken::new(),
    });
    let _answered = run.abandoned.drop_guard_ref();
    // The deadline ends the wait and nothing else: a batch goes on to its last minion.
    let running = background::spawn(Arc::clone(&run).answer(ready));
    let cause = match within(app, limit, running).await {
        Ok(answer) => return answer.map_err(|_| ApiError::crashed())?,
        Err(cause) => cause,
    };
    let jid = run.jid.lock().clone();
    Err(ApiError::timeout(
        jid.as_ref().map_or(cause.clone(), |jid| format!("{cause}; its jid is {jid}")),
        jid,
    ))
}

async fn done(job: Option<Arc<Job>>) -> Option<Arc<Job>> {
    job.as_ref()?.done().await;
    job
}

impl Run {
    fn note(&self, jid: &Jid) {
        *self.jid.lock() = Some(jid.clone());
    }

    async fn answer(self: Arc<Self>, ready: Ready) -> Result<Vec<Returned>, ApiError> {
        let entry = match ready {
            Ready::Function { prepared, family, mode, full_return } => {
                self.function(prepared, family, mode, full_return).await?
            }
            Ready::Ssh(run) => {
                let started = self.app.dispatch.start_ssh(run).await?;
                self.note(&started.jid);
                started.record.await?.into()
            }
            Ready::Minions { job, survey, delivery, .. } => {
                let surveyed = match survey {
                    Some(survey) => done(self.start_first(*survey).await?).await,
                    None => None,
                };
                match (delivery, surveyed) {
                    (Delivery::Wait(style), _) => {
                        self.returns(self.start_first(*job).await?, style).await
                    }
                    (Delivery::Async, _) => self
                        .start_first(*job)
                        .await?
                        .inspect(|job| job.set_has_waiter(false))
                        .map_or(
                            json!({}),
                            |job| json!({"jid": job.jid.as_str(), "minions": job.forecast()}),
                        )
                        .into(),
                    (Delivery::Batch { batch, raw }, Some(ping)) => {
                        return self.batch(batch, raw, &ping, &job).await;
                    }
                    (Delivery::Batch { .. }, None) => return Ok(Vec::new()),
                    (Delivery::Subset { count, style }, listing) => {
                        let publication = Publication::clone(&job);
                        let choose =
                            move || listing.map(|it| choose_subset(&it, &publication, count));
                        let chosen = background::blocking(choose).await.unwrap_or_default();
                        self.returns(self.start(job.restricted_to(&chosen)?).await?, style).await
                    }
                }
            }
        };
        Ok(vec![entry])
    }

    async fn start(&self, job: Approved<Publication>) -> Result<Option<Arc<Job>>, ApiError> {
        {
            // Holds the lock that the timeout path takes, so that a 504 names any job that is still
            // sent.
            let mut newest = self.jid.lock();
            if self.app.giving_up.is_cancelled() {
                return Err(ApiError::timeout(STOPPING, newest.clone()));
            }
            if job.call.jid.is_some() {
                newest.clone_from(&job.call.jid);
            }
        }
        let job = self.app.dispatch.publish(job).await?;
        if let Some(job) = &job {
            self.note(&job.jid);
        }
        Ok(job)
    }

    /// Starts the job that goes to the command's whole target.
    async fn start_first(&self, job: Approved<Publication>) -> Result<Option<Arc<Job>>, ApiError> {
        let job = self.start(job).await?;
        if self.relies_on_expr_form {
            expr_form::check_job(&self.app, job.as_deref()).await?;
        }
        Ok(job)
    }

    async fn returns(&self, job: Option<Arc<Job>>, style: ReportStyle) -> Returned {
        match (done(job).await, self.app.is_tornado()) {
            (Some(job), false) => style.report(&job, self.app.salt_release()).into(),
            (None, false) => json!({}).into(),
            (Some(job), true) => job.lazy_results(MinionResult::value).into(),
            (None, true) => json!(NO_MATCH).into(),
        }
    }

    async fn batch(
        &self,
        batch: Batch,
        raw: bool,
        ping: &Job,
        job: &Approved<Publication>,
    ) -> Result<Vec<Returned>, ApiError> {
        let mut entries = Vec::new();
        let finished = |jid: &Jid, minion: String, result: MinionResult| {
            entries.push(batch_entry(jid, minion, result, raw));
        };
        // A batch may take days, so each part needs the rights that the caller has then.
        let send = |minions: Vec<String>| async move {
            let who = self.app.auth.refreshed(&self.who).await?;
            let call = MinionCall { jid: Some(Jid::generate()), ..job.call.clone() };
            let part = self.app.dispatch.approve_job(&who, call, JobClient::Batch).await?;
            self.start(part.restricted_to(&minions)?).await
        };
        match batch.run(ping, job, send, finished).await {
            Ok(()) => Ok(entries),
            Err(error) => Err(error.after(entries)),
        }
    }

    async fn function(
        &self,
        prepared: Prepared,
        family: Family,
        mode: Mode,
        full_return: bool,
    ) -> Result<Returned, ApiError> {
        let is_read = prepared.is_read();
        let started = tokio::select! {
            started = self.app.dispatch.start_call(prepared) => started?,
            () = self.abandoned.cancelled(), if is_read => return Ok(Value::Null.into()),
        };
        self.note(&started.jid);
        let tag = family.tag(started.jid.as_str());
        if mode == Mode::Async {
            return Ok(json!({"tag": tag, "jid": started.jid.as_str()}).into());
        }
        let Some(record) = self.abandoned.run_until_cancelled(started.record).await else {
            return Ok(Value::Null.into());
        };
        let mut record = record?;
        let whole = started.whole.and_then(|mut whole| whole.try_recv().ok());
        Ok(match family {
            Family::Runner => {
                let kept = record.get_mut("return").map(Value::take).unwrap_or_default();
                let value = whole.unwrap_or(kept.into());
                if !full_return {
                    return Ok(value);
                }
                let data = Returned::from(record).with_field("return", value);
                Returned::map([("tag", json!(format!("{tag}/ret")).into()), ("data", data)])
            }
            Family::Wheel => {
                let jid = python::text(&record["jid"]).into_owned();
                let data = self.app.salt_release().wheel_reply(&jid, record);
                Returned::map([("tag", family.tag(&jid).into()), ("data", data)])
            }
        })
    }
}

/// One minion's entry in the answer of a batch.
fn batch_entry(jid: &Jid, minion: String, result: MinionResult, raw: bool) -> Returned {
    let weight = result.weight();
    match (result.answer.clone(), raw) {
        (None, true) => json!({"ret": {}}).into(),
        (None, false) => json!({minion: {}}).into(),
        (Some(_), false) => {
            let read = move |_: &str| Ok(Some(result.value().unwrap_or_default().into()));
            Lazy::by_id(vec![minion], read).holding(weight).into()
        }
        (Some(event), true) => {
            let tag = json!(format!("salt/job/{jid}/ret/{minion}"));
            let read = move |field: &str| {
                Ok(Some(if field == "data" { event.to_value() } else { tag.clone() }.into()))
            };
            Lazy::by_id(vec!["data".into(), "tag".into()], read).holding(weight).into()
        }
    }
}
