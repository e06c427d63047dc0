//! The handle that seeks, pauses and resumes a group from any thread.

use std::sync::Arc;

use actix::{Addr, Handler, Message};

use crate::cursor::Cursor;
use crate::types::{Error, GroupId, Pause, Result, Resume, Seek, SeekPlan, SeekReceipt};

/// A group's cursor. Cheap to clone, and usable from any thread or executor.
#[derive(Clone, Debug)]
pub struct SeekHandle(Arc<Cursors>);

#[derive(Debug)]
struct Cursors {
    group: GroupId,
    group_cursor: Addr<Cursor>,
    /// In a handler of a partitioned stream, that partition's cursor.
    partition_cursor: Option<Addr<Cursor>>,
}

impl SeekHandle {
    #[doc(hidden)]
    pub fn new(
        group: GroupId,
        group_cursor: Addr<Cursor>,
        partition_cursor: Option<Addr<Cursor>>,
    ) -> Self {
        Self(Arc::new(Cursors { group, group_cursor, partition_cursor }))
    }

    /// Moves the group to a position, or as a [`Seek`] says.
    ///
    /// When this returns, no instance starts a delivery that the old cursor selected and the seek
    /// skipped or will replay. A handler may await a seek of its own group. On a partitioned
    /// stream every partition moves, except that a handler's seek to an entry moves its own.
    pub async fn seek(&self, seek: impl Into<Seek>) -> Result<SeekReceipt> {
        let seek = seek.into();
        self.send_request(self.select_cursor(&seek), seek).await
    }

    /// As [`seek`](Self::seek), for a plain thread or a handler that is not async.
    pub fn seek_blocking(&self, seek: impl Into<Seek>) -> Result<SeekReceipt> {
        // Inside a tokio task, an exhausted cooperative budget would otherwise block forever.
        pollster::block_on(tokio::task::unconstrained(self.seek(seek)))
    }

    /// Computes what a seek would do, and changes nothing.
    pub async fn dry_run(&self, seek: impl Into<Seek>) -> Result<SeekPlan> {
        let seek = seek.into();
        self.send_request(self.select_cursor(&seek), seek.dry_run()).await
    }

    /// Stops every instance from starting deliveries; see [`Pause`].
    pub async fn pause(&self) -> Result<SeekReceipt> {
        self.send_request(&self.0.group_cursor, Pause).await
    }

    /// Ends a pause.
    pub async fn resume(&self) -> Result<SeekReceipt> {
        self.send_request(&self.0.group_cursor, Resume).await
    }

    /// The stream's key.
    pub fn stream(&self) -> &str {
        self.0.group.stream()
    }

    /// The group's name. A per-instance group's ends in `@` and the instance's name.
    pub fn group(&self) -> &str {
        self.0.group.name()
    }

    /// The address of the cursor actor, which takes [`Seek`], [`Pause`] and [`Resume`].
    pub fn cursor(&self) -> Addr<Cursor> {
        self.0.group_cursor.clone()
    }

    #[doc(hidden)]
    pub fn id(&self) -> &GroupId {
        &self.0.group
    }

    fn select_cursor(&self, seek: &Seek) -> &Addr<Cursor> {
        self.0
            .partition_cursor
            .as_ref()
            .filter(|_| seek.targets_entry_id())
            .unwrap_or(&self.0.group_cursor)
    }

    async fn send_request<T: Send + 'static, M>(
        &self,
        cursor: &Addr<Cursor>,
        message: M,
    ) -> Result<T>
    where
        M: Message<Result = Result<T>> + Send + 'static,
        Cursor: Handler<M>,
    {
        let stopped = |_| Error::Stopped(format!("the request to the cursor of {}", self.0.group));
        cursor.send(message).await.map_err(stopped)?
    }
}
