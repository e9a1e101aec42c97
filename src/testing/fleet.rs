//! A history and cached grains that are written directly, for tests of what a large fleet costs.

use std::cell::Cell;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Site, user};
use crate::auth::{Principal, Rights};
use crate::model::{CallSpec, Jid, JobKind, MinionCall, Outcome, Target, Work};
use crate::salt::files::disk;
use crate::salt::wire::pack;
use crate::store::{JobRow, Precedence, ResultRow, Store};

/// What has been read from the store.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Reads {
    pub queries: usize,
    pub rows: usize,
}

thread_local! {
    static READS: Cell<Reads> = Cell::default();
}

pub(crate) fn note_query(rows: usize) {
    let before = READS.get();
    READS.set(Reads { queries: before.queries + 1, rows: before.rows + rows });
}

/// Counts all of this thread's reads meanwhile, so those of a gateway's background tasks too.
pub(crate) async fn reads_of<T>(work: impl Future<Output = T>) -> (T, Reads) {
    READS.take();
    (work.await, READS.take())
}

/// `bob` with other rules.
pub(crate) fn user_with(rules: Value) -> Principal {
    let mut who = user("bob");
    who.rights = Rights::Rules { rules: rules.as_array().unwrap().clone(), kept: false };
    who
}

/// The jid of a job that began this many milliseconds after a time long ago.
pub(crate) fn old_jid(number: usize) -> Jid {
    Jid::at(Timestamp::from_millisecond(1_600_000_000_000 + number as i64).unwrap())
}

/// Stores a finished job on `*`.
pub(crate) async fn store_job(
    store: &Store,
    jid: &Jid,
    work: Work,
    results: impl IntoIterator<Item = (impl Into<String>, Outcome)>,
) {
    let names: Vec<_> = work.invocations().iter().map(|one| one.function.as_str()).collect();
    let job = JobRow {
        has_parts: false,
        jid: jid.to_string(),
        kind: JobKind::Minion,
        function: names.join(","),
        call_json: CallSpec::for_sending_later(&MinionCall::new(Target::glob("*"), work)).to_json(),
        user_name: "root".into(),
        owner_eauth: None,
        owner_name: None,
        owner_api_key: None,
        done: true,
        confirmed: true,
        warnings_json: "[]".into(),
        data_deleted: false,
        scheduled: false,
        source: crate::model::Source::Cli,
        rollout: None,
        is_check: false,
        parent: None,
        parent_step: None,
        parent_guessed: false,
        master: None,
        dry_run: false,
    };
    let row = |(minion, outcome)| ResultRow {
        master: None,
        minion: Into::into(minion),
        outcome,
        reason: None,
        retcode: None,
        pid: None,
        truncated: false,
        return_json: None,
        states: None,
        thinned: false,
        reports: Vec::new(),
        precedence: Precedence::Normal,
    };
    store.save_job(&job, true, &Vec::from_iter(results.into_iter().map(row))).await.unwrap();
}

impl Site {
    /// How many files of grains or pillar matching has read.
    pub fn data_reads(&self) -> usize {
        self.gateway.fleet.master.data_reads()
    }

    /// Accepts a key under which no minion answers.
    pub fn accept(&self, id: &str) {
        disk::write(&self.config.master.pki_dir.join("minions").join(id), b"", 0o600).unwrap();
    }

    /// As when another host has taken the id.
    pub fn replace_key(&self, id: &str) {
        let key = b"-----BEGIN PUBLIC KEY-----\nof another host\n-----END PUBLIC KEY-----\n";
        disk::write(&self.config.master.pki_dir.join("minions").join(id), key, 0o600).unwrap();
    }

    pub fn set_grains(&self, id: &str, grains: Value) {
        let file = self.config.master.cachedir.join(format!("minions/{id}/data.p"));
        disk::write(&file, &pack::encode(&json!({"grains": grains})), 0o600).unwrap();
    }
}
