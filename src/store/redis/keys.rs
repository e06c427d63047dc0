//! The names of the keys that cuestream keeps beside a stream.

use cuestream_actors::GroupId;
use cuestream_actors::store::StreamKind;

use crate::connection::hash_tag;

/// A group's keys, in the order that `group.lua` takes them.
const GROUP_PARTS: [&str; 6] = ["state", "members", "log", "retry", "delayed", "dead"];

/// Names keys as `prefix:{tag}:group:part`, all in their stream's hash slot.
#[derive(Clone, Debug)]
pub(crate) struct Keys {
    pub prefix: String,
    /// Put before every stream's key, so that tests can share a server.
    pub namespace: String,
}

impl Keys {
    /// The key of a user's stream.
    pub fn stream(&self, stream: &str) -> String {
        format!("{}{stream}", self.namespace)
    }

    /// Writes each of a user's `arguments`, with the namespace before the key of a stream command.
    pub fn apply_namespace<'a>(
        &self,
        arguments: impl Iterator<Item = &'a [u8]>,
        mut write: impl FnMut(&[u8]),
    ) {
        let mut arguments = arguments.peekable();
        let name = arguments
            .peek()
            .filter(|_| !self.namespace.is_empty())
            .map(|name| name.to_ascii_uppercase());
        let key_index = match name.as_deref() {
            Some(b"XINFO" | b"XGROUP") => 2,
            Some([b'X', rest @ ..]) if !rest.starts_with(b"READ") => 1,
            _ => usize::MAX,
        };
        for (index, argument) in arguments.enumerate() {
            match index == key_index {
                true => write(&[self.namespace.as_bytes(), argument].concat()),
                false => write(argument),
            }
        }
    }

    /// A key that belongs to the stream as a whole.
    pub fn of_stream(&self, stream: &str, part: &str) -> String {
        let (prefix, key) = (&self.prefix, self.stream(stream));
        match hash_tag(&key) {
            tag if tag == key => format!("{prefix}:{{{tag}}}:{part}"),
            // Streams may share a tag, so the whole key is needed to distinguish them.
            tag => format!("{prefix}:{{{tag}}}:{key}:{part}"),
        }
    }

    /// A key of the group. With no `:` left in its name, no two groups can produce the same key.
    pub fn of_group(&self, group: &GroupId, part: &str) -> String {
        let name = group.name().replace('%', "%25").replace(':', "%3A");
        self.of_stream(group.stream(), &format!("{name}:{part}"))
    }

    pub fn of_kind(&self, kind: &StreamKind) -> String {
        match kind {
            StreamKind::Stream(stream) => self.stream(stream),
            StreamKind::Retries(group) => self.of_group(group, "retry"),
            StreamKind::Dead(group) => self.of_group(group, "dead"),
            StreamKind::Purged(group) => self.of_group(group, "purged"),
        }
    }

    /// The keys that every script for `group` declares.
    pub fn list_script_keys(&self, group: &GroupId) -> Vec<String> {
        let base = self.of_group(group, "");
        let mut keys = vec![self.stream(group.stream())];
        keys.extend(GROUP_PARTS.map(|part| format!("{base}{part}")));
        keys.extend(["instances", "trimmed"].map(|part| self.of_stream(group.stream(), part)));
        keys.push(base + "absent");
        keys
    }

    /// The user's name for the stream at `key`, unless that is one of cuestream's own.
    pub fn parse_stream_name<'a>(&self, key: &'a str) -> Option<&'a str> {
        let is_internal = key.strip_prefix(&self.prefix).is_some_and(|rest| rest.starts_with(":{"));
        key.strip_prefix(&self.namespace).filter(|_| !is_internal)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use redis::cluster_routing::Slot;

    fn create_keys() -> Keys {
        Keys { prefix: "cuestream".into(), namespace: String::new() }
    }

    proptest! {
        #![proptest_config(crate::create_seeded_config())]

        #[test]
        fn a_groups_keys_share_the_streams_slot(stream in "[a:{}%]{1,6}", name in "[a:{}%]{1,4}") {
            for key in create_keys().list_script_keys(&GroupId::new(&stream, &name)) {
                prop_assert_eq!(Slot::for_key(&key), Slot::for_key(&stream), "{}", key);
            }
        }
    }

    #[test]
    fn no_two_groups_share_a_key() {
        let streams = ["a", "a:b", "{a}", "{a}:b", "{a}b", "a}b", "a}:b"];
        let names = ["b", "c", "b:c", "b%3Ac", "{a}:b", "{a}"];
        let groups = streams.iter().flat_map(|stream| names.map(|name| GroupId::new(stream, name)));
        let states: std::collections::HashSet<_> =
            groups.map(|group| create_keys().of_group(&group, "state")).collect();
        assert_eq!(states.len(), streams.len() * names.len());
    }
}
