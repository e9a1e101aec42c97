//! The enums that are stored as their names. A stored name that is unknown fails the read.

use saltgate_api::decode_by_name;
use saltgate_api::keys::KeyStatus;
use saltgate_api::minions::Presence;

use super::sql::Param;
use crate::model::status::{MinionStatus, StateStatus};
use crate::model::{
    CheckState, JobKind, NoticeKind, NoticeTopic, Outcome, PartState, RetentionClass, RolloutState,
    Source, StepState,
};

macro_rules! bind_by_name {
    ($($kind:ident),*) => {$(
        impl From<$kind> for Param {
            fn from(value: $kind) -> Self {
                <&str>::from(value).into()
            }
        }
    )*};
}

macro_rules! stored_by_name {
    ($($kind:ident),*) => {
        bind_by_name!($($kind),*);
        decode_by_name!($($kind),*);
    };
}

stored_by_name!(NoticeKind, NoticeTopic, PartState, RetentionClass, StepState);
// The API's crate decodes its own enums.
bind_by_name!(CheckState, JobKind, MinionStatus, Outcome, RolloutState, Source, StateStatus);
bind_by_name!(KeyStatus, Presence);
