//! Limits the open connections across all ports. At the limit, an idle connection is closed to make
//! room for the new one, so that idle and slow clients cannot lock others out.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::metrics::METRICS;
use crate::model::sender_of;

/// How long to wait for an evicted connection to close before evicting another.
const CLOSE_WAIT: Duration = Duration::from_millis(50);

pub(super) struct Connections {
    room: Arc<Semaphore>,
    idle: Arc<Mutex<Idle>>,
}

/// Connections that are waiting for a handshake, headers, an unauthenticated request's body, or the
/// next request.
#[derive(Default)]
struct Idle {
    /// Tickets only increase, so each sender's longest-idle connection comes first.
    by_sender: HashMap<IpAddr, BTreeMap<u64, CancellationToken>>,
    tickets: u64,
}

impl Idle {
    fn add(&mut self, sender: IpAddr, evicted: &CancellationToken) -> u64 {
        self.tickets += 1;
        self.by_sender.entry(sender).or_default().insert(self.tickets, evicted.clone());
        self.tickets
    }

    fn remove(&mut self, sender: IpAddr, ticket: u64) -> Option<CancellationToken> {
        let own = self.by_sender.get_mut(&sender)?;
        let evicted = own.remove(&ticket);
        if own.is_empty() {
            self.by_sender.remove(&sender);
        }
        evicted
    }

    /// Evicts the longest-idle connection of the sender with the most idle connections.
    fn evict_one(&mut self) {
        let oldest = self.by_sender.iter().filter_map(|(sender, own)| {
            Some((std::cmp::Reverse(own.len()), *own.keys().next()?, *sender))
        });
        if let Some((_, ticket, sender)) = oldest.min()
            && let Some(evicted) = self.remove(sender, ticket)
        {
            METRICS.limited.count("idle_connections");
            evicted.cancel();
        }
    }
}

impl Connections {
    pub fn new(most: usize) -> Self {
        Self { room: Semaphore::new(most).into(), idle: Arc::default() }
    }

    /// Makes room for a newly accepted connection. Hold the permit until its socket closes.
    pub async fn admit(&self, from: IpAddr) -> (Arc<Connection>, OwnedSemaphorePermit) {
        let permit = loop {
            if let Ok(permit) = Arc::clone(&self.room).try_acquire_owned() {
                break permit;
            }
            self.idle.lock().evict_one();
            let freed = Arc::clone(&self.room).acquire_owned();
            if let Ok(Ok(permit)) = timeout(CLOSE_WAIT, freed).await {
                break permit;
            }
        };
        let sender = sender_of(from.to_canonical());
        let evicted = CancellationToken::new();
        let state = State::Idle { ticket: self.idle.lock().add(sender, &evicted) }.into();
        let idle = Arc::clone(&self.idle);
        (Connection { idle, sender, evicted, state, is_mid_answer: false.into() }.into(), permit)
    }
}

pub(super) struct Connection {
    idle: Arc<Mutex<Idle>>,
    sender: IpAddr,
    /// Cancelled on eviction, to tell the serving task to close the connection.
    pub evicted: CancellationToken,
    state: Mutex<State>,
    is_mid_answer: AtomicBool,
}

enum State {
    Idle {
        ticket: u64,
    },
    /// Guards are counted, since work left by one request may overlap with the next request.
    Busy {
        guards: usize,
    },
}

/// Keeps a connection from being evicted.
pub(super) struct Busy(Arc<Connection>);

impl Connection {
    /// Says whether an answer without a `Content-Length` has begun and not ended.
    pub fn set_mid_answer(&self, is_mid_answer: bool) {
        self.is_mid_answer.store(is_mid_answer, Relaxed);
    }

    pub fn is_mid_answer(&self) -> bool {
        self.is_mid_answer.load(Relaxed)
    }

    /// Marks the connection busy. `None` if it has been evicted: no work may start then, since the
    /// response could not be delivered.
    pub fn busy(self: &Arc<Self>) -> Option<Busy> {
        let mut state = self.state.lock();
        *state = match *state {
            State::Idle { ticket } => {
                self.idle.lock().remove(self.sender, ticket)?;
                State::Busy { guards: 1 }
            }
            State::Busy { guards } => State::Busy { guards: guards + 1 },
        };
        Some(Busy(Arc::clone(self)))
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let Connection { idle, sender, evicted, state, .. } = &*self.0;
        let mut state = state.lock();
        *state = match *state {
            State::Busy { guards } if guards > 1 => State::Busy { guards: guards - 1 },
            _ => State::Idle { ticket: idle.lock().add(*sender, evicted) },
        };
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if let State::Idle { ticket } = *self.state.get_mut() {
            self.idle.lock().remove(self.sender, ticket);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Closes it when it is evicted, as the server does.
    async fn open(connections: &Connections, from: &str) -> Arc<Connection> {
        let (connection, permit) = connections.admit(from.parse().unwrap()).await;
        let evicted = connection.evicted.clone();
        tokio::spawn(async move { (evicted.cancelled().await, drop(permit)) });
        connection
    }

    fn evicted(all: &[Arc<Connection>]) -> Vec<usize> {
        (0..all.len()).filter(|index| all[*index].evicted.is_cancelled()).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn the_sender_with_most_idle_connections_loses_its_oldest() {
        let (connections, mut all) = (Connections::new(4), Vec::new());
        for from in ["192.0.2.1", "2001:db8::1", "2001:db8::2", "2001:db8::3"] {
            all.push(open(&connections, from).await);
        }
        assert_eq!(evicted(&all), [0; 0]);
        for from in ["2001:db8::4", "192.0.2.2"] {
            all.push(open(&connections, from).await);
        }
        assert_eq!(evicted(&all), [1, 2]);
        assert!(all[1].busy().is_none());
        all.clear();
        assert!(connections.idle.lock().by_sender.is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn one_that_is_in_use_stays_and_is_the_newest_afterwards() {
        let (connections, mut all) = (Connections::new(2), Vec::new());
        all.push(open(&connections, "192.0.2.1").await);
        let (request, next_request) = (all[0].busy(), all[0].busy());
        drop(request);
        for _ in 0..2 {
            all.push(open(&connections, "192.0.2.1").await);
        }
        assert_eq!(evicted(&all), [1]);
        drop(next_request);
        all.push(open(&connections, "192.0.2.1").await);
        assert_eq!(evicted(&all), [1, 2]);
        all.push(open(&connections, "192.0.2.1").await);
        assert_eq!(evicted(&all), [0, 1, 2]);
    }
}
