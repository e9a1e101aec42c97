//! What the master itself may read in the mine.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use serde_json::Value;

use crate::model::{Target, TargetType};
use crate::salt::{MasterFiles, MinionData, OverBudget};

/// Marks an entry that is wrapped with an access rule.
const RULE_MARK: &str = "__saltmine_acl__";

impl MasterFiles {
    /// The value of a mine entry, unless its `allow_tgt` leaves the master out.
    pub fn open_mine_entry(&self, entry: &Value) -> io::Result<Option<Value>> {
        if entry.get(RULE_MARK).is_none() {
            return Ok(Some(entry.clone()));
        }
        if let Some(allowed) = entry.get("allow_tgt") {
            let kind = TargetType::parse(entry["allow_tgt_type"].as_str().unwrap_or("glob"));
            let groups = &self.settings().nodegroups;
            let Ok(target) = kind.and_then(|kind| Target::parse(kind, allowed, None, groups))
            else {
                return Ok(None);
            };
            let own_id = Target::list(vec![self.id_in_mine().into()]);
            // A budget of its own, so that one minion's slow pattern hides only its own entry.
            let data = MinionData::new(self, Instant::now(), Arc::default());
            let master = self.accepted_for(own_id.matcher())?.with_data(&data);
            let is_allowed = match master.forecast(target.matcher()) {
                Err(error) if OverBudget::of(&error).is_some() => false,
                matched => !matched?.is_empty(),
            };
            if !is_allowed {
                return Ok(None);
            }
        }
        Ok(entry.get("__data__").cloned())
    }

    /// The id under which the master reads the mine. Only 3007 drops the `_master` suffix.
    fn id_in_mine(&self) -> &str {
        let id = self.host_id();
        id.strip_suffix("_master").filter(|_| self.series() == 3007).unwrap_or(id)
    }
}
