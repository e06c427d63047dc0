//! Sends a pipeline, follows its redirects and preserves the order of its commands.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use redis::{FromRedisValue, Value, cmd};

use super::driver::Request;
use super::failure::Failure;
use super::multiplexed::Connection;
use super::pool::ConnectionPool;
use super::redirect::{Redirect, RedirectState};
use super::request::EncodedCommands;
use super::resp::Reply;

/// The arguments of `WAIT`.
#[derive(Clone, Copy)]
pub(crate) struct ReplicaWait {
    pub replica_count: usize,
    pub timeout: Duration,
}

pub(crate) struct PipelineReplies {
    /// One for each command.
    pub results: Vec<Result<Reply, Failure>>,
    /// How many replicas acknowledged the writes. Zero if `WAIT` failed or was not sent.
    pub replica_count: usize,
}

impl PipelineReplies {
    /// The results of commands whose format is `Value`.
    pub fn into_values(self) -> Vec<Result<Value, Failure>> {
        self.results.into_iter().map(|result| result.map(Reply::into_value)).collect()
    }
}

pub(super) struct PipelineRun<'a> {
    pool: &'a ConnectionPool,
    redirects: RedirectState<'a>,
    commands: &'a EncodedCommands,
    wait: Option<ReplicaWait>,
    /// The minimum number of replicas that acknowledged any part that ran.
    replica_count: Option<usize>,
}

impl<'a> PipelineRun<'a> {
    pub fn new(
        pool: &'a ConnectionPool,
        key: &'a str,
        commands: &'a EncodedCommands,
        wait: Option<ReplicaWait>,
    ) -> Self {
        Self { pool, redirects: RedirectState::new(pool, key), commands, wait, replica_count: None }
    }

    /// Only a suffix of commands that were all redirected is sent again. A redirected command
    /// that precedes one that ran keeps its error, as it could now only run out of order.
    pub async fn run(mut self) -> Result<PipelineReplies, Failure> {
        let total = self.commands.len();
        let (mut results, mut end) = (Vec::with_capacity(total), total);
        while results.len() < total {
            let (connection, mut replies) = match self.send_attempt(results.len()..end).await {
                Ok(response) => response,
                Err(failure) if results.is_empty() => return Err(failure),
                Err(failure) => {
                    results.resize(total, Err(failure));
                    break;
                }
            };
            let parse_redirect = |reply: &Reply| Redirect::from_reply(reply, &connection.address);
            let last_executed = replies.iter().rposition(|reply| parse_redirect(reply).is_none());
            let redirected = replies.split_off(last_executed.map_or(0, |index| index + 1));
            results.extend(replies.into_iter().map(|reply| connection.check_reply(reply)));

            end = total;
            let Some((first, redirect)) =
                redirected.first().and_then(|reply| Some((reply, parse_redirect(reply)?)))
            else {
                self.redirects.reset_target();
                continue;
            };
            if matches!(redirect, Redirect::Ask(_)) {
                // Any other command might create, on the new node, a key that the old still holds.
                end = results.len() + redirected.iter().take_while(|reply| *reply == first).count();
            }
            if !self.redirects.follow_redirect(redirect, &connection).await {
                results.resize(total, connection.check_reply(first.clone()));
            }
        }
        Ok(PipelineReplies { results, replica_count: self.replica_count.unwrap_or(0) })
    }

    async fn send_attempt(
        &mut self,
        indexes: Range<usize>,
    ) -> Result<(Arc<Connection>, Vec<Reply>), Failure> {
        let shared = self.redirects.get_connection().await?;
        let Some(wait) = self.wait else {
            let replies = self.send_commands(&shared, indexes).await?;
            return Ok((shared, replies));
        };
        let timeout = wait.timeout.saturating_add(self.pool.timeout());
        let guard = self.pool.lease_connection(&shared, timeout).await?;
        let replies = self.send_commands(&guard.connection, indexes).await;
        if replies.iter().flatten().any(|reply| reply.as_error().is_none()) {
            let count = wait_for_replicas(&guard.connection, wait, timeout).await;
            self.replica_count = Some(self.replica_count.map_or(count, |min| min.min(count)));
        }
        self.pool.release_connection(guard);
        Ok((shared, replies?))
    }

    /// Sends the commands with these `indexes`, and returns a reply for each of them.
    async fn send_commands(
        &self,
        connection: &Connection,
        indexes: Range<usize>,
    ) -> Result<Vec<Reply>, Failure> {
        let send = |bytes, reply_count| {
            let (format, timeout) = (self.commands.format.clone(), self.pool.timeout());
            connection.send_request(Request { bytes, reply_count, format, timeout })
        };
        let encode = |name| cmd(name).get_packed_command();
        let (is_asking, count) = (self.redirects.is_asking(), indexes.len());
        // ASKING applies to one command, or to one whole transaction.
        let asking = if is_asking { encode("ASKING") } else { Vec::new() };
        if self.commands.is_transaction {
            let body = self.commands.slice(indexes);
            let bytes = [&asking[..], &encode("MULTI"), &body, &encode("EXEC")].concat();
            let replies = send(bytes.into(), usize::from(is_asking) + count + 2).await?;
            extract_transaction_replies(replies, count)
                .ok_or_else(|| Failure::unreadable(&connection.address, "EXEC"))
        } else if is_asking {
            let mut bytes = Vec::new();
            for index in indexes {
                bytes.extend_from_slice(&asking);
                bytes.extend_from_slice(&self.commands.slice(index..index + 1));
            }
            send(bytes.into(), 2 * count).await.map(remove_asking_replies)
        } else {
            send(self.commands.slice(indexes), count).await
        }
    }
}

/// Drops the replies to `ASKING`, unless one explains why its command was then redirected.
fn remove_asking_replies(replies: Vec<Reply>) -> Vec<Reply> {
    let mut replies = replies.into_iter();
    std::iter::from_fn(|| {
        let (asking, reply) = (replies.next()?, replies.next()?);
        let is_moved = reply.as_error().is_some_and(|error| error.code() == "MOVED");
        Some(if is_moved && asking.as_error().is_some() { asking } else { reply })
    })
    .collect()
}

/// What `EXEC` returned or, if it ran nothing, the first error for each of `count` commands.
fn extract_transaction_replies(mut replies: Vec<Reply>, count: usize) -> Option<Vec<Reply>> {
    match replies.pop()? {
        Reply::Value(Value::Array(values)) => {
            (values.len() == count).then(|| values.into_iter().map(Reply::Value).collect())
        }
        aborted => {
            let mut replies = replies.into_iter().chain([aborted]);
            Some(vec![replies.find(|reply| reply.as_error().is_some())?; count])
        }
    }
}

/// The commands have run by now, so a `WAIT` that fails counts as no replica, not as an error.
async fn wait_for_replicas(connection: &Connection, wait: ReplicaWait, timeout: Duration) -> usize {
    // Zero would disable the server's timeout.
    let millis = i32::try_from(wait.timeout.as_millis()).unwrap_or(i32::MAX).max(1);
    match connection.query(cmd("WAIT").arg(wait.replica_count).arg(millis), timeout).await {
        Ok(count) => usize::from_redis_value(count).unwrap_or(0),
        Err(failure) => {
            tracing::warn!("could not wait for replicas: {failure}");
            0
        }
    }
}
