//! Which names of keywords, options and variables stand for a secret.

use crate::config::MaskSettings;

/// Only this many bytes at the end of a name are checked.
const LONGEST: usize = 128;

/// These hold the value of what another argument names.
pub(super) const VALUE_FIELDS: [&str; 4] = ["val", "value", "vdata", "data"];

/// Secret anywhere in a word, as in `PGPASSWORD`.
const STEMS: &str = "pass pwd secret token credential psk apikey accesskey privkey privatekey \
    authkey licensekey activationkey masterkey sharedkey accountkey encryptionkey signingkey masterauth";
/// Words that have a stem by chance.
const LOOK_ALIKES: &str = "bypass bypassed compass surpass overpass passive passthrough passthru \
    passenger passed passes passing passport passno passwordless askpass secretary tokenize tokenizer";
/// Secret as whole words.
const WORDS: &str =
    "auth authorization creds cookie otp totp priv pillar stdin community jwt bearer pat";
/// A name that ends in one of these describes a secret, and does not hold one: `password_file`.
const DESCRIPTIVE_SUFFIXES: &str = "file files filename path dir name names length len size days age expire expires \
    expiry expiration ttl timeout type policy method mode url uri endpoint host server port user \
    username enabled required authentication stdin fd prompt format count limit version roots env";
/// As a name's first word, these make it a switch or a limit: `--no-password`.
const SWITCHES: &str = "no ask skip use with without enforce allow require min max";
/// Keys that are not secret, by the word before `key`.
const NON_SECRET_KEY_PREFIXES: &str = "public pub sort primary foreign unique partition cache host gpg apt salt \
    grain grains pillar registry reg row hash index tag recv";

pub(super) fn is_among(list: &str, word: &str) -> bool {
    list.contains(word) && list.split_ascii_whitespace().any(|listed| listed == word)
}

/// The words of `dbPassword2` or `DB_PASSWORD`, in lower case.
fn words_of(name: &str) -> Vec<String> {
    let name = &name[name.ceil_char_boundary(name.len().saturating_sub(LONGEST))..];
    let mut words: Vec<String> = Vec::new();
    let mut before = ' ';
    for c in name.chars() {
        let goes_on = before.is_ascii_alphabetic() && !(before.is_lowercase() && c.is_uppercase());
        match words.last_mut() {
            _ if !c.is_ascii_alphabetic() => {}
            Some(word) if goes_on => word.push(c.to_ascii_lowercase()),
            _ => words.push(c.to_ascii_lowercase().into()),
        }
        before = c;
    }
    words
}

fn is_secret_word(words: &[String], index: usize) -> bool {
    let word = words[index].as_str();
    if word == "key" {
        return index > 0 && !is_among(NON_SECRET_KEY_PREFIXES, &words[index - 1]);
    }
    let has_stem = STEMS.split_ascii_whitespace().any(|stem| word.contains(stem));
    word.ends_with("pw") || is_among(WORDS, word) || (has_stem && !is_among(LOOK_ALIKES, word))
}

/// Whether its value is a set of environment variables.
pub(super) fn is_environment(name: &str) -> bool {
    match words_of(name).as_slice() {
        [.., env, vars] if is_among("vars variables", vars) => is_among("env environment", env),
        [.., last] => is_among("env envs environ environment envvars setenv", last),
        [] => false,
    }
}

#[derive(Clone, Copy)]
pub(super) struct Names<'a> {
    pub settings: &'a MaskSettings,
    /// Whether a secret has been named nearby, so that `value` holds it.
    pub value_is_secret: bool,
    all_are_secret: bool,
}

impl<'a> Names<'a> {
    pub fn new(settings: &'a MaskSettings) -> Self {
        Self { settings, value_is_secret: false, all_are_secret: false }
    }

    /// Any variable may hold a secret, whatever its name.
    pub fn of_environment(self) -> Self {
        Self { all_are_secret: true, ..self }
    }

    /// Whether the value of a keyword, option or variable of this name is secret.
    pub fn is_secret(self, name: &str) -> bool {
        if self.all_are_secret
            || (self.value_is_secret && VALUE_FIELDS.contains(&name))
            || self.matches_configured_field(name)
        {
            return true;
        }
        let words = words_of(name);
        let is_switch_or_description = matches!(words.as_slice(), [first, .., last]
            if is_among(SWITCHES, first) || is_among(DESCRIPTIVE_SUFFIXES, last));
        !is_switch_or_description && (0..words.len()).any(|index| is_secret_word(&words, index))
    }

    /// Whether this free-standing word says that the next one is a secret. Nothing marks it as a
    /// name, so it must look like one, and end in a secret's word.
    pub fn is_name_of_secret(self, word: &str, with_paths: bool) -> bool {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_.:-".contains(c);
        if word.len() > LONGEST
            || !word.chars().all(|c| is_plain(c) || (with_paths && c == '/'))
            || word.starts_with('-')
            || word.ends_with(':')
        {
            return false;
        }
        let words = words_of(word);
        let ends_in_secret_word =
            words.len().checked_sub(1).is_some_and(|last| is_secret_word(&words, last));
        self.matches_configured_field(word)
            || (ends_in_secret_word && Self::new(self.settings).is_secret(word))
    }

    fn matches_configured_field(self, name: &str) -> bool {
        let globs = &self.settings.fields;
        if globs.is_empty() || name.is_empty() {
            return false;
        }
        let name = name.trim_start_matches('-').to_lowercase();
        globs.iter().any(|glob| glob.matches(&name))
    }
}
