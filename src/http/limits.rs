//! The limits that all requests share: connections, requests in flight, memory for bodies and answers,
//! and rate.

use std::net::IpAddr;

use super::ApiError;
use super::connections::Connections;
use crate::auth::Rate;
use crate::config::OwnSettings;
use crate::model::Origin;
use crate::share::{FairSemaphore, Shares};

const MOST_CONNECTIONS: usize = 20_480;
/// Descriptors that no connection gets: for the master's files and sockets, the store and workers.
const OWN_DESCRIPTORS: usize = 2048;
pub(super) const BODY_BYTES: usize = 256 << 20;
pub(super) const ANSWER_BYTES: usize = 96 << 20;
/// What the answers of one request may hold. It is within one user's share.
pub(super) const REQUEST_ANSWER_BYTES: usize = 64 << 20;
const ANSWER_WRITERS: usize = 4;
const PAGE_READERS: usize = 4;

/// Shared by all ports.
pub(crate) struct Limits {
    by_address: Rate<IpAddr>,
    pub(super) connections: Connections,
    /// The connections that have a request in flight, or a stream.
    pub(super) in_use: Shares,
    /// Requests in flight. Each request resizes it to the current `max_requests_in_flight`.
    pub(super) in_flight: Shares,
    pub(super) bodies: Shares,
    pub(super) answers: Shares,
    pub(super) answer_writers: FairSemaphore,
    pub(super) page_readers: FairSemaphore,
}

impl Limits {
    /// For a process that may have this many files open.
    pub fn new(descriptors: usize) -> Self {
        let most = MOST_CONNECTIONS.min(descriptors - OWN_DESCRIPTORS.min(descriptors / 4));
        Self {
            by_address: Rate::default(),
            connections: Connections::new(most),
            // A sixteenth is held back, so that a connection is always free for sending a refusal.
            in_use: Shares::new(most - most / 16),
            in_flight: Shares::new(0),
            bodies: Shares::new(BODY_BYTES),
            answers: Shares::new(ANSWER_BYTES),
            answer_writers: FairSemaphore::new(ANSWER_WRITERS, MOST_CONNECTIONS),
            page_readers: FairSemaphore::new(PAGE_READERS, MOST_CONNECTIONS),
        }
    }

    pub(super) fn count(&self, settings: &OwnSettings, from: &Origin) -> Result<(), ApiError> {
        self.by_address.take(settings.address_rate, &from.sender()).map_err(|wait| {
            let message =
                "this address has sent more requests than `address_requests_per_minute` allows";
            ApiError::too_many("address", message, wait)
        })
    }
}
