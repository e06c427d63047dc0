//! An entry's fields as a tree, in which dotted names such as `items.[0].name` are nested.

use std::collections::{HashMap, HashSet};

use super::representation::{Representation, Selection};

/// Below this depth, the rest of a name is not split.
const MAX_DEPTH: usize = 16;

/// A field, or the fields whose names share their first segment.
pub(super) struct Node<'de> {
    /// The name within the parent.
    pub key: &'de [u8],
    /// The name within the entry.
    pub path: &'de [u8],
    /// Empty for a branch.
    pub value: &'de [u8],
    pub branch: Option<Branch<'de>>,
    pub selection: Selection,
}

pub(super) struct Branch<'de> {
    pub children: Vec<Node<'de>>,
    /// The same fields, under their dotted names.
    pub unsplit: Vec<Node<'de>>,
    /// Whether another field is named exactly as the branch: `error` beside `error.code`.
    pub has_name_conflict: bool,
}

/// A field, with the part of its name that is not yet split.
#[derive(Clone, Copy)]
struct Field<'de> {
    name: &'de [u8],
    suffix: &'de [u8],
    value: &'de [u8],
}

/// Whether `name` may have more than one segment.
#[inline]
pub(super) fn has_separator(name: &[u8]) -> bool {
    name.iter().any(is_separator)
}

#[inline]
fn is_separator(byte: &u8) -> bool {
    matches!(byte, b'.' | b'[')
}

/// Splits `a.b`, `a[0]` or `[a.b].c` into the first segment, without brackets, and the rest.
fn split_segment(name: &[u8]) -> (&[u8], &[u8]) {
    if let [b'[', inner @ ..] = name {
        let is_end =
            |&index: &usize| inner[index] == b']' && inner.get(index + 1).is_none_or(is_separator);
        if let Some(end) = (0..inner.len()).find(is_end) {
            return (&inner[..end], &inner[end + 1..]);
        }
    }
    match name.iter().position(is_separator) {
        Some(end) if end > 0 && end + 1 < name.len() => name.split_at(end),
        _ => (name, &[]),
    }
}

pub(super) fn build_tree<'de>(
    fields: impl Iterator<Item = (&'de [u8], &'de [u8])>,
) -> Vec<Node<'de>> {
    let fields = fields.map(|(name, value)| Field { name, suffix: name, value });
    build_level(&Vec::from_iter(fields), 0)
}

fn build_level<'de>(fields: &[Field<'de>], depth: usize) -> Vec<Node<'de>> {
    let (mut nodes, mut branch_fields) = (Vec::new(), HashMap::<_, Vec<_>>::new());
    for &field in fields {
        let (key, rest) = split_segment(field.suffix);
        // Spring records the Java class of each nested object.
        if rest == b"._class" && depth > 0 {
            continue;
        }
        if rest.is_empty() && depth > 0 {
            nodes.push(Node::new_leaf(key, field));
        } else if rest.is_empty() || rest == b"._class" || depth == MAX_DEPTH {
            nodes.push(Node::new_leaf(field.suffix, field));
        } else {
            branch_fields.entry(key).or_default().push((field, rest));
        }
    }
    if branch_fields.is_empty() {
        return nodes;
    }
    // A branch precedes a leaf of the same name, so a type rejects it before it is a duplicate.
    let mut leaves = nodes.into_iter().peekable();
    let mut nodes = Vec::new();
    for field in fields {
        let key = split_segment(field.suffix).0;
        let leaf = leaves.next_if(|leaf| std::ptr::eq(leaf.path, field.name));
        nodes.extend(
            branch_fields.remove(key).map(|members| Node::new_branch(key, &members, depth)),
        );
        nodes.extend(leaf);
    }
    let leaves = nodes.iter().filter(|node| node.branch.is_none());
    let leaf_keys: HashSet<_> = leaves.map(|leaf| leaf.key).collect();
    for node in &mut nodes {
        if let Some(branch) = &mut node.branch {
            branch.has_name_conflict = leaf_keys.contains(node.key);
        }
    }
    nodes
}

impl<'de> Node<'de> {
    fn new_leaf(key: &'de [u8], Field { name, value, .. }: Field<'de>) -> Self {
        let selection = Selection::new(Representation::infer(value));
        Self { key, path: name, value, branch: None, selection }
    }

    /// Each of `members` comes with the rest of its name after `key`. There is at least one.
    fn new_branch(key: &'de [u8], members: &[(Field<'de>, &'de [u8])], depth: usize) -> Self {
        let nested = members.iter().map(|&(field, rest)| Field {
            suffix: rest.strip_prefix(b".").unwrap_or(rest),
            ..field
        });
        let nested = Vec::from_iter(nested);
        let unsplit = members.iter().map(|&(field, _)| Self::new_leaf(field.suffix, field));
        let branch = Branch {
            children: build_level(&nested, depth + 1),
            unsplit: unsplit.collect(),
            has_name_conflict: false,
        };
        let is_list = nested.iter().all(|field| field.suffix.starts_with(b"["))
            && branch.sort_by_index().is_some();
        let selection =
            Selection::new(if is_list { Representation::List } else { Representation::Map });
        let (first, rest) = members[0];
        let path = &first.name[..first.name.len() - rest.len()];
        Self { key, path, value: &[], branch: Some(branch), selection }
    }

    /// The fields of a branch under their dotted names. A leaf has none.
    pub fn get_unsplit(&self) -> &[Self] {
        self.branch.as_ref().map_or(&[], |branch| &branch.unsplit)
    }

    /// Appends this node and all below it to `nodes`.
    pub fn collect_into<'a>(&'a self, nodes: &mut Vec<&'a Self>) {
        nodes.push(self);
        if let Some(branch) = &self.branch {
            branch.children.iter().chain(&branch.unsplit).for_each(|node| node.collect_into(nodes));
        }
    }
}

impl<'de> Branch<'de> {
    /// The children in list order, if their keys are exactly the indexes from zero.
    pub fn sort_by_index(&self) -> Option<Vec<&Node<'de>>> {
        let mut elements = vec![None; self.children.len()];
        for child in &self.children {
            let index: usize = str::from_utf8(child.key).ok()?.parse().ok()?;
            *elements.get_mut(index)? = Some(child);
        }
        elements.into_iter().collect()
    }
}
