//! The enums that are stored as their names. A stored name that is unknown fails the read.

use sqlx::error::BoxDynError;
use sqlx::{Database, Decode, Type};

use super::sql::Param;
use crate::model::status::{MinionStatus, StateStatus};
use crate::model::{
    JobKind, NoticeKind, NoticeTopic, Outcome, RetentionClass, RolloutState, Source, StepState,
};

macro_rules! stored_by_name {
    ($($kind:ident),*) => {$(
        impl From<$kind> for Param {
            fn from(value: $kind) -> Self {
                <&str>::from(value).into()
            }
        }

        impl<DB: Database> Type<DB> for $kind
        where
            String: Type<DB>,
        {
            fn type_info() -> DB::TypeInfo {
                String::type_info()
            }

            fn compatible(other: &DB::TypeInfo) -> bool {
                String::compatible(other)
            }
        }

        impl<'r, DB: Database> Decode<'r, DB> for $kind
        where
            &'r str: Decode<'r, DB>,
        {
            fn decode(value: DB::ValueRef<'r>) -> Result<Self, BoxDynError> {
                let name = <&str>::decode(value)?;
                name.parse().map_err(|_| format!("unknown {} `{name}`", stringify!($kind)).into())
            }
        }
    )*};
}

stored_by_name!(
    JobKind,
    NoticeKind,
    NoticeTopic,
    Outcome,
    RetentionClass,
    RolloutState,
    Source,
    StepState
);
stored_by_name!(MinionStatus, StateStatus);
