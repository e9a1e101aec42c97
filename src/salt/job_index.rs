//! Keeps the job cache's summaries in memory, and checks them against the disk at each use.
//!
//! A job that is added or removed changes the time of its shard folder, so a listing costs 256
//! `stat` calls plus the young jobs, and is never stale, whoever wrote the job.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use super::files::{self, read_packed, unless_absent};
use super::job_cache::{LOAD_FILE, ListedJob, summarize};
use crate::call::{Jid, python};

/// File times move in ticks, so a time this recent may hide a second change.
const TICK: Duration = Duration::from_secs(2);
/// Salt may write a young job's load again, which leaves the shard's time alone.
const YOUNG: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct JobIndex {
    shards: HashMap<String, Shard>,
}

#[derive(Default)]
struct Shard {
    seen: Seen,
    jobs: HashMap<String, Entry>,
}

#[derive(Default)]
struct Entry {
    seen: Seen,
    job: Option<Arc<ListedJob>>,
}

/// A file's time when it was last read, if that time can be trusted to move with a change.
#[derive(Default)]
struct Seen(Option<SystemTime>);

impl Seen {
    /// The new state to keep once the file has been read again; `None` if it has not changed.
    fn changed(&self, path: &Path, now: SystemTime) -> io::Result<Option<Self>> {
        let modified = match unless_absent(fs::metadata(path).and_then(|meta| meta.modified())) {
            Err(error) if files::is_of_one_file(&error) => None,
            other => other?,
        };
        let settled = modified.filter(|time| now.duration_since(*time).is_ok_and(|age| age > TICK));
        Ok((self.0.is_none() || self.0 != modified).then_some(Self(settled)))
    }

    fn is_old(&self, now: SystemTime) -> bool {
        self.0.is_some_and(|time| now.duration_since(time).is_ok_and(|age| age > YOUNG))
    }
}

/// Makes `known` hold exactly the folders in `dir`.
fn match_folders<T: Default>(known: &mut HashMap<String, T>, dir: &Path) -> io::Result<()> {
    let folders = files::entries(dir)?.into_iter().filter(|(_, kind)| !kind.is_file());
    *known = folders
        .map(|(name, _)| known.remove_entry(&name).unwrap_or((name, T::default())))
        .collect();
    Ok(())
}

impl JobIndex {
    pub fn refresh(&mut self, root: &Path) -> io::Result<Vec<Arc<ListedJob>>> {
        let (now, mut listed) = (SystemTime::now(), Vec::new());
        match_folders(&mut self.shards, root)?;
        for (name, shard) in &mut self.shards {
            let dir = root.join(name);
            let changed = shard.seen.changed(&dir, now)?;
            if changed.is_some() {
                match_folders(&mut shard.jobs, &dir)?;
            }
            for (name, entry) in &mut shard.jobs {
                if changed.is_some() || !entry.seen.is_old(now) {
                    entry.refresh(&dir.join(name).join(LOAD_FILE), now)?;
                }
                listed.extend(entry.job.clone());
            }
            if let Some(seen) = changed {
                shard.seen = seen;
            }
        }
        listed.sort_unstable_by(|a, b| a.jid.cmp(&b.jid));
        Ok(listed)
    }
}

impl Entry {
    fn refresh(&mut self, load_file: &Path, now: SystemTime) -> io::Result<()> {
        let Some(seen) = self.seen.changed(load_file, now)? else { return Ok(()) };
        self.job = read_packed(load_file)?.filter(|load| !load["jid"].is_null()).map(|load| {
            let (jid, mut summary) = (python::text(&load["jid"]).into_owned(), summarize(&load));
            let start_time = Jid::parse(&jid).map(|jid| jid.start_time()).unwrap_or_default();
            summary.insert("StartTime".into(), start_time.into());
            Arc::new(ListedJob { jid, summary })
        });
        self.seen = seen;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::salt::pack;

    #[test]
    fn each_change_on_disk_shows_in_the_next_listing() {
        let root = tempfile::tempdir().unwrap();
        let mut index = JobIndex::default();
        let mut jids = || {
            index
                .refresh(root.path())
                .unwrap()
                .iter()
                .map(|job| job.jid.clone())
                .collect::<Vec<_>>()
        };
        let put = |job: &str, bytes: &[u8]| {
            files::write(&root.path().join(job).join(LOAD_FILE), bytes, 0o600).unwrap()
        };

        put("aa/one", &pack::encode(&json!({"jid": "1"})));
        fs::create_dir(root.path().join("aa/late")).unwrap();
        put("bb/damaged", b"\xc1\xff");
        assert_eq!(jids(), ["1"]);
        put("aa/late", &pack::encode(&json!({"jid": "2"})));
        assert_eq!(jids(), ["1", "2"]);
        fs::remove_dir_all(root.path().join("aa/one")).unwrap();
        assert_eq!(jids(), ["2"]);
    }
}
