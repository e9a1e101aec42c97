//! The master's drop-in config files, in `master.d`.

use std::path::Path;

use serde_json::Value;

use super::{Confined, Master};
use crate::call::is_file_name;

impl Master {
    /// The file that `config.update_config` writes for this name; `None` if it lies elsewhere.
    pub fn drop_in(&self, name: &str) -> Option<Confined> {
        let pattern = self.config.written.get("default_include").and_then(Value::as_str);
        let folder = Path::new(pattern.unwrap_or("master.d/*.conf")).parent()?;
        let folder = std::path::absolute(&self.config.file).ok()?.parent()?.join(folder);
        let file = format!("{name}.conf");
        Confined::new(&folder, &file).filter(|_| is_file_name(&file))
    }
}
