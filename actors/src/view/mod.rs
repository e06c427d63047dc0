//! The coordinator of a view that has snapshots or several sources, on the runtime's thread.
//!
//! It owns the *lineage* of the actor's state: where that began, and how far it is known to be
//! whole. It stops every source, `restore`s a state and moves the cursors to it, lets deliveries
//! continue, and `save`s snapshots. When any source ends its round, by a crash, a seek or a
//! rollback, it starts again.

mod context;
mod encoding;
mod maintenance;
mod restore;
mod save;

use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::sleep;

pub(crate) use context::ViewContext;
pub use encoding::read_state_bytes;

use crate::policy::Backoff;
use crate::telemetry::Operation;
use crate::types::Error;
use context::Rejections;
use restore::RestoreError;

/// Runs until the view is stopped, and has saved its last snapshot. `started` is dropped once the
/// first rebuild has a state, or must wait.
pub(crate) async fn coordinate_view(view: ViewContext, started: oneshot::Sender<()>) {
    let (mut started, mut rejections, mut failure_count) =
        (Some(started), Rejections::default(), 0);
    let mut has_restored = false;
    while !view.list_statuses().iter().any(|status| status.is_stopping) {
        let rounds: Vec<_> =
            view.sources.iter().map(|source| source.state.begin_rebuild()).collect();
        let mut round_end = pin!(view.wait_for_round_end(&rounds));
        let end_start = async {
            view.wait_for_join_failure().await;
            started.take();
            std::future::pending::<Infallible>().await
        };
        let result = tokio::select! {
            biased;
            () = &mut round_end => continue,
            () = view.wait_for_stop_request() => break,
            never = end_start => match never {},
            result = restore::restore_state(&view, &rounds, &mut rejections) => result,
        };
        let store_error = if let Err(RestoreError::Store(error)) = &result {
            Some(error.to_string())
        } else {
            None
        };
        view.reporter.set_error(Operation::Restore, store_error);
        match &result {
            Err(RestoreError::Incompatible(error)) if !has_restored => {
                view.sources[0].state.fail(error.clone())
            }
            Err(RestoreError::Incompatible(error) | RestoreError::Unavailable(error)) => {
                report_error(&view, error)
            }
            Err(RestoreError::Store(_) | RestoreError::Outdated) | Ok(_) => {}
        }
        started.take();
        let delay = match result {
            Ok(lineage) => {
                (has_restored, failure_count) = (true, 0);
                tokio::select! {
                    biased;
                    () = &mut round_end => {}
                    () = maintenance::maintain_view(&view, lineage, &rejections) => {}
                }
                Duration::ZERO
            }
            // Another replica may save a usable snapshot meanwhile.
            Err(_) => {
                failure_count += 1;
                Backoff::STORE.get_jittered_delay(failure_count)
            }
        };
        tokio::select! {
            () = sleep(delay) => {}
            () = view.wait_for_stop_request() => {}
        }
    }
}

fn report_error(view: &ViewContext, error: &Error) {
    view.sources.iter().for_each(|source| source.state.set_error(error.clone()));
}
