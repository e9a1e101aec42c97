//! Returns shaped like those of a highstate of 300 states.

use serde_json::{Value, json};

const STATES: usize = 300;

/// Each call gives new times. The first `failed` states fail, and the next `changed` ones change.
pub(crate) fn highstate(minion: &str, failed: usize, changed: usize) -> Value {
    let mut microseconds = rand::random_range(0..3_000_000_000_u64);
    let states = (0..STATES).map(|number| {
        let id = format!("config-{:x}", (number as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let owner = if number % 30 == 0 { minion } else { "common" };
        let name = format!("/etc/app{}/{owner}/{number}.conf", number % 17);
        let duration = rand::random_range(300..90_000_u64);
        microseconds += duration + 200;
        let seconds = microseconds / 1_000_000;
        let start =
            format!("03:{:02}:{:02}.{:06}", seconds / 60, seconds % 60, microseconds % 1_000_000);
        let (comment, changes) = match number {
            _ if number < failed => (format!("Source file for {name} not found"), json!({})),
            _ if number < failed + changed => {
                (format!("File {name} updated"), json!({"diff": "+a"}))
            }
            _ => (format!("File {name} is in the correct state"), json!({})),
        };
        let fields = json!({
            "changes": changes, "comment": comment, "name": name, "result": number >= failed,
            "__sls__": format!("app{}.config", number % 17), "__run_num__": number,
            "start_time": start, "duration": duration as f64 / 1000.0, "__id__": id,
        });
        (format!("file_|-{id}_|-{name}_|-managed"), fields)
    });
    states.collect()
}
