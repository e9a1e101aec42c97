//! Keeps the job cache's summaries in memory, and checks them against the disk at each use.
//!
//! A job that is added or removed changes the time of its shard folder, so a listing costs 256
//! `stat` calls plus the young jobs, and is never stale, whoever wrote the job.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{fs, io, mem};

use super::disk::{self, read_packed_with, unless_absent};
use super::job_cache::{LOAD_FILE, ListedJob, Listing};
use crate::salt::wire::pack;

/// File times move in ticks, so a time this recent may hide a second change.
const TICK: Duration = Duration::from_secs(2);
/// Salt may write a young job's load again, which leaves the shard's time alone.
const YOUNG: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct JobIndex {
    shards: HashMap<String, Shard>,
    listing: Listing,
    /// A field, so that a refresh that fails half way loses no changes.
    changes: Changes,
}

/// What the shards have gained and lost since the listing was last made.
#[derive(Default)]
struct Changes {
    added: Vec<Arc<ListedJob>>,
    gone: Vec<Arc<ListedJob>>,
}

#[derive(Default)]
struct Shard {
    seen: Seen,
    jobs: HashMap<String, Entry>,
    /// Those of `jobs` that are looked at each time.
    young: Vec<String>,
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
            Err(error) if disk::is_per_file_error(&error) => None,
            other => other?,
        };
        let settled = modified.filter(|time| now.duration_since(*time).is_ok_and(|age| age > TICK));
        Ok((self.0.is_none() || self.0 != modified).then_some(Self(settled)))
    }

    fn is_old(&self, now: SystemTime) -> bool {
        self.0.is_some_and(|time| now.duration_since(time).is_ok_and(|age| age > YOUNG))
    }
}

/// Makes `known` hold exactly the folders in `dir`, and gives what it no longer holds.
fn match_folders<T: Default>(
    known: &mut HashMap<String, T>,
    dir: &Path,
) -> io::Result<impl Iterator<Item = T> + use<T>> {
    let folders = disk::entries(dir)?.into_iter().filter(|(_, kind)| !kind.is_file());
    let present = folders
        .map(|(name, _)| known.remove_entry(&name).unwrap_or((name, T::default())))
        .collect();
    Ok(mem::replace(known, present).into_values())
}

impl JobIndex {
    pub fn refresh(&mut self, root: &Path) -> io::Result<Listing> {
        let now = SystemTime::now();
        let gone = match_folders(&mut self.shards, root)?;
        self.changes.drop_all(gone.flat_map(|shard| shard.jobs.into_values()));
        for (name, shard) in &mut self.shards {
            shard.refresh(&root.join(name), now, &mut self.changes)?;
        }
        mem::take(&mut self.changes).apply_to(&mut self.listing);
        Ok(Arc::clone(&self.listing))
    }
}

impl Changes {
    fn drop_all(&mut self, entries: impl Iterator<Item = Entry>) {
        self.gone.extend(entries.filter_map(|entry| entry.job));
    }

    fn apply_to(mut self, listing: &mut Listing) {
        if !self.added.is_empty() {
            self.added.sort_unstable_by(|a, b| a.jid.cmp(&b.jid));
            // New jobs belong near the end, so little of the listing is sorted again.
            let from = listing.partition_point(|job| job.jid < self.added[0].jid);
            let jobs = Arc::make_mut(listing);
            jobs.append(&mut self.added);
            jobs[from..].sort_by(|a, b| a.jid.cmp(&b.jid));
        }
        if !self.gone.is_empty() {
            let gone: HashSet<_> = self.gone.iter().map(Arc::as_ptr).collect();
            Arc::make_mut(listing).retain(|job| !gone.contains(&Arc::as_ptr(job)));
        }
    }
}

impl Shard {
    fn refresh(&mut self, dir: &Path, now: SystemTime, changes: &mut Changes) -> io::Result<()> {
        if let Some(seen) = self.seen.changed(dir, now)? {
            changes.drop_all(match_folders(&mut self.jobs, dir)?);
            self.young = self.jobs.keys().cloned().collect();
            self.seen = seen;
        }
        let mut failure = Ok(());
        self.young.retain(|name| {
            let Some(entry) = self.jobs.get_mut(name) else { return false };
            let refreshed = entry.refresh(&dir.join(name).join(LOAD_FILE), now, changes);
            refreshed.map_err(|error| failure = Err(error)).is_err() || !entry.seen.is_old(now)
        });
        self.young.shrink_to_fit();
        failure
    }
}

impl Entry {
    fn refresh(&mut self, file: &Path, now: SystemTime, changes: &mut Changes) -> io::Result<()> {
        let Some(seen) = self.seen.changed(file, now)? else { return Ok(()) };
        // The load of a scheduled job holds its whole return, which no listing shows.
        let load = read_packed_with(file, |bytes| pack::decode_without(bytes, "return"))?;
        let job = load.and_then(|load| ListedJob::of_load(&load));
        if job.as_ref() != self.job.as_deref() {
            changes.gone.extend(mem::replace(&mut self.job, job.map(Arc::new)));
            changes.added.extend(self.job.clone());
        }
        self.seen = seen;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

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
            disk::write(&root.path().join(job).join(LOAD_FILE), bytes, 0o600).unwrap()
        };

        put("aa/one", &pack::encode(&json!({"jid": "1"})));
        fs::create_dir(root.path().join("aa/late")).unwrap();
        put("bb/damaged", b"\xc1\xff");
        assert_eq!(jids(), ["1"]);
        put("aa/late", &pack::encode(&json!({"jid": "2"})));
        assert_eq!(jids(), ["1", "2"]);
        fs::remove_dir_all(root.path().join("aa/one")).unwrap();
        assert_eq!(jids(), ["2"]);
        put("cc/early", &pack::encode(&json!({"jid": "0"})));
        put("aa/late", &pack::encode(&json!({"jid": "3"})));
        assert_eq!(jids(), ["0", "3"]);
        fs::remove_dir_all(root.path().join("cc")).unwrap();
        assert_eq!(jids(), ["3"]);
    }

    #[test]
    fn a_job_shows_in_a_shard_that_had_long_been_still() {
        let root = tempfile::tempdir().unwrap();
        let (shard, mut index) = (root.path().join("aa"), JobIndex::default());
        let put = |jid: &str| {
            let file = shard.join(jid).join(LOAD_FILE);
            disk::write(&file, &pack::encode(&json!({"jid": jid})), 0o600).unwrap();
            file
        };
        for path in [&put("1"), &shard] {
            fs::File::open(path).unwrap().set_modified(SystemTime::now() - 2 * YOUNG).unwrap();
        }
        let before = index.refresh(root.path()).unwrap();
        assert!(index.shards["aa"].young.is_empty());
        put("2");
        assert_eq!((before.len(), index.refresh(root.path()).unwrap().len()), (1, 2));
    }
}
