//! The commands that are sent for every entry, built without needless allocation.

use cuestream_actors::{EntryId, Fields, TrimLimit};
use redis::{Cmd, RedisWrite, ToRedisArgs};

/// Lua can pass this many ids to one command.
pub(super) const MAX_IDS: usize = 1000;

/// An id as an argument.
pub(super) struct Id(pub EntryId);

impl Id {
    pub fn spell<T>(&self, read: impl FnOnce(&[u8]) -> T) -> T {
        self.0.with_text(read)
    }
}

impl ToRedisArgs for Id {
    fn write_redis_args<W: ?Sized + RedisWrite>(&self, out: &mut W) {
        self.spell(|text| out.write_arg(text));
    }
}

/// Reads up to `limit` entries, from `first` to `last` inclusive.
pub(super) fn build_range(key: &str, first: EntryId, last: EntryId, limit: usize) -> Cmd {
    let mut range = redis::cmd("XRANGE");
    range.arg(key).arg(Id(first)).arg(Id(last)).arg("COUNT").arg(limit);
    range
}

/// The arguments of one `XADD`.
pub(super) struct Append<'a> {
    pub key: &'a str,
    /// As `RedisStore::resolve_trim_limit` returned it. An unresolved `Age` trims nothing.
    pub cap: Option<TrimLimit>,
    pub id: Option<EntryId>,
    pub fields: &'a Fields,
}

impl Append<'_> {
    /// The number of arguments, without the command's name.
    pub fn arguments(&self) -> usize {
        let trims = matches!(self.cap, Some(TrimLimit::Length(_) | TrimLimit::Since(_)));
        2 + 3 * usize::from(trims) + 2 * self.fields.iter().count()
    }

    #[inline]
    pub fn for_each_argument(&self, mut write: impl FnMut(&[u8])) {
        self.for_each_option(&mut write);
        self.for_each_field_item(write);
    }

    /// The arguments that precede the fields.
    #[inline]
    pub fn for_each_option(&self, mut write: impl FnMut(&[u8])) {
        write(self.key.as_bytes());
        // Without `~`, Redis 6.2.6 also removes newer entries that follow a gap of 25 days.
        match self.cap {
            Some(TrimLimit::Length(length)) => {
                for argument in ["MAXLEN", "~", itoa::Buffer::new().format(length)] {
                    write(argument.as_bytes());
                }
            }
            Some(TrimLimit::Since(id)) => {
                write(b"MINID");
                write(b"~");
                Id(id).spell(&mut write);
            }
            Some(TrimLimit::Age(_)) | None => {}
        }
        match self.id {
            Some(id) => Id(id).spell(&mut write),
            None => write(b"*"),
        }
    }

    #[inline]
    pub fn for_each_field_item(&self, mut write: impl FnMut(&[u8])) {
        for (name, value) in self.fields.iter() {
            write(name);
            write(value);
        }
    }

    pub fn command(&self) -> Cmd {
        let bytes = 64 + self.key.len() + self.fields.packed().len();
        let mut command = Cmd::with_capacity(1 + self.arguments(), bytes);
        command.arg("XADD");
        self.for_each_argument(|argument| command.write_arg(argument));
        command
    }
}
