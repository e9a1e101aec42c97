//! Divides a pool so that nobody can take all of it.
//!
//! A holder gets three quarters of what the others leave. So one alone has most of the pool, many
//! together have nearly all of it, and a newcomer finds room beside those who take all they can.

#[cfg(test)]
mod tests;
mod turns;

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;
pub(crate) use turns::{FairPermit, FairSemaphore};

use crate::model::Identity;

/// Whose share something counts against.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Holder {
    /// With all their sessions and API keys, from every address.
    User(Arc<str>),
    /// Whoever has not proved who they are yet.
    Address(IpAddr),
    /// The gateway's own work, such as probes.
    Gateway,
}

impl Holder {
    pub fn user(who: &Identity) -> Self {
        Self::named(&who.eauth, &who.name)
    }

    /// For what names its user without a back end, as Salt's jobs do.
    pub fn by_name_alone(name: &str) -> Self {
        Self::named("", name)
    }

    /// Directories take `Ann` for `ann`, so each spelling would otherwise get a share.
    pub fn named(eauth: &str, name: &str) -> Self {
        Self::User(format!("{eauth}\0{}", name.to_lowercase()).into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NoRoom {
    /// There is room, but it is kept for others.
    ShareTaken,
    Full,
}

/// The most that one holder gets of this much.
pub(crate) fn share_of(room: usize) -> usize {
    (room - room.div_ceil(4)).max(1)
}

/// Who holds how much of a pool.
struct Ledger {
    size: usize,
    /// Whether room is kept free for newcomers.
    has_reserve: bool,
    in_all: usize,
    by_holder: HashMap<Holder, usize>,
}

impl Ledger {
    fn new(size: usize) -> Self {
        Self { size, has_reserve: true, in_all: 0, by_holder: HashMap::new() }
    }

    fn held_by(&self, holder: &Holder) -> usize {
        self.by_holder.get(holder).copied().unwrap_or(0)
    }

    fn take(&mut self, holder: &Holder, amount: usize) -> Result<(), NoRoom> {
        self.check(holder, amount).map(|()| self.add(holder, amount))
    }

    /// Whoever holds nothing may take the last of it.
    fn check(&self, holder: &Holder, amount: usize) -> Result<(), NoRoom> {
        let (held, free) = (self.held_by(holder), self.size.saturating_sub(self.in_all));
        if amount > free {
            return Err(NoRoom::Full);
        }
        if self.has_reserve && amount > 0 && held > 0 && held + amount > share_of(held + free) {
            return Err(NoRoom::ShareTaken);
        }
        Ok(())
    }

    fn add(&mut self, holder: &Holder, amount: usize) {
        if amount > 0 {
            self.in_all += amount;
            *self.by_holder.entry(holder.clone()).or_default() += amount;
        }
    }

    fn give_back(&mut self, holder: &Holder, amount: usize) {
        let Some(held) = self.by_holder.get_mut(holder) else { return };
        self.in_all -= amount;
        *held -= amount;
        if *held == 0 {
            self.by_holder.remove(holder);
        }
    }
}

/// A pool that refuses at once.
pub(crate) struct Shares(Arc<Mutex<Ledger>>);

impl Shares {
    pub fn new(size: usize) -> Self {
        Self(Arc::new(Ledger::new(size).into()))
    }

    /// What is held already stays so.
    pub fn resize(&self, size: usize) {
        self.0.lock().size = size;
    }

    pub fn held_by(&self, holder: &Holder) -> usize {
        self.0.lock().held_by(holder)
    }

    /// A part that has nothing yet.
    pub fn part_for(&self, holder: &Holder) -> Part {
        Part { ledger: Arc::clone(&self.0), holder: holder.clone(), amount: 0 }
    }

    pub fn take_one(&self, holder: &Holder) -> Result<Part, NoRoom> {
        let mut part = self.part_for(holder);
        part.grow_to(1).map(|()| part)
    }
}

/// Some of a pool, which goes back on drop.
pub(crate) struct Part {
    ledger: Arc<Mutex<Ledger>>,
    holder: Holder,
    amount: usize,
}

impl Part {
    pub fn grow_to(&mut self, amount: usize) -> Result<(), NoRoom> {
        if amount > self.amount {
            self.ledger.lock().take(&self.holder, amount - self.amount)?;
            self.amount = amount;
        }
        Ok(())
    }

    pub fn could_grow_by(&self, amount: usize) -> Result<(), NoRoom> {
        self.ledger.lock().check(&self.holder, amount)
    }

    /// Shrinks, or grows as far as the holder's share allows. Returns its new size.
    pub fn resize_within_share(&mut self, amount: usize) -> usize {
        if amount == self.amount {
            return amount;
        }
        let mut ledger = self.ledger.lock();
        if amount < self.amount {
            ledger.give_back(&self.holder, self.amount - amount);
            self.amount = amount;
        } else {
            let held = ledger.held_by(&self.holder);
            let free = ledger.size.saturating_sub(ledger.in_all);
            let more =
                share_of(held + free).saturating_sub(held).min(free).min(amount - self.amount);
            ledger.add(&self.holder, more);
            self.amount += more;
        }
        self.amount
    }

    /// Counts it against another's share. If that has no room, it stays where it was.
    pub fn pass_to(&mut self, holder: &Holder) -> Result<(), NoRoom> {
        let mut ledger = self.ledger.lock();
        ledger.give_back(&self.holder, self.amount);
        ledger.take(holder, self.amount).inspect_err(|_| ledger.add(&self.holder, self.amount))?;
        self.holder = holder.clone();
        Ok(())
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        if self.amount > 0 {
            self.ledger.lock().give_back(&self.holder, self.amount);
        }
    }
}
