//! Where a call came from, for the audit trail and the limits.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::{Identity, TraceContext};

/// One request, shared by all that it causes. The default is the gateway's own host: its command
/// line, or a rollout's driver.
#[derive(Clone, Default)]
pub(crate) struct Origin(Arc<Facts>);

#[derive(Default)]
struct Facts {
    request: Option<(String, IpAddr)>,
    trace: Option<TraceContext>,
    caller: OnceLock<(Identity, Option<String>)>,
    has_record: AtomicBool,
    has_refusal: AtomicBool,
    credentials: Mutex<Vec<Credential>>,
    changes: Mutex<Changes>,
}

/// A token or key that the gateway issued, whether or not it is still valid.
#[derive(Clone, PartialEq)]
pub(crate) struct Credential {
    pub owner: Identity,
    /// The id and the name of an API key.
    pub api_key: Option<(String, String)>,
}

/// The changes that the audit trail has as allowed for one request.
#[derive(Default)]
enum Changes {
    #[default]
    None,
    /// Its record.
    One(String),
    Several,
}

/// Who acts, with which API key, and from where.
#[derive(Clone)]
pub(crate) struct Actor {
    pub identity: Identity,
    pub api_key: Option<String>,
    pub origin: Origin,
}

/// The address that limits count by. IPv6 is cut to its /64, since one host may use any address in
/// it.
pub(crate) fn sender_of(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(address) => IpAddr::V6((address.to_bits() >> 64 << 64).into()),
        address => address,
    }
}

impl Origin {
    pub fn request_from(address: IpAddr, trace: Option<TraceContext>) -> Self {
        let id = hex::encode(rand::random::<[u8; 8]>());
        Self(Facts { request: Some((id, address)), trace, ..Facts::default() }.into())
    }

    /// For a request that a gateway beside another master took, with its id and address there.
    pub fn relayed(request: Option<(String, IpAddr)>, trace: Option<TraceContext>) -> Self {
        Self(Facts { request, trace, ..Facts::default() }.into())
    }

    pub fn request_id(&self) -> Option<&str> {
        self.0.request.as_ref().map(|(id, _)| id.as_str())
    }

    pub fn trace(&self) -> Option<&TraceContext> {
        self.0.trace.as_ref()
    }

    pub fn address(&self) -> IpAddr {
        self.0.request.as_ref().map_or(Ipv4Addr::LOCALHOST.into(), |(_, address)| *address)
    }

    pub fn sender(&self) -> IpAddr {
        sender_of(self.address())
    }

    /// Records the authenticated caller. False if the request already has one.
    pub fn identify(&self, identity: &Identity, api_key: Option<&str>) -> bool {
        self.0.caller.set((identity.clone(), api_key.map(String::from))).is_ok()
    }

    pub fn caller(&self) -> Option<Actor> {
        let (identity, api_key) = self.0.caller.get()?.clone();
        Some(Actor { identity, api_key, origin: self.clone() })
    }

    pub fn note_credential(&self, credential: Credential) {
        let mut credentials = self.0.credentials.lock();
        credentials.retain(|earlier| *earlier != credential);
        credentials.push(credential);
    }

    pub fn last_credential(&self) -> Option<Credential> {
        self.0.credentials.lock().last().cloned()
    }

    /// The name of an API key that this request has used.
    pub fn api_key_name(&self, id: &str) -> Option<String> {
        let credentials = self.0.credentials.lock();
        let mut keys = credentials.iter().filter_map(|credential| credential.api_key.as_ref());
        keys.find(|(known, _)| known == id).map(|(_, name)| name.clone())
    }

    pub fn note_change(&self, record: String) {
        let mut changes = self.0.changes.lock();
        *changes = match *changes {
            Changes::None => Changes::One(record),
            _ => Changes::Several,
        };
    }

    /// The audit record of this request's change, if it has asked for exactly one.
    pub fn only_change(&self) -> Option<String> {
        match &*self.0.changes.lock() {
            Changes::One(record) => Some(record.clone()),
            _ => None,
        }
    }

    pub fn mark_audited(&self, as_refusal: bool) {
        self.0.has_record.store(true, Ordering::Relaxed);
        self.0.has_refusal.fetch_or(as_refusal, Ordering::Relaxed);
    }

    /// Whether the audit trail has a record of this request; with `as_refusal`, of its refusal.
    pub fn is_audited(&self, as_refusal: bool) -> bool {
        if as_refusal { &self.0.has_refusal } else { &self.0.has_record }.load(Ordering::Relaxed)
    }
}
