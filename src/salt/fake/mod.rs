//! A master for tests, with scripted minions. It needs no process, and runs on a paused clock.
//!
//! It writes the keys and the job cache as Salt does. `tests/data/master-cases.json` runs on it and
//! on a real master, so that the two cannot drift apart.

mod link;
mod minion;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(crate) use link::FakeLink;
pub(crate) use minion::{FakeMinion, Loss, Script};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{broadcast, watch};

use super::files::hash;
use super::wire::pack;
use crate::config::MasterSettings;
use crate::model::as_list;
use crate::python::Glob;

/// More events than any test fires in one instant.
const BUS_CAPACITY: usize = 1 << 14;

/// The field of a delivered load that says which master gets the return.
const PUBLISHER: &str = "__publisher";

/// Which of the two masters that have a minion's key it is connected to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Attached {
    Both,
    Here,
    There,
}

/// What goes wrong with the next publish of a job.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum PublishFault {
    /// The request is lost on its way, which the gateway cannot tell.
    RequestLost,
    /// The job goes out, and only the reply is lost.
    ReplyLost,
    /// The master answers with an error, and publishes nothing.
    Rejected,
    /// It waits this long for its turn on the request channel.
    Queued { seconds: u64 },
}

pub(crate) struct FakeMaster {
    jobs_folder: PathBuf,
    hash_type: String,
    keys_folder: PathBuf,
    minions: BTreeMap<String, Arc<FakeMinion>>,
    /// The minions that it shares with another master: who gets its jobs for each id, if anyone.
    shared: Mutex<HashMap<String, Option<Arc<FakeMinion>>>>,
    bus: broadcast::Sender<(String, Value)>,
    is_up: watch::Sender<bool>,
    /// By the job's mark.
    faults: Mutex<HashMap<String, PublishFault>>,
    /// As by `publisher_acl_blacklist`.
    forbidden: Mutex<HashSet<String>>,
    published: Mutex<Vec<Value>>,
}

/// A scripted job's name: the `mark` in its inline pillar, or else its first argument.
fn mark_of(load: &Value) -> &str {
    let in_pillar = as_list(&load["arg"]).iter().find_map(|arg| arg["pillar"]["mark"].as_str());
    in_pillar.or(load["arg"][0].as_str()).unwrap_or_default()
}

fn write(path: &Path, bytes: &[u8]) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    // The gateway reads on another thread, and must not see half a file.
    let draft = path.with_file_name(".draft");
    fs::write(&draft, bytes).unwrap();
    fs::rename(draft, path).unwrap();
}

impl FakeMaster {
    pub fn start(settings: &MasterSettings, minions: &[&str]) -> Arc<Self> {
        let root_key = format!("the root key in {}", settings.cachedir.display());
        write(&settings.cachedir.join(format!(".{}_key", settings.user)), root_key.as_bytes());
        let keys_folder = settings.pki_dir.join("minions");
        fs::create_dir_all(&keys_folder).unwrap();
        for id in minions {
            let host = hex::encode(format!("{id} of {:?}", settings.id));
            let key = format!("-----BEGIN PUBLIC KEY-----\n{host}\n-----END PUBLIC KEY-----\n");
            write(&keys_folder.join(id), key.as_bytes());
        }
        Arc::new_cyclic(|master| Self {
            jobs_folder: settings.cachedir.join("jobs"),
            hash_type: settings.hash_type.clone(),
            minions: (minions.iter())
                .map(|id| (id.to_string(), FakeMinion::start(id, master.clone())))
                .collect(),
            keys_folder,
            shared: Mutex::default(),
            bus: broadcast::Sender::new(BUS_CAPACITY),
            is_up: watch::Sender::new(true),
            faults: Mutex::default(),
            forbidden: Mutex::default(),
            published: Mutex::default(),
        })
    }

    pub fn minion(&self, id: &str) -> &Arc<FakeMinion> {
        &self.minions[id]
    }

    /// Replaces its own minion of this id with that of `other`, key and all.
    pub fn share_minion(self: &Arc<Self>, other: &Self, id: &str, attached: Attached) {
        write(&self.keys_folder.join(id), &fs::read(other.keys_folder.join(id)).unwrap());
        let minion = other.minion(id);
        minion.add_master(self);
        let here = (attached != Attached::There).then(|| Arc::clone(minion));
        self.shared.lock().insert(id.into(), here);
        if attached == Attached::Here {
            other.shared.lock().insert(id.into(), None);
        }
    }

    fn deliver(&self, id: &str, load: &Value) {
        let shared = self.shared.lock().get(id).cloned();
        if let Some(minion) = shared.unwrap_or_else(|| Some(Arc::clone(&self.minions[id]))) {
            let mut load = load.clone();
            load[PUBLISHER] = self.name().into();
            minion.receive(load);
        }
    }

    fn name(&self) -> String {
        self.jobs_folder.display().to_string()
    }

    /// While it is down it takes no request, and returns are lost.
    pub fn set_up(&self, is_up: bool) {
        self.is_up.send_replace(is_up);
    }

    pub fn fail_next_publish(&self, mark: &str, fault: PublishFault) {
        self.faults.lock().insert(mark.into(), fault);
    }

    pub fn forbid(&self, function: &str) {
        self.forbidden.lock().insert(function.into());
    }

    /// The loads that it has published for this function, oldest first.
    pub fn published(&self, function: &str) -> Vec<Value> {
        self.published.lock().iter().filter(|load| load["fun"] == function).cloned().collect()
    }

    /// Puts an event on the bus, and nothing into the job cache.
    pub fn fire(&self, tag: String, data: Value) {
        let _ = self.bus.send((tag, data));
    }

    /// Publishes a load, as for the gateway or for the `salt` command, and gives the reply.
    pub fn publish(&self, load: &Value) -> Value {
        if load["fun"].as_str().is_some_and(|function| self.forbidden.lock().contains(function)) {
            return json!({"error": {"name": "AuthorizationError", "message": "forbidden"}});
        }
        let (minions, missing) = self.matching(load);
        if minions.is_empty() {
            return json!({"load": {"jid": null, "minions": []}});
        }
        let jid = load["jid"].as_str().unwrap();
        if load["kwargs"]["nocache"] != true {
            let folder = self.job_folder(jid);
            write(&folder.join("jid"), jid.as_bytes());
            write(&folder.join(".minions.p"), &pack::encode(&json!(minions)));
            write(&folder.join(".load.p"), &pack::encode(load));
        }
        let mut event = json!({"minions": minions, "missing": missing});
        for field in ["jid", "tgt", "tgt_type", "user", "fun", "arg"] {
            event[field] = load[field].clone();
        }
        self.fire(format!("salt/job/{jid}/new"), event);
        self.published.lock().push(load.clone());
        minions.iter().for_each(|id| self.deliver(id, load));
        json!({"load": {"jid": jid, "minions": minions, "missing": missing}})
    }

    /// The minions that a list or a glob matches, and the listed names that have no key.
    fn matching<'a>(&'a self, load: &'a Value) -> (Vec<&'a str>, Vec<&'a str>) {
        let patterns = as_list(&load["tgt"]).iter().filter_map(Value::as_str);
        if load["tgt_type"] == "list" {
            return patterns.partition(|id| self.minions.contains_key(*id));
        }
        // As a master that has no grains cached. The test says which minions get the job.
        if load["tgt_type"] == "grain" {
            return (self.minions.keys().map(String::as_str).collect(), Vec::new());
        }
        assert_eq!(load["tgt_type"], "glob", "the fake matches only lists and globs");
        let glob = Glob::new(load["tgt"].as_str().unwrap());
        (
            self.minions.keys().map(String::as_str).filter(|id| glob.matches(id)).collect(),
            Vec::new(),
        )
    }

    fn job_folder(&self, jid: &str) -> PathBuf {
        let digest = hash::hex_digest(&self.hash_type, jid.as_bytes()).unwrap();
        self.jobs_folder.join(&digest[..2]).join(&digest[2..])
    }

    /// Stores a job that has been published to these minions, and gives its load. No event tells of it.
    pub fn store_job(&self, jid: &str, function: &str, minions: &[String]) -> Value {
        let load = json!({"jid": jid, "fun": function, "arg": [], "tgt": "*", "user": "root"});
        self.store_load(&load, minions);
        load
    }

    /// [`Self::store_job`] with any load.
    pub fn store_load(&self, load: &Value, minions: &[String]) {
        let jid = load["jid"].as_str().unwrap();
        write(&self.job_folder(jid).join("jid"), jid.as_bytes());
        write(&self.job_folder(jid).join(".minions.p"), &pack::encode(&json!(minions)));
        write(&self.job_folder(jid).join(".load.p"), &pack::encode(load));
    }

    /// As the master's sweep does after `keep_jobs_seconds`.
    pub fn expire_job(&self, jid: &str) {
        fs::remove_dir_all(self.job_folder(jid)).unwrap();
    }

    /// Fires a minion's return and then stores it, in Salt's order.
    pub fn take_return(
        &self,
        minion: &str,
        load: &Value,
        answer: Value,
        retcode: i64,
        is_fired: bool,
    ) {
        if !*self.is_up.borrow() {
            return;
        }
        let jid = load["jid"].as_str().unwrap();
        let stored = json!({"return": answer, "retcode": retcode, "success": retcode == 0});
        let mut event = stored.clone();
        event["id"] = minion.into();
        event["fun_args"] = load["arg"].clone();
        for field in ["jid", "fun", "user"] {
            event[field] = load[field].clone();
        }
        if is_fired {
            self.fire(format!("salt/job/{jid}/ret/{minion}"), event);
        }
        if load["kwargs"]["nocache"] != true {
            write(&self.job_folder(jid).join(minion).join("return.p"), &pack::encode(&stored));
        }
    }
}
