//! saltgate: an async HTTP and WebSocket gateway that replaces SaltStack's salt-api.
//!
//! This library exists for the `saltgate` binary. It is not an API for other programs, and
//! anything in it may change. `docs/architecture.md` is the map; each module below imports only
//! those that follow it, which the test in `layout.rs` enforces.

mod cli;

mod http;

mod gateway;

mod tasks;

mod rollouts;

mod notify;

mod status;

mod masters;

mod fleet;

mod dispatch;

mod functions;

mod jobs;

mod events;

mod registry;

mod policy;

mod relay;

mod auth;

mod audit;

mod store;

mod salt;

mod masking;

mod metrics;

mod background;

mod share;

mod config;

mod model;

mod python;

mod yaml;

mod standard_webhooks;

mod compression;

mod json;

mod idle_memory;

mod large;

mod recent;

#[cfg(test)]
mod layout;

#[cfg(test)]
mod properties;

#[cfg(test)]
mod testing;

#[doc(hidden)]
pub use cli::main;
