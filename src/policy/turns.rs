//! Limits the blocking threads that decide what users see: one for each user, and a few in all.
//!
//! So a user's many streams do not all read the same files, and keep no other user waiting.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use tokio::sync::{Mutex, OwnedMutexGuard, OwnedSemaphorePermit, Semaphore};

use crate::model::Identity;

const THREADS: usize = 4;

pub(super) struct Turns {
    users: parking_lot::Mutex<HashMap<Identity, Weak<Mutex<()>>>>,
    threads: Arc<Semaphore>,
}

/// While it is held, the same user's other requests and streams wait.
pub(super) type UserTurn = OwnedMutexGuard<()>;

impl Turns {
    pub fn new() -> Self {
        Self { users: Default::default(), threads: Semaphore::new(THREADS).into() }
    }

    pub async fn of_user(&self, user: &Identity) -> UserTurn {
        let queue = {
            let mut users = self.users.lock();
            users.get(user).and_then(Weak::upgrade).unwrap_or_else(|| {
                users.retain(|_, queue| queue.strong_count() > 0);
                let queue = Arc::default();
                users.insert(user.clone(), Arc::downgrade(&queue));
                queue
            })
        };
        queue.lock_owned().await
    }

    pub async fn thread(&self) -> OwnedSemaphorePermit {
        Arc::clone(&self.threads).acquire_owned().await.expect("the semaphore is never closed")
    }
}
