//! The master's job cache: one folder a job, named by the hash of its jid.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::sys::statvfs::{FsFlags, statvfs};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::disk::{self, read_packed};
use super::hash;
use super::job_index::JobIndex;
use super::stored_returns::StoredReturns;
use crate::config::MasterSettings;
use crate::json;
use crate::model::{Jid, KEYWORD_MARK, Map, is_file_name, secrets};
use crate::python;
use crate::salt::wire::pack;

pub(super) const LOAD_FILE: &str = ".load.p";
const NOCACHE: &str = "nocache";
/// With less than this to spare, the disk may have been full a moment ago.
const SPARE_BYTES: u64 = 64 << 20;
const SPARE_INODES: u64 = 10_000;

pub(crate) struct JobCache {
    root: PathBuf,
    hash_type: String,
    enabled: bool,
    store_endtime: bool,
    index: Mutex<JobIndex>,
}

/// Jobs, oldest first.
pub(crate) type Listing = Arc<Vec<Arc<ListedJob>>>;

/// A job as listings show it.
#[derive(PartialEq)]
pub(crate) struct ListedJob {
    pub jid: String,
    /// Empty for a list of functions.
    pub function: Box<str>,
    /// Whether a minion's schedule started it.
    pub is_scheduled: bool,
    /// The summary as text, which takes a tenth of the memory and is what a listing needs.
    json: Box<str>,
}

impl ListedJob {
    pub(super) fn of_load(load: &Value) -> Option<Self> {
        let jid = python::text(load.get("jid").filter(|jid| !jid.is_null())?).into_owned();
        let mut summary = summarize(load);
        let start_time = Jid::parse(&jid).map(|jid| jid.start_time()).unwrap_or_default();
        summary.insert("StartTime".into(), start_time.into());
        let function = load["fun"].as_str().unwrap_or_default().into();
        let is_scheduled = !load["schedule"].is_null();
        Some(Self { jid, function, is_scheduled, json: python::json(&summary).as_str().into() })
    }

    pub fn summary(&self) -> Value {
        json::parse(&self.json).unwrap_or_default()
    }

    /// The summary as JSON, with one more field if that is given.
    pub fn json_with(&self, field: &str, value: Option<&str>) -> Cow<'_, str> {
        let Some((open, value)) = self.json.strip_suffix('}').zip(value) else {
            return Cow::Borrowed(&self.json);
        };
        format!("{open}, {}: {}}}", python::json(&field), python::json(&value)).into()
    }
}

/// The fields that Salt's listings make of a load, but for `StartTime`. Any may be absent.
pub(crate) fn summarize(load: &Value) -> Map {
    let field = |name: &str, default: Value| load.get(name).cloned().unwrap_or(default);
    let arguments = load["arg"].as_array().cloned().unwrap_or_default();
    let in_arguments = || {
        arguments.iter().filter(|arg| arg[KEYWORD_MARK] == true).find_map(|arg| arg.get("metadata"))
    };
    let metadata =
        load.get("metadata").or(load["kwargs"].get("metadata")).or_else(in_arguments).cloned();
    let fields = [
        ("Function", Some(field("fun", "unknown-function".into()))),
        ("Arguments", Some(arguments.into())),
        ("Target", Some(field("tgt", "unknown-target".into()))),
        ("Target-type", Some(field("tgt_type", "list".into()))),
        ("User", Some(field("user", "root".into()))),
        ("Metadata", metadata),
    ];
    fields.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect()
}

impl JobCache {
    pub(in crate::salt) fn new(master: &MasterSettings) -> Self {
        Self {
            root: master.cachedir.join("jobs"),
            hash_type: master.hash_type.clone(),
            enabled: master.job_cache,
            store_endtime: master.store_endtime,
            index: Mutex::default(),
        }
    }

    /// Any text is safe here: only its digest becomes a path.
    fn folder(&self, jid: &str) -> PathBuf {
        let digest = hash::hex_digest(&self.hash_type, jid.as_bytes())
            .expect("the config admits only known hashes");
        self.root.join(&digest[..2]).join(&digest[2..])
    }

    pub fn contains(&self, jid: &str) -> bool {
        self.folder(jid).exists()
    }

    /// Whether the master stores this job's returns; where it does not, neither do we.
    pub fn keeps_returns(&self, jid: &str) -> bool {
        // That is the jid of every return of a schedule with `return_job: nocache`.
        self.enabled && jid != NOCACHE && !self.folder(jid).join(NOCACHE).exists()
    }

    /// Whether the master never received this minion's return: the cache has no folder for it,
    /// although the disk is writable and has room.
    pub fn was_never_given(&self, jid: &str, minion: &str) -> bool {
        let folder = self.folder(jid);
        let is_writable = statvfs(&folder).is_ok_and(|disk| {
            let has_inodes = disk.files() == 0 || disk.files_available() > SPARE_INODES;
            let free_bytes = disk.blocks_available().saturating_mul(disk.fragment_size());
            has_inodes && free_bytes > SPARE_BYTES && !disk.flags().contains(FsFlags::ST_RDONLY)
        });
        is_writable && !(is_file_name(minion) && folder.join(minion).try_exists().unwrap_or(true))
    }

    /// Every job on disk at this moment.
    pub fn list(&self) -> io::Result<Listing> {
        self.index.lock().refresh(&self.root)
    }

    pub fn load(&self, jid: &str) -> io::Result<Option<Value>> {
        let load = read_packed(&self.folder(jid).join(LOAD_FILE))?;
        Ok(load.filter(|load| load.as_object().is_some_and(|load| !load.is_empty())))
    }

    /// The lists of expected ids: the master's own, and one under the name of each syndic.
    pub fn minion_lists(&self, jid: &str) -> io::Result<Vec<(Option<String>, Vec<String>)>> {
        let folder = self.folder(jid);
        read_minion_lists(&folder, &disk::entries(&folder)?)
    }

    /// All expected ids, and the returns without their values.
    pub fn minions_and_returns(&self, jid: &str) -> io::Result<(BTreeSet<String>, StoredReturns)> {
        let folder = self.folder(jid);
        let entries = disk::entries(&folder)?;
        let expected = read_minion_lists(&folder, &entries)?.into_iter().flat_map(|(_, ids)| ids);
        Ok((expected.collect(), StoredReturns::list(folder, entries)?))
    }

    /// `{return, retcode, success, out}` by minion; only `return` is always there.
    pub fn returns(&self, jid: &str) -> io::Result<Map> {
        let folder = self.folder(jid);
        let mut returns = Map::new();
        for (minion, _) in disk::entries(&folder)?
            .into_iter()
            .filter(|(name, kind)| kind.is_dir() && !name.starts_with('.'))
        {
            returns.extend(read_return(&folder.join(&minion))?.map(|stored| (minion, stored)));
        }
        returns.sort_keys();
        Ok(returns)
    }

    pub fn return_of(&self, jid: &str, minion: &str) -> io::Result<Option<Value>> {
        if is_file_name(minion) { read_return(&self.folder(jid).join(minion)) } else { Ok(None) }
    }

    pub fn end_time(&self, jid: &str) -> Option<String> {
        let text = self
            .store_endtime
            .then(|| fs::read_to_string(self.folder(jid).join("endtime")))?
            .ok()?;
        Some(text.trim_matches('\n').to_owned()).filter(|text| !text.is_empty())
    }

    /// Stores a finished runner or wheel call, as a job whose only minion is the master.
    pub fn store_call(&self, jid: &Jid, master_id: &str, mut record: Value) -> io::Result<()> {
        secrets::clean_function_record(&mut record);
        let mut load = json!({
            "id": master_id, "tgt": master_id, "jid": jid.as_str(), "return": null,
            "fun": record["fun"], "user": record["user"],
        });
        // Moved in and out, since `json!` would copy it.
        load["return"] = record;
        // Built aside: the master's sweep removes a job's folder that has no `jid` file yet.
        disk::create_dirs(&self.root)?;
        let aside = tempfile::Builder::new()
            .prefix(".saltgate")
            .permissions(fs::Permissions::from_mode(0o755))
            .tempdir_in(self.root.parent().unwrap_or(&self.root))?;
        disk::adopt(aside.path())?;
        let put = |name: &str, bytes: &[u8]| disk::write(&aside.path().join(name), bytes, 0o600);
        put("jid", jid.as_str().as_bytes())?;
        put(LOAD_FILE, &pack::encode(&load))?;
        put(".minions.p", &pack::encode(&json!([])))?;
        let stored = Value::from_iter([("return", load["return"].take())]);
        put(&format!("{master_id}/return.p"), &pack::encode(&stored))?;
        if self.store_endtime {
            put("endtime", Jid::generate().start_time().as_bytes())?;
        }
        let folder = self.folder(jid.as_str());
        disk::create_dirs(folder.parent().unwrap_or(&self.root))?;
        fs::rename(aside.path(), folder)
    }
}

fn read_minion_lists(
    folder: &Path,
    entries: &[(String, fs::FileType)],
) -> io::Result<Vec<(Option<String>, Vec<String>)>> {
    let mut lists = Vec::new();
    for (name, _) in entries {
        let Some(syndic) = name.strip_prefix(".minions").and_then(|rest| rest.strip_suffix(".p"))
        else {
            continue;
        };
        let list = read_packed(&folder.join(name))?.unwrap_or_default();
        let ids = list.as_array().into_iter().flatten().filter_map(Value::as_str).map(String::from);
        lists.push((syndic.strip_prefix('.').map(String::from), ids.collect()));
    }
    Ok(lists)
}

pub(super) fn read_return(folder: &Path) -> io::Result<Option<Value>> {
    let Some(mut stored) = read_packed(&folder.join("return.p"))? else { return Ok(None) };
    if stored.get("return").is_none() {
        stored = json!({"return": stored});
    }
    if let Some(outputter) = read_packed(&folder.join("out.p"))? {
        stored["out"] = outputter;
    }
    Ok(Some(stored))
}
