//! The requests and answers of saltgate's `/api/v1`, shared by the gateway and `saltctl`.
//!
//! The comments on these types are the descriptions in the OpenAPI document. A request refuses
//! unknown fields. An answer ignores them, so that a client can read a newer gateway.

pub mod arguments;
pub mod changes;
pub mod events;
pub mod jobs;
pub mod keys;
pub mod masters;
pub mod minions;
pub mod problem;
pub mod results;
pub mod rollout_plans;
pub mod rollouts;
pub mod session;
#[cfg(feature = "sqlx")]
mod sql;
pub mod status;
pub mod targets;
pub mod tasks;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// A JSON object, in the order in which it was written.
pub type Map = serde_json::Map<String, serde_json::Value>;

/// Reads an `f64` anywhere below `#[serde(flatten)]`. serde buffers such fields, and under
/// serde_json's `arbitrary_precision` only a `Number` can read a buffered fraction.
fn float<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    let number = serde_json::Number::deserialize(deserializer)?;
    number.as_f64().ok_or_else(|| D::Error::custom("the number is out of range"))
}
