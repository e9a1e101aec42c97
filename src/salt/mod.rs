//! All that knows Salt's wire and disk, in each release. Nothing here knows HTTP.

mod bus;
mod channel;
mod commands;
pub(crate) mod files;
mod frames;
mod hash;
pub(crate) mod install;
mod job_cache;
mod job_index;
mod keygen;
mod keys;
mod link;
mod master;
mod matching;
mod minion_data;
pub(crate) mod pack;
pub(crate) mod presence;
mod release;
mod tokens;

pub(crate) use channel::RequestError;
pub(crate) use commands::{Authority, CommandError, Publish, Published};
pub(crate) use job_cache::summarize;
pub(crate) use keygen::generate_key_pair;
pub(crate) use keys::{KeyListing, KeyState};
pub(crate) use link::BusItem;
pub(crate) use master::Master;
pub(crate) use matching::Fleet;
pub(crate) use release::Release;
pub(crate) use tokens::SaltToken;
