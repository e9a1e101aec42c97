//! Gives the memory that a burst has left behind back to the system.
//!
//! mimalloc frees a thread's pages only while that thread allocates, so a thread that has gone idle
//! keeps them. Blocking threads end when they are idle; a runtime's workers have to be told.

use std::cell::Cell;
use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle};

const EVERY: Duration = Duration::from_secs(10);
const IDLE_THREAD_LIFE: Duration = Duration::from_secs(5);

static ROUND: AtomicU64 = AtomicU64::new(0);
static RUNTIMES: Mutex<Vec<Handle>> = Mutex::new(Vec::new());

/// A runtime whose workers take part. Make it only once in a process's life, since it is never
/// forgotten.
pub(crate) fn runtime(thread_name: &str) -> std::io::Result<tokio::runtime::Runtime> {
    let mut builder = Builder::new_multi_thread();
    builder.enable_all().thread_name(thread_name).thread_keep_alive(IDLE_THREAD_LIFE);
    let runtime = builder.on_thread_park(collect_once_a_round).build()?;
    RUNTIMES.lock().push(runtime.handle().clone());
    Ok(runtime)
}

fn collect_once_a_round() {
    thread_local! {
        static COLLECTED: Cell<u64> = const { Cell::new(0) };
    }
    let round = ROUND.load(Relaxed);
    if COLLECTED.replace(round) != round {
        mimalloc::collect(true);
    }
}

/// Runs for ever. Poll it outside the workers, on the thread that started the gateway.
pub(crate) async fn keep_releasing() -> Infallible {
    loop {
        tokio::time::sleep(EVERY).await;
        ROUND.fetch_add(1, Relaxed);
        collect_once_a_round();
        for runtime in RUNTIMES.lock().iter() {
            // Each task holds its worker for a moment, so that the next one wakes another.
            for _ in 0..runtime.metrics().num_workers() {
                runtime.spawn(async { std::thread::sleep(Duration::from_micros(200)) });
            }
        }
    }
}
