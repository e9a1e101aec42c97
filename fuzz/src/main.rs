//! Holds the parser that `SALTGATE_FUZZ` names to its laws.
//!
//! The gateway's modules are included by path, since instrumenting all of it takes far longer.

#![no_main]
#![allow(dead_code, unused_imports, reason = "most of what is included serves the gateway")]

use std::sync::LazyLock;
use std::{env, panic, process};

#[path = "../../src/call/mod.rs"]
mod call;

#[path = "../../src/yaml/mod.rs"]
mod yaml;

#[path = "../../src/large.rs"]
mod large;

#[path = "../../src/policy"]
mod policy {
    pub mod laws;
    mod rules;
}

#[path = "../../src/salt"]
mod salt {
    mod frames;
    pub mod laws;
    mod pack;
}

static LAW: LazyLock<fn(&[u8]) -> bool> =
    LazyLock::new(|| match env::var("SALTGATE_FUZZ").unwrap_or_default().as_str() {
        "frames" => salt::laws::frames,
        "msgpack" => salt::laws::msgpack,
        "targets" => call::laws::targets,
        "rules" => policy::laws::rules,
        "arguments" => call::laws::arguments,
        "yaml" => yaml::laws::yaml,
        "cursors" => call::laws::cursors,
        other => {
            eprintln!("there is no fuzz target `{other}`");
            process::exit(2)
        }
    });

/// Every panic is a finding, caught or not, but for the one that `yaml::read` describes.
fn pass_over_the_known_panic() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        if info.payload_as_str() != Some("TODO: What is expected here?") {
            report(info);
        }
    }));
}

libfuzzer_sys::fuzz_target!(init: pass_over_the_known_panic(), |input: &[u8]| {
    LAW(input);
});
