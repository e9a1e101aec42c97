//! Which series the master belongs to, as far as its files and events differ.

use std::fs;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Install;
use crate::config::MasterSettings;
use crate::model::{Family, Jid};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Release {
    /// 3006 and 3007. Their framing differs too, but that is detected on the bus.
    Before3008,
    Since3008,
}

impl Release {
    /// No request tells the version without running a job, so this asks the files.
    pub(in crate::salt) fn detect(install: Option<&Install>, master: &MasterSettings) -> Self {
        let since_3008 = match install.and_then(Install::series) {
            Some(series) => series >= 3008,
            // 3008 renames the master's key after its id and leaves a link beside it.
            None => {
                let link = fs::read_link(master.pki_dir.join("master.pub"));
                link.is_ok_and(|key| key.parent() == Some(&master.pki_dir))
                    || master.cachedir.join("grains").is_dir()
            }
        };
        if since_3008 { Self::Since3008 } else { Self::Before3008 }
    }

    /// The present time as an event's `_stamp`.
    pub fn stamp(self) -> String {
        let zone = if self == Self::Since3008 { "+00:00" } else { "" };
        format!("{}{zone}", Timestamp::now().strftime("%Y-%m-%dT%H:%M:%S.%6f"))
    }

    /// Whether salt-api gives a sentence for a silent minion, in place of `false`.
    pub fn explains_silence(self) -> bool {
        self == Self::Since3008
    }

    /// The data of a call's `new` or `ret` event. Before 3008, a wheel's is shaped like its reply.
    pub fn call_event(self, family: Family, jid: &Jid, record: &Value) -> Value {
        match (self, family) {
            (Self::Before3008, Family::Wheel) => self.wheel_reply(jid.as_str(), record.clone()),
            _ => record.clone(),
        }
    }

    /// The `data` of the master's reply to a wheel call with this record.
    pub fn wheel_reply(self, jid: &str, mut record: Value) -> Value {
        record["tag"] = Family::Wheel.tag(jid).into();
        let stamp = (self == Self::Before3008).then_some("_stamp");
        let fields =
            ["fun", "jid", "tag", "user"].into_iter().chain(stamp).chain(["return", "success"]);
        fields.filter_map(|field| Some((field, record.get_mut(field)?.take()))).collect()
    }
}

impl Install {
    /// 3007 for version 3007.16.
    pub fn series(&self) -> Option<u32> {
        self.version.get(..4)?.parse().ok()
    }
}
