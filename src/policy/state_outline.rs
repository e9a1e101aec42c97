//! What is shown of someone else's state run: its SLS names, and each state's id, result and comment.

use serde_json::{Value, json};

use crate::model::secrets::MASK;
use crate::model::{
    Arguments, Map, STATE_KEY_SEPARATOR as SEPARATOR, as_list, comment_without_name,
};
use crate::python;
use crate::salt::returns::is_trimmed;

/// The functions that run states from files, each with how many of its first arguments name them.
/// With `state.single`, `state.high` and the like, the states are themselves arguments.
const FROM_FILES: [(&str, usize); 6] = [
    ("state.apply", 1),
    ("state.sls", 1),
    ("state.test", 1),
    ("state.sls_id", 2),
    ("state.highstate", 0),
    ("state.top", 0),
];
const OPEN_FIELDS: [&str; 7] =
    ["__id__", "__sls__", "__run_num__", "result", "comment", "start_time", "duration"];

fn naming_arguments(function: &str) -> Option<usize> {
    FROM_FILES.iter().find(|(name, _)| *name == function).map(|(_, count)| *count)
}

/// Whether the call is a run of states from files, and is known to have no inline pillar.
pub(super) fn shows_states(function: &Value, arg: &Value) -> bool {
    // A schedule does not mark its keywords, and `salt-call` reports them as text.
    let may_be_pillar = |argument: &Value| {
        is_trimmed(argument)
            || argument == MASK
            || argument.get("pillar").is_some_and(python::truthy)
            || argument.as_str().is_some_and(|text| text.starts_with("pillar="))
    };
    function.as_str().and_then(naming_arguments).is_some()
        && arg.as_array().is_some_and(|arg| !arg.iter().any(may_be_pillar))
}

/// The arguments that name SLS files, as they go on the wire.
pub(super) fn sls_arguments(function: &str, arg: &[Value]) -> Vec<Value> {
    let is_name = |name: &Value| name.as_str().is_some_and(|name| !name.contains('='));
    let are_names = |names: &Value| as_list(names).iter().all(is_name);
    let Arguments { mut positional, mut keywords } = Arguments::as_minion_reads(arg);
    let leading_names = positional.iter().take_while(|names| are_names(names)).count();
    positional.truncate(leading_names.min(naming_arguments(function).unwrap_or(0)));
    keywords.retain(|keyword, names| keyword == "mods" && are_names(names));
    Arguments { positional, keywords }.into_wire()
}

/// The outline of a state run. `None` for anything but a map of states, since a render error quotes
/// the rendered text.
pub(super) fn of_run(run: &Value) -> Option<Value> {
    let mut shown = Map::new();
    for (key, state) in run.as_object()? {
        let (module, rest) = key.split_once(SEPARATOR)?;
        let (id, _) = rest.split_once(SEPARATOR)?;
        let (_, function) = rest.rsplit_once(SEPARATOR)?;
        state.get("result")?;
        // The name is rendered, often from pillar. The states of one `names` list share their id.
        let mut key = [module, id, id, function].join(SEPARATOR);
        if shown.contains_key(&key) {
            key = [module, id, &format!("{id} ({})", shown.len()), function].join(SEPARATOR);
        }
        shown.insert(key, of_state(state).into());
    }
    Some(shown.into())
}

pub(super) fn of_state(state: &Value) -> Map {
    let open = OPEN_FIELDS.iter().filter_map(|name| Some((*name, state.get(name)?)));
    let mut shown: Map = open.map(|(name, value)| (name.to_owned(), value.clone())).collect();
    if let Some(comment) = comment_without_name(state) {
        shown.insert("comment".into(), comment.into());
    }
    shown.insert("name".into(), "".into());
    shown.insert("changes".into(), json!({}));
    if python::truthy(&state["changes"]) {
        shown.insert("changes_hidden".into(), true.into());
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn states_are_shown_only_for_a_run_from_files_without_inline_pillar() {
        let cases = json!([
            ["state.apply", [], true],
            ["state.apply", ["app", {"__kwarg__": true, "test": true, "pillar": null}], true],
            ["state.highstate", ["test=True"], true],
            ["state.apply", ["app", {"__kwarg__": true, "pillar": {"a": 1}}], false],
            ["state.apply", ["app", {"pillar": {"a": 1}}], false],
            ["state.apply", ["app", "pillar={a: 1}"], false],
            ["state.sls", ["app", "pillar={a:\n 1}"], false],
            ["state.apply", ["VALUE_TRIMMED"], false],
            ["state.apply", "VALUE_TRIMMED", false],
            ["state.apply", ["<redacted>"], false],
            ["state.apply", ["app", {"__kwarg__": true, "pillar": "<redacted>"}], false],
            ["state.apply", null, false],
            ["state.single", ["cmd.run", "id"], false],
            ["state.high", [{}], false],
            ["state.template_str", ["a"], false],
            ["state.show_sls", ["app"], false],
            [["state.apply", "cmd.run"], [[], ["id"]], false],
        ]);
        for case in cases.as_array().unwrap() {
            assert_eq!(shows_states(&case[0], &case[1]), case[2], "{case}");
        }
    }

    #[test]
    fn only_sls_names_are_left_of_the_arguments() {
        let cases = json!([
            ["state.apply", ["a,b", "saltenv=x"], ["a,b"]],
            ["state.sls", [["a", "b"], true, "x"], [["a", "b"]]],
            ["state.apply", ["mods=a", "exclude=x"], [{"__kwarg__": true, "mods": "a"}]],
            ["state.apply", [{"saltenv": "x"}], []],
            ["state.sls_id", ["id", "a", "x"], ["id", "a"]],
            ["state.highstate", ["x"], []],
        ]);
        for case in cases.as_array().unwrap() {
            let shown = sls_arguments(case[0].as_str().unwrap(), case[1].as_array().unwrap());
            assert_eq!(Value::from(shown), case[2], "{case}");
        }
    }

    #[test]
    fn a_run_keeps_every_state_and_loses_names_and_changes() {
        let command = |name: &str, changes: Value| {
            let comment = format!("Command \"{name}\" run");
            json!({"__id__": "a", "name": name, "result": true, "comment": comment, "changes": changes})
        };
        let run = json!({
            "cmd_|-a_|-SECRET_|-1_|-run": command("SECRET_|-1", json!({"stdout": "SECRET"})),
            "cmd_|-a_|-SECRET2_|-run": command("SECRET2", json!({})),
        });
        let unchanged = json!({
            "__id__": "a", "result": true, "comment": "Command run", "name": "", "changes": {},
        });
        let mut changed = unchanged.clone();
        changed["changes_hidden"] = true.into();
        let shown = json!({"cmd_|-a_|-a_|-run": changed, "cmd_|-a_|-a (1)_|-run": unchanged});
        assert_eq!(of_run(&run), Some(shown));
        for other in [json!(["Rendering failed"]), json!({"a": 1}), json!({"a_|-b_|-c_|-d": "e"})] {
            assert_eq!(of_run(&other), None);
        }
    }
}
