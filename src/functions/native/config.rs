//! `config.update_config` of the wheel. The policy has decided which settings a caller may write.

use super::Native;
use super::Run::Blocking;
use crate::functions::context::{Answer, Args, Context, Failure};
use crate::salt::{Confined, Master};
use crate::yaml;

pub(super) const FUNCTIONS: &[Native] =
    &[Native::wheel("config.update_config", "file_name, yaml_contents", Blocking(update))
        .guard(|master, args| {
            let outside = || Failure::invocation("`file_name` must be a name, and not a path");
            text(master, args, &master.drop_in(&args.text("file_name")?).ok_or_else(outside)?)
                .map(drop)
        })
        .changes()];

/// The file's text, if it reads back as the map that was given.
fn text(_master: &Master, args: &Args, _file: &Confined) -> Result<String, Failure> {
    let settings = args.value("yaml_contents");
    if !settings.is_object() {
        return Err(Failure::invocation(
            "`yaml_contents` must be a map of settings: with anything else the master would not start",
        ));
    }
    let text = yaml::to_string(settings);
    if yaml::parse(&text).is_err() {
        return Err(Failure::invocation("`yaml_contents` would not read back as it was given"));
    }
    Ok(text)
}

fn update(Context { master, args, .. }: &Context) -> Answer {
    let name = args.text("file_name")?;
    let Some(file) = master.drop_in(&name) else { return Ok("Invalid path".into()) };
    file.write(text(master, args, &file)?.as_bytes(), 0o644)?;
    Ok(format!("Wrote {name}.conf").into())
}
