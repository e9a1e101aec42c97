//! Lets the gateway read these enums from its database. Rust's orphan rule puts the impls here.

use crate::jobs::{JobKind, Source};
use crate::keys::KeyStatus;
use crate::minions::Presence;
use crate::results::Outcome;
use crate::rollout_plans::CheckState;
use crate::rollouts::RolloutState;
use crate::status::{MinionStatus, StateStatus};

/// Decodes enums from the names in a text column. An unknown name fails the read.
#[macro_export]
macro_rules! decode_by_name {
    ($($kind:ident),*) => {$(
        impl<DB: sqlx::Database> sqlx::Type<DB> for $kind
        where
            String: sqlx::Type<DB>,
        {
            fn type_info() -> DB::TypeInfo {
                <String as sqlx::Type<DB>>::type_info()
            }

            fn compatible(other: &DB::TypeInfo) -> bool {
                <String as sqlx::Type<DB>>::compatible(other)
            }
        }

        impl<'r, DB: sqlx::Database> sqlx::Decode<'r, DB> for $kind
        where
            &'r str: sqlx::Decode<'r, DB>,
        {
            fn decode(value: DB::ValueRef<'r>) -> Result<Self, sqlx::error::BoxDynError> {
                let name = <&str as sqlx::Decode<DB>>::decode(value)?;
                name.parse().map_err(|_| format!("unknown {} `{name}`", stringify!($kind)).into())
            }
        }
    )*};
}

decode_by_name!(CheckState, JobKind, MinionStatus, Outcome, RolloutState, Source, StateStatus);
decode_by_name!(KeyStatus, Presence);
