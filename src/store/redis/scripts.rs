//! The Lua scripts, and how they are called.

use std::sync::LazyLock;

use cuestream_actors::StoreError;
use redis::{Cmd, Value, cmd};

use crate::connection::{Connector, Failure};

pub(super) struct Script {
    source: &'static str,
    hash: LazyLock<String>,
}

macro_rules! scripts {
    ($($name:ident = $($file:ident)+;)*) => {$(
        pub(super) static $name: Script = {
            const SOURCE: &str = concat!($(include_str!(concat!("lua/", stringify!($file), ".lua"))),+);
            Script { source: SOURCE, hash: LazyLock::new(|| redis::Script::new(SOURCE).get_hash().into()) }
        };
    )*};
}

scripts! {
    CREATE = prelude group stream membership losses create;
    DESTROY = prelude group stream membership destroy;
    GROUP_STATE = prelude group stream membership losses describe group_state;
    JOIN = prelude group stream membership losses describe retire join;
    RENEW = prelude group stream membership losses describe renew;
    LEAVE = prelude group stream membership retire leave;
    COMMIT = prelude group stream membership losses describe commit;
    CLAIM = prelude group stream membership claim;
    MOVE = prelude group stream membership move;
    SETTLE = prelude group execute settle;
    ISOLATE = prelude group isolate;
    PROMOTE = prelude group promote;
    ADVANCE_TIME = prelude group advance_time;
    COUNT = count;
    TRIM = prelude stream trim;
    REGISTRATION = prelude group stream membership losses describe registration;
    CATALOG = prelude group stream membership catalog;
    CHUNK = chunk;
}

/// A call of a script, to which arguments are added.
pub(super) struct Call {
    script: &'static Script,
    /// The key that it is routed by.
    key: String,
    pub command: Cmd,
}

impl Script {
    pub fn call(&'static self, keys: &[String]) -> Call {
        let mut command = cmd("EVALSHA");
        command.arg(&*self.hash).arg(keys.len()).arg(keys);
        Call { script: self, key: keys.first().cloned().unwrap_or_default(), command }
    }
}

impl Call {
    pub fn arg(mut self, arg: impl redis::ToRedisArgs) -> Self {
        self.command.arg(arg);
        self
    }

    pub async fn send(&self, connector: &Connector) -> Result<Value, StoreError> {
        self.retry_if_not_loaded(connector, || connector.send(&self.key, &self.command)).await
    }

    /// Runs `send`, and again after loading the script if the server did not have it.
    pub async fn retry_if_not_loaded<T, F: Future<Output = Result<T, Failure>>>(
        &self,
        connector: &Connector,
        send: impl Fn() -> F,
    ) -> Result<T, StoreError> {
        let reply = match send().await {
            Err(failure) if failure.code.as_deref() == Some("NOSCRIPT") => {
                connector
                    .send(&self.key, cmd("SCRIPT").arg("LOAD").arg(self.script.source))
                    .await?;
                send().await
            }
            reply => reply,
        };
        reply.map_err(|failure| match failure.code.as_deref() {
            Some("TOONEW") => StoreError::Misconfigured(failure.to_string().into()),
            _ => failure.error,
        })
    }
}
