//! Seeks, pauses and resumes from one process, with their requests and results recorded.

use std::sync::Arc;

use actix::Addr;
use cuestream_actors::{Cursor, Pause, Resume, Seek};
use futures_util::future::OptionFuture;

use super::connection::Connection;
use super::environment::{Delay, Environment};
use super::history::{Event, RequestedChange};
use super::simulated_store::SimulatedStore;

/// A process that can move the group.
#[derive(Clone)]
pub struct Seeker {
    pub connection: Arc<Connection>,
    pub store: Arc<SimulatedStore>,
    pub cursor: Addr<Cursor>,
}

impl Seeker {
    pub fn new(environment: &Arc<Environment>, instance: usize) -> Self {
        let connection = Arc::new(Connection::new(environment, instance));
        let store = SimulatedStore::new(connection.clone());
        Self {
            cursor: Cursor::launch(store.clone(), environment.group.clone(), "model"),
            connection,
            store,
        }
    }

    /// Records a request now, and its result unless the process is disconnected first. The
    /// request's index is stored in the group's log as `by`.
    pub fn request_change(
        &self,
        requested: RequestedChange,
        seek: Option<Seek>,
    ) -> impl Future<Output = ()> + use<> {
        self.request_cancellable_change(requested, seek, None)
    }

    /// The same, but the request's future is dropped after `cancel_after`.
    pub fn request_cancellable_change(
        &self,
        requested: RequestedChange,
        seek: Option<Seek>,
        cancel_after: Option<Delay>,
    ) -> impl Future<Output = ()> + use<> {
        let Self { connection, cursor, .. } = self.clone();
        let environment = connection.environment.clone();
        let (request, guard) =
            (environment.record(Event::Requested(requested)), environment.changes.enter());
        async move {
            let result = async {
                match seek {
                    Some(seek) => cursor.send(seek.by(request.to_string())).await,
                    None if requested == RequestedChange::Pause => cursor.send(Pause).await,
                    None => cursor.send(Resume).await,
                }
            };
            tokio::select! {
                biased;
                result = result => {
                    let result = Box::new(result.unwrap());
                    environment.record(Event::Responded { request, result });
                }
                () = connection.wait_until_disconnected() => {}
                Some(()) = OptionFuture::from(cancel_after.map(Delay::wait)) => {
                    environment.record(Event::Cancelled { request });
                }
            }
            drop(guard);
        }
    }
}
