//! All that knows Salt's wire and disk, in each release. Nothing here knows HTTP.

mod bus_event;
#[cfg(test)]
pub(crate) mod fake;
pub(crate) mod files;
pub(crate) mod install;
mod master;
pub(crate) mod minion_queue;
pub(crate) mod returns;
mod root_key;
mod state_event;
mod tokens;
pub(crate) mod wire;

pub(crate) use bus_event::{BusEvent, CallStep, JobStep, Tag, TagKind};

pub(crate) use files::access::{MasterFiles, Moved};
pub(crate) use files::banks::CacheBank;
pub(crate) use files::budget::OverBudget;
pub(crate) use files::call_locks::{CallLock, CallNotes};
pub(crate) use files::call_processes::{CallProcesses, Liveness, REACTOR_USER, WatchedCall};
pub(crate) use files::confined::Confined;
pub(crate) use files::data_watch::Stamp;
pub(crate) use files::drop_ins::DropIn;
pub(crate) use files::external_cache::{
    CacheError, CacheQuery, CacheReader, CachedMinions, DataFields, ExternalData,
};
pub(crate) use files::fileserver::FileLists;
pub(crate) use files::identity::MasterIdentity;
pub(crate) use files::job_cache::{ListedJob, summarize};
pub(crate) use files::job_reader::{ExternalJobCache, JobCacheError};
pub(crate) use files::keygen::generate_key_pair;
pub(crate) use files::keys::{KeyListing, KeyState, Keys};
pub(crate) use files::matching::{Candidates, Withheld, addresses};
pub(crate) use files::minion_data::{Clearing, MinionData};
pub(crate) use files::peers::{Peers, Presence};
pub(crate) use files::resources::Resources;
pub(crate) use files::roots::{RootKind, TEXT_SAMPLE, walk};
pub(crate) use files::step_notes::{NotedChild, NotedStep, StepNote};
pub(crate) use files::stored_returns::StoredReturns;
pub(crate) use files::syndics::Announcement;
pub(crate) use files::tested_words::WordVerdicts;
pub(crate) use install::exceptions::exception_name;
pub(crate) use install::module_docs::{Definition, Definitions};
pub(crate) use install::release::Release;
pub(crate) use install::sources::Source;
pub(crate) use install::version::Version;
pub(crate) use master::Master;
pub(crate) use state_event::StateEvent;
pub(crate) use tokens::{SaltToken, TokenFiles};
pub(crate) use wire::channel::RequestError;
pub(crate) use wire::commands::{Authority, CommandError, Publish, Published, Sender};
pub(crate) use wire::port::{BusItem, MasterPort};
pub(crate) use wire::sockets::Sockets;
