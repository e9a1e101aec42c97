//! Whole gateways beside a fake master, for tests on a paused clock.

pub(crate) mod fleet;
pub(crate) mod highstates;
pub(crate) mod masters;
mod shared_cases;
mod simulation;
mod simulation_of_masters;
pub(crate) mod state_runs;
pub(crate) mod streams;

use std::cell::RefCell;
use std::sync::{Arc, Weak, mpsc};
use std::time::Duration;

use saltgate_api::masters::MasterChoice;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::{Instant, sleep};

use crate::auth::{Principal, Rights};
use crate::config::Config;
use crate::config::tests::config_with;
use crate::dispatch::{DispatchError, RequestKey, Submission};
use crate::gateway::Gateway;
use crate::jobs::{JobSummary, ResultFilter};
use crate::model::{Arguments, Identity, Jid, MinionCall, Outcome, RolloutPlan, Target, Work};
use crate::rollouts::{Check, MinionPage, NewRollout, Rollout, RolloutError};
use crate::salt::Master;
pub(crate) use crate::salt::fake::Attached;
use crate::salt::fake::{FakeLink, FakeMaster, FakeMinion};
use crate::store::{ResultRow, RolloutMinionRow, SharedFile, Store};

pub(crate) const MINIONS: [&str; 3] = ["db1", "web1", "web2"];
/// On the paused clock, so it takes no time.
const LONGEST_WAIT_SECONDS: u32 = 400;

/// Keeps a paused clock from moving until it is dropped.
///
/// tokio moves such a clock whenever no task is ready and no blocking task runs. It knows nothing
/// of SQLite's own threads, so each statement would otherwise run into its deadline.
pub(crate) fn hold_clock() -> Arc<mpsc::Sender<()>> {
    thread_local! {
        /// Holds that overlap share one blocking task, which ends when the last is dropped.
        static HELD: RefCell<Weak<mpsc::Sender<()>>> = const { RefCell::new(Weak::new()) };
    }
    HELD.with_borrow(Weak::upgrade).unwrap_or_else(|| {
        let (sender, dropped) = mpsc::channel();
        tokio::task::spawn_blocking(move || dropped.recv());
        let hold = Arc::new(sender);
        HELD.set(Arc::downgrade(&hold));
        hold
    })
}

/// Unix seconds that follow the paused clock, as the time of a database that gateways share.
pub(crate) fn paused_time() -> f64 {
    thread_local! {
        static START: (f64, Instant) = (crate::store::now(), Instant::now());
    }
    START.with(|(time, instant)| time + instant.elapsed().as_secs_f64())
}

pub(crate) async fn pass(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}

/// Looks once a second, and fails the test if `find` finds nothing in time.
pub(crate) async fn eventually<T>(what: &str, find: impl AsyncFn() -> Option<T>) -> T {
    for _ in 0..LONGEST_WAIT_SECONDS {
        if let Some(found) = find().await {
            return found;
        }
        pass(1).await;
    }
    panic!("waited in vain for {what}");
}

/// A job that each minion runs by its script for `mark`. A target with commas is a list.
pub(crate) fn command(target: &str, mark: &str) -> MinionCall {
    let target = match target.contains(',') {
        true => Target::list(target.split(',').map(String::from).collect()),
        false => Target::glob(target),
    };
    MinionCall::new(target, Work::one("cmd.run", vec![mark.into()]))
}

/// Like [`command`], but a minion runs only one such job at a time.
pub(crate) fn state_run(target: &str, mark: &str, queue: bool) -> MinionCall {
    let keywords = json!({"pillar": {"mark": mark}, "queue": queue});
    let arguments = Arguments::from_fun_args(&["marked".into(), keywords]);
    MinionCall { work: Work::one("state.apply", arguments.into_wire()), ..command(target, mark) }
}

pub(crate) fn batches_of(size: usize) -> RolloutPlan {
    plan(json!({"batch_size": size}))
}

/// A rollout's plan, from the fields of a request.
pub(crate) fn plan(fields: Value) -> RolloutPlan {
    RolloutPlan::parse(serde_json::from_value(fields).unwrap()).unwrap()
}

pub(crate) fn rollout_of(call: MinionCall, plan: RolloutPlan) -> NewRollout {
    NewRollout { call, plan, check: None, masters: None }
}

/// With a check that each minion runs by its script for `mark`, for this many seconds.
pub(crate) fn checked(rollout: NewRollout, mark: &str, seconds: u64) -> NewRollout {
    let call = MinionCall { target: rollout.call.target.clone(), ..command("*", mark) };
    let check = Check { call, expect: None, timeout: Duration::from_secs(seconds) };
    NewRollout { check: Some(check), ..rollout }
}

pub(crate) fn key(name: &str, request: &str) -> Option<RequestKey> {
    Some(RequestKey { key: name.into(), request_digest: request.into(), plain_digest: None })
}

/// A master with [`MINIONS`], and a gateway beside it. `ann` may do anything, and `bob` may run
/// commands on `web*`.
pub(crate) struct Site {
    pub master: Arc<FakeMaster>,
    pub node: Node,
    config: Arc<Config>,
    root: TempDir,
    /// Set if other masters can be started beside it.
    database: Option<SharedFile>,
}

/// One gateway. Unless a method is given a user, it acts as `ann`.
#[derive(Clone)]
pub(crate) struct Node {
    pub gateway: Arc<Gateway>,
    pub link: FakeLink,
}

impl std::ops::Deref for Site {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

fn rules_of(user: &str) -> Value {
    match user {
        "ann" => json!([".*", "@runner", "@wheel"]),
        _ => json!([{"web*": ["cmd.run"]}]),
    }
}

pub(crate) fn user(name: &str) -> Principal {
    let rules = rules_of(name).as_array().unwrap().clone();
    let identity = Identity { eauth: "auto".into(), name: name.into() };
    Principal::new(identity, Vec::new(), Rights::Rules { rules, kept: false })
}

fn config(root: &TempDir, changes: &Value) -> Arc<Config> {
    let mut settings = json!({
        "root_dir": root.path(), "id": "master", "saltgate": {"python": "/nonexistent"},
        "netapi_enable_clients": ["local", "runner"],
        "external_auth": {"auto": {"ann": rules_of("ann"), "bob": rules_of("bob")}},
    });
    settings.as_object_mut().unwrap().extend(changes.as_object().cloned().unwrap());
    config_with(&settings).into()
}

impl Site {
    pub async fn start() -> Self {
        Self::with(json!({})).await
    }

    /// With these settings of the master's in place of the usual ones.
    pub async fn with(changes: Value) -> Self {
        Self::start_on(None, &MINIONS, changes).await
    }

    /// The first of several masters, whose gateways share a database.
    pub async fn named(name: &str, minions: &[&str], mut changes: Value) -> Self {
        changes["id"] = name.into();
        Self::start_on(Some(SharedFile::new()), minions, changes).await
    }

    /// Another master, with a gateway on this site's database. A minion with an id that this site
    /// has too is another host, until [`Self::share_minion`].
    pub async fn beside(&self, name: &str, minions: &[&str], mut changes: Value) -> Self {
        assert!(self.database.is_some(), "start the first master with `Site::named`");
        changes["id"] = name.into();
        Self::start_on(self.database.clone(), minions, changes).await
    }

    async fn start_on(database: Option<SharedFile>, minions: &[&str], changes: Value) -> Self {
        let root = TempDir::new().unwrap();
        let config = config(&root, &changes);
        let master = FakeMaster::start(&config.master, minions);
        let node = Node::start(&config, &master, database.as_ref()).await;
        Self { master, node, config, root, database }
    }

    /// Makes this site's minion the same host as that of `other`. Script it and count its runs there.
    pub fn share_minion(&self, other: &Self, id: &str, attached: Attached) {
        self.master.share_minion(&other.master, id, attached);
    }

    pub fn minion(&self, id: &str) -> &Arc<FakeMinion> {
        self.master.minion(id)
    }

    /// How often each of [`MINIONS`] has begun the job with this mark.
    pub fn runs(&self, mark: &str) -> [usize; 3] {
        MINIONS.map(|id| self.minion(id).times_begun(mark))
    }

    /// A further gateway on the same store and master.
    pub async fn another_node(&self) -> Node {
        Node::start(&self.config, &self.master, self.database.as_ref()).await
    }

    /// Kills the gateway, and starts a new one on a copy of this file of a store.
    pub async fn restart_on_store(&mut self, file: &std::path::Path) {
        self.node.kill().await;
        let state_dir = &self.config.own.state_dir;
        std::fs::remove_dir_all(state_dir).unwrap();
        std::fs::create_dir(state_dir).unwrap();
        std::fs::copy(file, state_dir.join(file.file_name().unwrap())).unwrap();
        self.node = self.another_node().await;
    }

    /// Kills the gateway, and starts a new one this many seconds later.
    pub async fn restart_after(&mut self, seconds: u64) {
        self.node.kill().await;
        pass(seconds).await;
        self.node = self.another_node().await;
    }

    pub async fn reconfigure(&self, mut changes: Value) {
        if self.database.is_some() {
            changes["id"] = json!(self.config.master.id);
        }
        self.gateway.reconfigure(config(&self.root, &changes)).await;
    }
}

impl Node {
    async fn start(
        config: &Arc<Config>,
        master: &Arc<FakeMaster>,
        database: Option<&SharedFile>,
    ) -> Self {
        let _clock = hold_clock();
        let link = FakeLink::new(master);
        let master = Master::with_port(Arc::clone(config), Box::new(link.clone()));
        let gateway = match database {
            Some(it) => Gateway::start_on(master, it.open(&config.own.state_dir).await).await,
            None => Gateway::start(master).await,
        };
        Self { gateway: gateway.unwrap(), link }
    }

    pub fn store(&self) -> &Store {
        &self.gateway.fleet.store
    }

    /// As `kill -9` would: it stores nothing more, sends nothing more, and tidies nothing up.
    pub async fn kill(&self) {
        let _clock = hold_clock();
        self.gateway.crash().await;
        self.link.set_cut(true);
    }

    pub async fn submit(
        &self,
        who: &str,
        call: MinionCall,
        key: Option<RequestKey>,
    ) -> Result<Jid, DispatchError> {
        let submission = Submission::Minions(call.into());
        Ok(self.gateway.dispatch.submit(&user(who), submission, key).await?.jid)
    }

    /// `masters` is `all`, or names separated by commas.
    pub async fn submit_on(
        &self,
        masters: &str,
        who: &str,
        call: MinionCall,
        key: Option<RequestKey>,
    ) -> Result<Jid, DispatchError> {
        let choice = MasterChoice::from_query(vec![masters.into()]);
        let submission = Submission::Minions(call.into());
        Ok(self.gateway.masters.submit(&user(who), submission, choice, key).await?.jid)
    }

    pub async fn run(&self, call: MinionCall) -> Jid {
        self.submit("ann", call, None).await.unwrap()
    }

    pub async fn job_as(&self, who: &str, jid: &Jid) -> Option<JobSummary> {
        self.gateway.masters.summary(&user(who), jid).await.unwrap()
    }

    pub async fn job(&self, jid: &Jid) -> JobSummary {
        self.job_as("ann", jid).await.unwrap()
    }

    pub async fn results(&self, jid: &Jid) -> Vec<ResultRow> {
        let all = ResultFilter::default();
        let mut job = self.job(jid).await;
        self.gateway.masters.results(&user("ann"), &mut job, None, &all, 100).await.unwrap().items
    }

    /// Each minion with its outcome, as in `db1:lost web1:succeeded`.
    pub async fn outcomes(&self, jid: &Jid) -> String {
        let results = self.results(jid).await;
        let each = results.iter().map(|row| format!("{}:{}", row.minion_id(), row.outcome.name()));
        each.collect::<Vec<_>>().join(" ")
    }

    /// The outcomes, once the job is done.
    pub async fn finished(&self, jid: &Jid) -> String {
        eventually("the job's end", async || self.job(jid).await.done.then_some(())).await;
        self.outcomes(jid).await
    }

    /// Waits for the minion to have this outcome, with a reason that holds `words`.
    pub async fn until(&self, jid: &Jid, minion: &str, outcome: Outcome, words: &str) {
        let fits = |row: &ResultRow| {
            let reason = row.reason.as_deref().unwrap_or_default();
            row.minion == minion && row.outcome == outcome && reason.contains(words)
        };
        let what = format!("{minion} to be {outcome:?} with {words:?}");
        eventually(&what, async || self.results(jid).await.iter().any(fits).then_some(())).await
    }

    pub async fn cancel(&self, who: &str, jid: &Jid) -> Result<(), DispatchError> {
        let job = self.job_as(who, jid).await.unwrap();
        self.gateway.masters.cancel(&user(who), &job).await.map(drop)
    }

    pub async fn roll_out(
        &self,
        call: MinionCall,
        plan: RolloutPlan,
    ) -> Result<String, RolloutError> {
        Ok(self.gateway.rollouts.start(&user("ann"), rollout_of(call, plan), None).await?.id)
    }

    pub async fn start_rollout(&self, new: NewRollout) -> String {
        self.gateway.rollouts.start(&user("ann"), new, None).await.unwrap().id
    }

    pub async fn rollout(&self, id: &str) -> Rollout {
        self.gateway.rollouts.get(&user("ann"), id, MinionPage::default()).await.unwrap().0
    }

    pub async fn rollout_minions(&self, id: &str) -> Vec<RolloutMinionRow> {
        let page = MinionPage { limit: 1000, ..MinionPage::default() };
        self.gateway.rollouts.get(&user("ann"), id, page).await.unwrap().1.items
    }
}
