//! The returns of one job in the job cache, to be read one at a time.

use std::path::PathBuf;
use std::{fs, io};

use rmpv::ValueRef;

use super::disk::{self, read_packed, unless_absent};
use super::job_cache::read_return;
use crate::model::Returned;
use crate::python;
use crate::salt::wire::pack;

const RETURN_FILE: &str = "return.p";

/// The returns that a job had when it was looked up. Salt never rewrites one.
pub(crate) struct StoredReturns {
    folder: PathBuf,
    /// Sorted.
    pub minions: Vec<String>,
    /// The size of their files.
    pub bytes: u64,
}

impl StoredReturns {
    pub(super) fn list(folder: PathBuf, entries: Vec<(String, fs::FileType)>) -> io::Result<Self> {
        let mut minions = Vec::new();
        let mut bytes = 0;
        for (name, kind) in entries {
            if !kind.is_dir() || name.starts_with('.') {
                continue;
            }
            match unless_absent(fs::metadata(folder.join(&name).join(RETURN_FILE))) {
                Ok(None) => continue,
                Ok(Some(file)) => bytes += file.len(),
                // Reading it logs the cause.
                Err(error) if disk::is_per_file_error(&error) => {}
                Err(error) => return Err(error),
            }
            minions.push(name);
        }
        minions.sort_unstable();
        Ok(Self { folder, minions, bytes })
    }

    pub fn has(&self, minion: &str) -> bool {
        self.minions.binary_search_by(|id| id.as_str().cmp(minion)).is_ok()
    }

    /// `{return, retcode, success, out}` of one of `minions`, or `None` if its file is damaged. A
    /// return that has gone meanwhile is an error, or half a job would pass for the whole. It blocks.
    pub fn read(&self, minion: &str) -> io::Result<Option<Returned>> {
        let folder = self.folder.join(minion);
        let file = folder.join(RETURN_FILE);
        let Some(mut fields) = fs::read(&file).ok().and_then(|bytes| as_json(&bytes)) else {
            return match read_return(&folder)? {
                None if matches!(file.try_exists(), Ok(false)) => Err(io::Error::other(
                    "the job was removed from the job cache while it was read",
                )),
                stored => Ok(stored.map(Returned::Value)),
            };
        };
        fields.extend(read_packed(&folder.join("out.p"))?.map(|out| ("out".into(), out.into())));
        Ok(Some(Returned::Map(fields)))
    }
}

/// The fields of a usual return, each turned straight into JSON text.
fn as_json(packed: &[u8]) -> Option<Vec<(String, Returned)>> {
    let stored = pack::decode_exact(packed).ok()?;
    pack::field(&stored, "return").filter(|_| pack::field(&stored, "out").is_none())?;
    let ValueRef::Map(pairs) = &stored else { return None };
    let fields = pairs.iter().map(|(name, value)| {
        let ValueRef::String(name) = name else { return None };
        Some((name.as_str()?.into(), Returned::Json(python::json(&pack::AsJson(value)))))
    });
    fields.collect()
}
