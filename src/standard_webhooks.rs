//! The signature of Standard Webhooks, for the hooks that come in and the messages that go out.

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};

pub(crate) const ID_HEADER: &str = "webhook-id";
pub(crate) const TIMESTAMP_HEADER: &str = "webhook-timestamp";
pub(crate) const SIGNATURE_HEADER: &str = "webhook-signature";
const VERSION: &str = "v1,";

pub(crate) struct SigningKey(hmac::Key);

impl SigningKey {
    /// `None` unless the secret is `whsec_` and the base64 of at least `shortest` bytes.
    pub fn parse(secret: &str, shortest: usize) -> Option<Self> {
        let encoded = secret.strip_prefix("whsec_")?.trim_end_matches('=');
        let key = STANDARD_NO_PAD.decode(encoded).ok().filter(|key| key.len() >= shortest)?;
        Some(Self(hmac::Key::new(hmac::HMAC_SHA256, &key)))
    }

    pub fn sign(&self, id: &str, timestamp: &str, body: &[u8]) -> hmac::Tag {
        let mut signing = hmac::Context::with_key(&self.0);
        signing.update(format!("{id}.{timestamp}.").as_bytes());
        signing.update(body);
        signing.sign()
    }
}

pub(crate) fn header_of(signature: &hmac::Tag) -> String {
    format!("{VERSION}{}", STANDARD.encode(signature))
}

/// A sender that is changing its secret signs with both.
pub(crate) fn signatures_in(header: &str) -> impl Iterator<Item = Vec<u8>> {
    header.split(' ').filter_map(|one| STANDARD.decode(one.strip_prefix(VERSION)?).ok())
}
