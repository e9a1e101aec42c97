//! A webhook's event for the reactor.

use serde_json::Value;

use super::{FunctionError, Functions};
use crate::audit::{Action, Entry};
use crate::call::Origin;

impl Functions {
    /// Fires under `salt/netapi/hook`, and nowhere else.
    pub async fn fire_hook(
        &self,
        from: &Origin,
        suffix: &str,
        data: Value,
    ) -> Result<(), FunctionError> {
        // A blank line ends the tag on the bus, so one inside it would forge the data.
        if suffix.contains(char::is_control) {
            return Err(FunctionError::Unsafe(
                "a hook's path must have no control characters".into(),
            ));
        }
        let tag = format!("salt/netapi/hook{suffix}");
        self.audit.record(Entry::of_request(Action::Hook, from).about(&tag)).await?;
        Ok(self.master.fire(&tag, data).await?)
    }
}
