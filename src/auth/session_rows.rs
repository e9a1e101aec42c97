//! Reads sessions from the store, with one statement for requests that wait at the same time.
//!
//! This is no cache. A request takes only the result of a statement that began after it arrived, so
//! it sees every revocation that was committed before, by whichever process.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::timeout;

const LINES: usize = 64;
/// Behind a slower statement a request sends its own, so that a store's time-outs do not add up.
const LONGEST_WAIT: Duration = Duration::from_millis(20);

pub(super) struct SharedReads<T> {
    /// Orders arrivals and the starts of statements.
    ticks: AtomicU64,
    hasher: RandomState,
    lines: [Mutex<Option<Latest<T>>>; LINES],
}

struct Latest<T> {
    id: String,
    began: u64,
    row: T,
}

impl<T: Clone> SharedReads<T> {
    pub fn new() -> Self {
        let lines = std::array::from_fn(|_| Mutex::new(None));
        Self { ticks: AtomicU64::new(0), hasher: RandomState::new(), lines }
    }

    /// The result of `read`, or of another request's that is as fresh.
    pub async fn get<E>(&self, id: &str, read: impl Future<Output = Result<T, E>>) -> Result<T, E> {
        let arrived = self.ticks.fetch_add(1, SeqCst);
        let line = &self.lines[self.hasher.hash_one(id) as usize % LINES];
        let Ok(mut latest) = timeout(LONGEST_WAIT, line.lock()).await else { return read.await };
        if let Some(fresh) = latest.as_ref().filter(|it| it.began > arrived && it.id == id) {
            return Ok(fresh.row.clone());
        }
        let began = self.ticks.fetch_add(1, SeqCst);
        let row = read.await?;
        *latest = Some(Latest { id: id.into(), began, row: row.clone() });
        Ok(row)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn requests_share_a_statement_only_if_it_began_after_they_came() {
        let (reads, statements, is_valid) = (SharedReads::new(), Cell::new(0), Cell::new(true));
        let request = async |after| {
            sleep(Duration::from_millis(after)).await;
            let statement = async {
                statements.set(statements.get() + 1);
                let seen = is_valid.get();
                // Revoked just after the first statement has looked.
                is_valid.set(false);
                sleep(Duration::from_millis(5)).await;
                Ok::<_, ()>(seen)
            };
            reads.get("id", statement).await.unwrap()
        };
        let seen = tokio::join!(request(0), request(1), request(2), request(3));
        assert_eq!((seen, statements.get()), ((true, false, false, false), 2));
        is_valid.set(true);
        assert!(request(0).await);
    }
}
