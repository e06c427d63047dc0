//! A member's reads through its simulated [`Connection`].

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use cuestream_actors::store::{Page, ReadRequest, StoreResult, StreamReader, Wake};
use cuestream_actors::{EntryId, Epoch, Fields, ReadSource, Record};
use tokio::sync::Mutex;
use tokio::task::unconstrained;

use super::config::{Mutation, StoreCall};
use super::connection::Connection;
use super::history::Origin;

/// Applies `max_bytes` as a store does. The simulation reads whole records first, because a retry's
/// assignment is identified by its fields.
pub fn omit_fields<'a>(records: impl IntoIterator<Item = &'a mut Record>, max_bytes: usize) {
    let mut byte_count = 0;
    for record in records {
        if byte_count >= max_bytes.max(1) {
            record.fields = Fields::default();
        }
        byte_count += record.fields.packed().len();
    }
}

#[derive(Clone)]
pub struct SimulatedReader {
    connection: Arc<Connection>,
    member: Rc<str>,
    inner: Rc<dyn StreamReader>,
    /// Reads run one after another, as on a connection.
    state: Rc<Mutex<ReaderState>>,
}

struct ReaderState {
    /// The epoch of the last wake entry. The checker compares it with the cursors in the group's
    /// log.
    epoch: Epoch,
    withheld: Option<Wake>,
}

impl SimulatedReader {
    pub fn new(connection: Arc<Connection>, member: &str, epoch: Epoch) -> Self {
        let environment = &connection.environment;
        let inner = environment.store.clone().open_reader(&environment.group, member).into();
        let state = Rc::new(Mutex::new(ReaderState { epoch, withheld: None }));
        Self { connection, member: member.into(), inner, state }
    }

    async fn fetch(&self, state: &mut ReaderState, request: ReadRequest) -> StoreResult<Page> {
        if let Some(wake) = state.withheld.take() {
            return Ok(Page { wake: Some(wake), ..Page::default() });
        }
        let (environment, reader) =
            (&self.connection.environment, (self.connection.instance, &*self.member));
        let mut page = self.inner.read(ReadRequest { max_bytes: usize::MAX, ..request }).await?;
        state.epoch = page.wake.map_or(state.epoch, |wake| wake.epoch);
        environment.record_assignments(
            reader,
            ReadSource::Retry,
            &Origin::Read(state.epoch),
            &mut page.retries,
        );
        environment.record_assignments(
            reader,
            ReadSource::Source,
            &Origin::Read(state.epoch),
            &mut page.source,
        );
        omit_fields(page.retries.iter_mut().chain(&mut page.source), request.max_bytes);
        if environment.config.mutation == Some(Mutation::NoEpochStamp) && !page.source.is_empty() {
            state.withheld = page.wake.take();
        }
        Ok(page)
    }
}

#[async_trait(?Send)]
impl StreamReader for SimulatedReader {
    async fn read(&self, request: ReadRequest) -> StoreResult<Page> {
        self.connection.inject_panic(StoreCall::Read);
        let connection = &self.connection;
        let (transmission, reader, guard) =
            (connection.plan_transmission()?, self.clone(), connection.environment.calls.enter());
        // A cancelled read stays blocked in the store, and may still consume entries.
        let call = actix::spawn(async move {
            let _guard = guard;
            let mut state = unconstrained(reader.state.lock()).await;
            transmission.wait_for_arrival().await?;
            reader.fetch(&mut state, request).await
        });
        connection.receive_reply(transmission, call).await
    }

    async fn listen(&self, after: EntryId, block: Duration) -> StoreResult<Option<Wake>> {
        let transmission = self.connection.plan_transmission()?;
        transmission.wait_for_arrival().await?;
        let wake = self.inner.listen(after, block).await;
        self.connection.receive_reply(transmission, tokio::spawn(async { wake })).await
    }
}
