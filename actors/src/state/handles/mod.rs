//! One handle for each role, with only the operations of that role.

mod isolation_scope;
mod lifecycle;
mod member;
mod reader;
mod recovery;
mod settler;
mod view;
mod worker;

pub(crate) use super::gate::ShutdownStage;
pub(crate) use super::queue::LoadRequest;
pub(crate) use super::rebuild::RebuildRound;
pub use isolation_scope::IsolationScope;
pub(crate) use lifecycle::LifecycleHandle;
pub(crate) use member::{MemberHandle, RetirementReason};
pub(crate) use reader::ReaderHandle;
pub(crate) use recovery::{ClaimCredit, RecoveryHandle};
pub(crate) use settler::{FlushStatus, SettlerHandle};
pub(crate) use view::{SourceStatus, ViewHandle};
pub(crate) use worker::WorkerHandle;
