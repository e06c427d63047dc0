//! A connection for users' own commands.

use std::sync::Arc;

use redis::aio::ConnectionLike;
use redis::{Cmd, Pipeline, RedisFuture, Value};

use crate::store::Backend;

/// A connection for your own commands, for use with the [`redis`] crate. Cheap to clone.
///
/// It reconnects by itself, and carries none of cuestream's own traffic. All clones share it, so a
/// blocking command delays the others. The in-memory broker supports `XADD`, `XTRIM`, `XDEL`,
/// `XLEN` and the common commands for strings, hashes, sets and lists, and rejects the rest.
///
/// ```
/// # use cuestream::{RedisPool, redis};
/// async fn keep_ten(mut pool: RedisPool) -> redis::RedisResult<u64> {
///     redis::cmd("XTRIM").arg("audit").arg("MAXLEN").arg(10).query_async(&mut pool).await
/// }
/// ```
#[derive(Clone)]
pub struct RedisPool {
    backend: Arc<dyn Backend>,
    database: i64,
}

impl RedisPool {
    pub(crate) fn new(backend: Arc<dyn Backend>, database: i64) -> Self {
        Self { backend, database }
    }
}

impl ConnectionLike for RedisPool {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        self.backend.send_user_command(command)
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        commands: &'a Pipeline,
        skip: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        self.backend.send_user_pipeline(commands, skip, count)
    }

    fn get_db(&self) -> i64 {
        self.database
    }
}

impl std::fmt::Debug for RedisPool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("RedisPool")
    }
}
