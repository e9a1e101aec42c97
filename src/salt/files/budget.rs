//! Limits the CPU time of matching, since a short pattern can take very long on a large fleet.

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use crate::python::TooManySteps;

const ALLOWANCE: Duration = Duration::from_millis(500);
/// Earned with each minion that is matched, so a slow pattern fails as soon in any fleet.
const PER_MINION: Duration = Duration::from_micros(100);
/// How often the thread's CPU time is read, which takes a system call.
const SETTLE_EVERY: Duration = Duration::from_millis(2);
/// The wall clock is read once this much work is done. A unit is about one character of a glob.
const UNITS_PER_LOOK: usize = 1024;

/// Why matching was given up. It is never a verdict: callers must refuse, or claim nothing.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(crate) enum OverBudget {
    #[error(
        "matching takes more than its limit of {} ms of CPU time, plus {} µs for each minion; use a simpler target",
        ALLOWANCE.as_millis(),
        PER_MINION.as_micros()
    )]
    Time,
    #[error("{0}; use a simpler target")]
    Steps(#[from] TooManySteps),
    #[error("matching was stopped, because its request has ended")]
    Abandoned,
}

impl OverBudget {
    /// The cause of an error of matching, unless that is a file.
    pub fn of(error: &io::Error) -> Option<Self> {
        error.get_ref()?.downcast_ref().copied()
    }
}

impl From<OverBudget> for io::Error {
    fn from(error: OverBudget) -> Self {
        Self::other(error)
    }
}

/// Shared by all matching in one call of `Master::files`. Once it has failed, it stays so.
#[derive(Default)]
pub(crate) struct Budget {
    /// Time spent less time earned.
    debt_nanos: AtomicI64,
    is_abandoned: AtomicBool,
    failure: OnceLock<OverBudget>,
}

impl Budget {
    pub fn abandon(&self) {
        self.is_abandoned.store(true, Relaxed);
    }

    pub fn check(&self) -> Result<(), OverBudget> {
        if self.is_abandoned.load(Relaxed) {
            return Err(OverBudget::Abandoned);
        }
        self.failure.get().map_or(Ok(()), |failure| Err(*failure))
    }

    pub(super) fn fail(&self, failure: OverBudget) -> OverBudget {
        *self.failure.get_or_init(|| failure)
    }

    /// Charges this thread's CPU time to the budget, until the meter is dropped.
    pub fn meter(&self) -> Meter<'_> {
        Meter {
            budget: self,
            settled_at: Instant::now(),
            cpu_then: thread_cpu_time(),
            credit: Duration::ZERO,
            units: 0,
        }
    }
}

/// Counts CPU time and not the wall clock's, so that a busy host refuses no more than an idle one.
pub(crate) struct Meter<'a> {
    budget: &'a Budget,
    settled_at: Instant,
    cpu_then: Duration,
    credit: Duration,
    units: usize,
}

impl Meter<'_> {
    /// Earns the time for one more minion, or one more job.
    pub fn next_item(&mut self) -> Result<(), OverBudget> {
        self.credit += PER_MINION;
        self.count(UNITS_PER_LOOK / 16)
    }

    /// After work that takes about this many units.
    pub(super) fn count(&mut self, units: usize) -> Result<(), OverBudget> {
        self.units += units;
        if self.units < UNITS_PER_LOOK { Ok(()) } else { self.check() }
    }

    /// After work whose cost is not known.
    pub fn check(&mut self) -> Result<(), OverBudget> {
        self.units = 0;
        if self.settled_at.elapsed() >= SETTLE_EVERY {
            self.settle();
        }
        self.budget.check()
    }

    pub(super) fn fail(&self, failure: impl Into<OverBudget>) -> OverBudget {
        self.budget.fail(failure.into())
    }

    /// For reading files, whose cost does not depend on the pattern.
    pub(super) fn uncharged<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let began = Instant::now();
        let value = work();
        self.credit += began.elapsed();
        value
    }

    fn settle(&mut self) {
        let nanos = |time: Duration| i64::try_from(time.as_nanos()).unwrap_or(i64::MAX);
        let cpu = thread_cpu_time();
        let change = nanos(cpu.saturating_sub(self.cpu_then)) - nanos(self.credit);
        if self.budget.debt_nanos.fetch_add(change, Relaxed) + change > nanos(ALLOWANCE) {
            self.budget.fail(OverBudget::Time);
        }
        (self.settled_at, self.cpu_then, self.credit) = (Instant::now(), cpu, Duration::ZERO);
    }
}

impl Drop for Meter<'_> {
    fn drop(&mut self) {
        self.settle();
    }
}

fn thread_cpu_time() -> Duration {
    let micros = getrusage(UsageWho::RUSAGE_THREAD)
        .map_or(0, |usage| (usage.user_time() + usage.system_time()).num_microseconds());
    Duration::from_micros(micros.unsigned_abs())
}
