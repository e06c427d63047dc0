//! Classifies errors by what the caller may conclude from them.

use std::error::Error;
use std::fmt;

use cuestream_actors::{Cause, StoreError};
use redis::{RedisError, ServerError};

use super::address::Address;

/// In an "unknown command" error, this precedes the arguments, which may hold a password.
const ARGUMENT_ECHO: &str = ", with args";

/// A command that did not succeed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Failure {
    pub error: StoreError,
    /// The server's error code, such as `NOSCRIPT` or `NOGROUP`.
    pub code: Option<String>,
}

impl Failure {
    pub(super) fn unreachable(cause: impl Into<Cause>) -> Self {
        StoreError::Unreachable(cause.into()).into()
    }

    pub(super) fn interrupted(cause: impl Into<Cause>) -> Self {
        StoreError::Interrupted(cause.into()).into()
    }

    pub(super) fn misconfigured(cause: impl Into<Cause>) -> Self {
        StoreError::Misconfigured(cause.into()).into()
    }

    /// A reply to `command` of a shape that no supported server sends.
    pub(super) fn unreadable(server: &Address, command: &str) -> Self {
        Self::misconfigured(format!(
            "cannot parse the reply of {server} to {command}; check that it is Redis or Valkey"
        ))
    }

    /// Classifies an error reply.
    pub(super) fn from_reply(server: &Address, reply: &ServerError) -> Self {
        let code = get_code(reply);
        let hint = match code {
            "NOAUTH" | "WRONGPASS" => Some("check the user name and the password"),
            "NOPERM" => Some("allow the command and its keys in this user's ACL"),
            "WRONGTYPE" => Some("use another key, or delete the key of the other type"),
            "CROSSSLOT" => Some("give the keys the same {hash tag}"),
            _ => None,
        };
        let message = format!("Redis at {server} replied {}", quote_reply(reply));
        let error = match hint {
            Some(hint) => {
                StoreError::Misconfigured(wrap_reply(format!("{message}; {hint}"), reply))
            }
            None => StoreError::Refused(wrap_reply(message, reply)),
        };
        Self { error, code: Some(code.to_owned()) }
    }

    pub(super) fn is_misconfigured(&self) -> bool {
        matches!(self.error, StoreError::Misconfigured(_))
    }

    /// For the failure of a preparatory command, after which the caller's own was not sent.
    pub fn mark_unsent(self) -> Self {
        match self.error {
            StoreError::Interrupted(cause) | StoreError::Refused(cause) => Self::unreachable(cause),
            _ => self,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl Error for Failure {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.error.source()
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self { error, code: None }
    }
}

impl From<Failure> for StoreError {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

/// The code of an error reply. Some servers wrap the errors of a script's commands in `ERR`.
pub(super) fn get_code(reply: &ServerError) -> &str {
    const WRAPPED: [(&str, &str); 7] = [
        ("-READONLY ", "READONLY"),
        ("-OOM ", "OOM"),
        (": WRONGTYPE ", "WRONGTYPE"),
        (": NOGROUP ", "NOGROUP"),
        ("ACL failure in script", "NOPERM"),
        ("The user executing the script can't", "NOPERM"),
        ("no permissions to access", "NOPERM"),
    ];
    match (reply.code(), reply.details()) {
        ("ERR", Some(text)) => {
            let wrapped = WRAPPED.iter().find(|(pattern, _)| text.contains(pattern));
            wrapped.map_or("ERR", |(_, code)| code)
        }
        (code, _) => code,
    }
}

/// The text of an error reply, without any echo of the arguments.
pub(super) fn quote_reply(reply: &ServerError) -> String {
    let details = reply.details().unwrap_or_default();
    let details = details.split_once(ARGUMENT_ECHO).map_or(details, |(start, _)| start);
    format!("\"{} {}\"", reply.code(), details.trim_end())
}

/// `message` with `reply` as its source, unless `reply` echoes the arguments.
pub(super) fn wrap_reply(message: String, reply: &ServerError) -> Cause {
    match reply.details() {
        Some(details) if details.contains(ARGUMENT_ECHO) => message.into(),
        _ => Cause::new(message, RedisError::from(reply.clone())),
    }
}
