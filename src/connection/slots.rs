//! Hash slots, and which primary holds each.

use std::collections::HashSet;
use std::sync::LazyLock;

use redis::{FromRedisValue, Value};

use super::address::Address;

const SLOTS: u16 = 16_384;

/// The part of a key that decides its slot.
fn get_hashed_part(key: &str) -> &str {
    let tag = key.split_once('{').and_then(|(_, rest)| rest.split_once('}'));
    tag.map(|(tag, _)| tag).filter(|tag| !tag.is_empty()).unwrap_or(key)
}

pub(super) fn compute_slot(key: &str) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(get_hashed_part(key).as_bytes()) % SLOTS
}

/// Text that, between a key's first braces, puts that key in the slot of `key`.
pub(crate) fn hash_tag(key: &str) -> String {
    let part = get_hashed_part(key);
    if !part.is_empty() && !part.contains('}') {
        return part.to_owned();
    }
    // Such text is not a valid tag, so a number with the same slot is substituted.
    SLOT_TAGS[usize::from(compute_slot(key))].to_string()
}

/// The smallest number that hashes to each slot. Every command needs one, and a search is slow.
static SLOT_TAGS: LazyLock<Vec<u32>> = LazyLock::new(|| {
    let (mut numbers, mut digits) = (vec![0; 16_384], itoa::Buffer::new());
    // These reach every slot.
    for number in (0..=109_757).rev() {
        numbers[usize::from(compute_slot(digits.format(number)))] = number;
    }
    numbers
});

/// The primary of each slot. Without a cluster, one primary holds them all.
pub(super) struct SlotMap {
    /// The first slot of each range and its primary. In order, and never empty.
    ranges: Vec<(u16, Address)>,
    /// Primaries and replicas, once each.
    pub members: Vec<Address>,
}

impl SlotMap {
    pub fn single(primary: Address) -> Self {
        Self { ranges: vec![(0, primary.clone())], members: vec![primary] }
    }

    /// Reads the reply of `source` to `CLUSTER SLOTS`. Returns nothing if it assigns no slot.
    pub fn parse(reply: &Value, source: &Address) -> Option<Self> {
        let number = |value| u16::from_redis_value_ref(value).ok();
        let address = |node: &Value| {
            let [host, port, ..] = node.as_sequence()? else { return None };
            let host = String::from_redis_value_ref(host).unwrap_or_default();
            Some(source.resolve_peer(&host, u16::from_redis_value_ref(port).ok()?))
        };
        let (mut ranges, mut members) = (Vec::new(), Vec::new());
        for row in reply.as_sequence()? {
            let [first, _last, nodes @ ..] = row.as_sequence()? else { return None };
            ranges.push((number(first)?, address(nodes.first()?)?));
            members.extend(nodes.iter().filter_map(address));
        }
        ranges.sort_by_key(|(first, _)| *first);
        (!ranges.is_empty()).then(|| Self { ranges, members: deduplicate(members) })
    }

    /// The primary for `key`. For an unassigned slot it is the primary of an adjacent range,
    /// which replies with an error.
    pub fn get_primary(&self, key: &str) -> &Address {
        if let [(_, only)] = &self.ranges[..] {
            return only;
        }
        let slot = compute_slot(key);
        let after = self.ranges.partition_point(|(first, _)| *first <= slot);
        &self.ranges[after.saturating_sub(1)].1
    }

    pub fn list_primaries(&self) -> Vec<Address> {
        deduplicate(self.ranges.iter().map(|(_, primary)| primary.clone()))
    }
}

pub(super) fn deduplicate(addresses: impl IntoIterator<Item = Address>) -> Vec<Address> {
    addresses.into_iter().collect::<HashSet<_>>().into_iter().collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use redis::cluster_routing::Slot;

    use super::*;

    proptest! {
        #[test]
        fn a_tagged_key_shares_the_slot_of_any_key(key in "[ab{}é]{0,6}") {
            let tagged = format!("prefix:{{{}}}:{key}", hash_tag(&key));
            prop_assert_eq!(Slot::for_key(&tagged), Slot::for_key(&key));
            prop_assert_eq!(Slot::new(compute_slot(&key)), Some(Slot::for_key(&key)));
        }
    }
}
