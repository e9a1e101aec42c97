//! Remembers how each minion fared in each test of grains or pillar, until its files change.
//!
//! It holds one byte for a verdict, and none of the data. A caller says since when changes must
//! show, and gets a verdict only if it has been confirmed after that.

use std::collections::HashMap;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use ipnet::IpNet;
use parking_lot::{Mutex, RwLock};

use super::data_watch::{DataWatch, Layout, Stamps};
use crate::model::{DataTest, Matcher};

/// Past this, further minions are matched from their files. It holds about 120,000.
const MINION_BYTES: usize = 24 << 20;
/// About what a minion takes beside its id, with its watch or its stamps.
const ENTRY_BYTES: usize = 160;
/// Past this, all verdicts are dropped. It holds 800 tests on 10,000 minions.
const VERDICT_BYTES: usize = 8 << 20;
/// About what a test takes beside its text and its verdicts.
const COLUMN_BYTES: usize = 128;
/// After this many sweeps without a use, the memory and the watches are given back.
const IDLE_SWEEPS: u32 = 30;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    /// The test has not been made on the present files.
    Untested,
    NoData,
    Fails,
    Passes,
}

/// The right to store verdicts on a minion's files, unless they are found changed meanwhile.
#[derive(Clone, Copy)]
pub(super) struct Ticket {
    place: usize,
    version: u64,
}

#[derive(Default)]
pub(crate) struct VerdictCache {
    /// Taken before `table`, and only on blocking threads.
    watch: Mutex<Option<DataWatch>>,
    /// Async threads read it, so it is never held during I/O.
    table: RwLock<Table>,
    idle_sweeps: AtomicU32,
    /// How many files matching has read.
    #[cfg(test)]
    pub reads: std::sync::atomic::AtomicUsize,
}

#[derive(Default)]
struct Table {
    /// Every change that the watch saw before this time has been applied.
    synced_at: Option<Instant>,
    places: HashMap<Box<str>, usize>,
    minions: Vec<Entry>,
    minion_bytes: usize,
    columns: Columns,
    /// Never repeats, so that no ticket outlives what it was given for.
    last_version: u64,
}

struct Entry {
    version: u64,
    proof: Proof,
}

/// What shows that a minion's verdicts still hold.
enum Proof {
    None,
    Watched,
    Stamped { at: Instant, stamps: Option<Stamps> },
}

/// For each test, the verdicts by the minions' places.
#[derive(Default)]
struct Columns {
    of_data: HashMap<DataTest, Vec<Verdict>>,
    of_subnets: HashMap<IpNet, Vec<Verdict>>,
    bytes: usize,
}

impl Columns {
    fn get(&self, test: &Matcher) -> &[Verdict] {
        let column = match test {
            Matcher::Data(test) => self.of_data.get(test),
            Matcher::Subnet(network) => self.of_subnets.get(network),
            _ => None,
        };
        column.map_or(&[], Vec::as_slice)
    }

    fn set(&mut self, test: &Matcher, place: usize, verdict: Verdict) {
        if self.bytes > VERDICT_BYTES {
            *self = Self::default();
        }
        let column = match test {
            Matcher::Data(test) => match self.of_data.get_mut(test) {
                Some(column) => column,
                None => {
                    self.bytes += test.expression.len() + test.delimiter.len();
                    self.of_data.entry(test.clone()).or_default()
                }
            },
            Matcher::Subnet(network) => self.of_subnets.entry(*network).or_default(),
            _ => return,
        };
        if column.len() <= place {
            let before = column.capacity();
            column.resize(place + 1, Verdict::Untested);
            self.bytes += column.capacity() - before + if before == 0 { COLUMN_BYTES } else { 0 };
        }
        column[place] = verdict;
    }

    fn forget(&mut self, place: usize) {
        let columns = self.of_data.values_mut().chain(self.of_subnets.values_mut());
        for verdict in columns.filter_map(|column| column.get_mut(place)) {
            *verdict = Verdict::Untested;
        }
    }
}

fn at(column: &[Verdict], place: Option<usize>) -> Verdict {
    place.and_then(|place| column.get(place)).copied().unwrap_or(Verdict::Untested)
}

impl Table {
    fn is_synced(&self, since: Instant) -> bool {
        self.synced_at.is_some_and(|at| at > since)
    }

    /// The minion's place, if its verdicts have been confirmed after this time.
    fn current(&self, id: &str, since: Instant) -> Option<usize> {
        self.places.get(id).copied().filter(|place| match self.minions[*place].proof {
            Proof::None => false,
            Proof::Watched => self.is_synced(since),
            Proof::Stamped { at, .. } => at > since,
        })
    }

    fn is_full(&self) -> bool {
        self.minion_bytes >= MINION_BYTES
    }

    fn place_for(&mut self, id: &str) -> usize {
        self.places.get(id).copied().unwrap_or_else(|| {
            self.minion_bytes += ENTRY_BYTES + 2 * id.len();
            self.last_version += 1;
            self.places.insert(id.into(), self.minions.len());
            self.minions.push(Entry { version: self.last_version, proof: Proof::None });
            self.minions.len() - 1
        })
    }

    fn forget(&mut self, place: usize) {
        if !matches!(self.minions[place].proof, Proof::None) {
            self.last_version += 1;
            self.minions[place] = Entry { version: self.last_version, proof: Proof::None };
            self.columns.forget(place);
        }
    }

    fn clear(&mut self) {
        *self = Self { last_version: self.last_version, ..Self::default() };
    }

    /// Fills `row` with the verdicts at this place, and gives a ticket for further ones.
    fn open(&self, place: usize, tests: &[&Matcher], row: &mut [Verdict]) -> Ticket {
        for (verdict, test) in row.iter_mut().zip(tests) {
            *verdict = at(self.columns.get(test), Some(place));
        }
        Ticket { place, version: self.minions[place].version }
    }
}

impl VerdictCache {
    /// Touches no file.
    pub(super) fn peek(&self, test: &Matcher, id: &str, since: Instant) -> Verdict {
        let table = self.table.read();
        at(table.columns.get(test), table.current(id, since))
    }

    /// Applies the changes that were made before `since`. Call it before [`Self::rows`].
    pub(super) fn sync(&self, layout: impl FnOnce() -> Layout, since: Instant) {
        self.idle_sweeps.store(0, Relaxed);
        if !self.table.read().is_synced(since) {
            self.read_changes(&mut self.watch.lock(), layout());
        }
    }

    fn read_changes(&self, watch: &mut Option<DataWatch>, layout: Layout) {
        let began = Instant::now();
        match watch.as_mut().filter(|it| it.layout == layout).and_then(DataWatch::changes) {
            Some(changed) => {
                for id in changed {
                    let mut table = self.table.write();
                    if let Some(place) = table.places.get(&id).copied() {
                        table.forget(place);
                    }
                }
            }
            None => {
                self.table.write().clear();
                // The old watches go first, since they count against the same limit.
                *watch = None;
                *watch = Some(DataWatch::start(layout));
            }
        }
        self.table.write().synced_at = Some(began);
    }

    /// For each id in turn, its verdict in each test.
    pub(super) fn rows(&self, tests: &[&Matcher], ids: &[&str], since: Instant) -> Vec<Verdict> {
        let table = self.table.read();
        let columns: Vec<_> = tests.iter().map(|test| table.columns.get(test)).collect();
        let mut rows = Vec::with_capacity(ids.len() * tests.len());
        for id in ids {
            let place = table.current(id, since);
            rows.extend(columns.iter().map(|column| at(column, place)));
        }
        rows
    }

    /// Call this before reading a minion's files. It fills `row` with the verdicts that still hold.
    /// `None` if the minion cannot be cached.
    pub(super) fn confirm(
        &self,
        id: &str,
        since: Instant,
        tests: &[&Matcher],
        row: &mut [Verdict],
    ) -> Option<Ticket> {
        // Held to the end, so that no change is read between the new watch and the ticket.
        let mut watch = self.watch.lock();
        let watch = watch.as_mut()?;
        let has_stamps = {
            let table = self.table.read();
            if let Some(place) = table.current(id, since) {
                return Some(table.open(place, tests, row));
            }
            match table.places.get(id).map(|place| &table.minions[*place].proof) {
                None if table.is_full() => return None,
                proof => matches!(proof, Some(Proof::Stamped { stamps: Some(_), .. })),
            }
        };
        let proof = match !has_stamps && watch.follow(id) {
            true => Proof::Watched,
            false => Proof::Stamped { at: Instant::now(), stamps: watch.layout.stamps(id) },
        };
        let mut table = self.table.write();
        let place = table.place_for(id);
        match (&table.minions[place].proof, &proof) {
            (Proof::Stamped { stamps: old, .. }, Proof::Stamped { stamps: new @ Some(_), .. })
                if old == new => {}
            _ => table.forget(place),
        }
        table.minions[place].proof = proof;
        Some(table.open(place, tests, row))
    }

    pub(super) fn store(&self, ticket: Ticket, test: &Matcher, verdict: Verdict) {
        let mut table = self.table.write();
        if table.minions.get(ticket.place).is_some_and(|it| it.version == ticket.version) {
            table.columns.set(test, ticket.place, verdict);
        }
    }

    /// Reads the watch's queue before it overflows, and drops a cache that is idle, or full of ids
    /// that may be gone.
    pub(super) fn sweep(&self) {
        let mut watch = self.watch.lock();
        let Some(layout) = watch.as_ref().map(|it| it.layout.clone()) else { return };
        if self.idle_sweeps.fetch_add(1, Relaxed) >= IDLE_SWEEPS || self.table.read().is_full() {
            self.table.write().clear();
            *watch = None;
        } else {
            self.read_changes(&mut watch, layout);
        }
    }

    /// As on a network file system.
    #[cfg(test)]
    pub(super) fn stop_inotify(&self) {
        self.watch.lock().as_mut().unwrap().stop_inotify();
        self.table.write().clear();
    }

    #[cfg(test)]
    pub(super) fn verdict_bytes(&self) -> usize {
        self.table.read().columns.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_verdicts_are_bounded_in_bytes() {
        let mut columns = Columns::default();
        for number in 0..100 {
            let test = Matcher::Subnet(std::net::IpAddr::from([10, 0, 0, number]).into());
            columns.set(&test, 120_000, Verdict::Passes);
            assert_eq!(columns.get(&test)[120_000], Verdict::Passes);
        }
        assert!(columns.of_subnets.values().map(Vec::capacity).sum::<usize>() < VERDICT_BYTES);
    }
}
