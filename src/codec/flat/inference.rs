//! Selects the representation of each field that is read without a type hint.
//!
//! serde buffers the input of tagged enums, untagged enums and flattened fields before it knows
//! their types. So the entry is decoded repeatedly, and each rejection changes the representation
//! of the one field that caused it. The number of attempts is linear in the number of fields for
//! each variant, and no combinations are enumerated.

use std::cell::Cell;
use std::collections::HashMap;
use std::mem::Discriminant;

use serde::de::Unexpected;

use super::error::{Actual, Rejection};
use super::probe::Probe;
use super::representation::{Representation, find_variant, is_json};
use super::tree::Node;

/// Maximum number of field reads for one entry, summed over all attempts.
const MAX_FIELD_READS: usize = 1 << 22;
/// A value of this many bytes counts as one more field read.
const BYTES_PER_READ: usize = 256;

#[derive(Debug, thiserror::Error)]
#[error("the entry has too many fields to infer their types; use a plain struct or a JSON payload")]
pub(super) struct TooManyFields;

type Result<T> = std::result::Result<T, TooManyFields>;

/// The result of decoding once with the current selections.
pub(super) struct Attempt<T> {
    /// The variant of the decoded value, or `None` if decoding failed.
    pub variant: Option<Discriminant<T>>,
    /// Includes those that serde discarded: one for each untagged variant that did not match.
    pub rejections: Vec<Rejection>,
}

pub(super) struct Inference<'a, T> {
    roots: &'a [Node<'a>],
    nodes: Vec<&'a Node<'a>>,
    decode: &'a dyn Fn() -> Attempt<T>,
    remaining_attempts: Cell<usize>,
    /// Fields are rejected in order, so the search for the next one starts here.
    last_rejected_index: Cell<usize>,
}

impl<'a, T> Inference<'a, T> {
    pub fn new(roots: &'a [Node<'a>], decode: &'a dyn Fn() -> Attempt<T>) -> Self {
        let mut nodes = Vec::new();
        roots.iter().for_each(|root| root.collect_into(&mut nodes));
        let reads: usize = nodes.iter().map(|node| 1 + node.value.len() / BYTES_PER_READ).sum();
        let remaining_attempts = Cell::new((MAX_FIELD_READS / reads.max(1)).max(16));
        Self { roots, nodes, decode, remaining_attempts, last_rejected_index: Cell::new(0) }
    }

    /// Whether `first` can stand: nothing was rejected, and no representation is provisional.
    pub fn is_final(&self, first: &Attempt<T>) -> bool {
        let is_provisional =
            |node: &&Node<'_>| node.selection.is_used.get() && node.value.is_empty();
        first.rejections.is_empty() && !self.nodes.iter().any(is_provisional)
    }

    /// Selects every representation. If the entry still does not decode, returns the invalid field.
    pub fn run(&self, first: Attempt<T>) -> Result<Option<&'a Node<'a>>> {
        let mut attempt = self.resolve(first)?;
        if attempt.variant.is_some() && self.unsplit_unread_branches(&attempt)? {
            attempt = self.resolve(self.run_attempt()?)?;
        }
        if attempt.variant.is_some() {
            return self.restore_empty_strings(&attempt).map(|()| None);
        }
        let Some(position) = attempt.rejections.len().checked_sub(1) else { return Ok(None) };
        let index = self.find_rejected_node(&attempt, position, |_| true)?;
        Ok(index.map(|index| self.nodes[index]))
    }

    fn run_attempt(&self) -> Result<Attempt<T>> {
        let remaining = self.remaining_attempts.get().checked_sub(1).ok_or(TooManyFields)?;
        self.remaining_attempts.set(remaining);
        Ok((self.decode)())
    }

    /// Runs an attempt in which `nodes` have these representations, and restores the previous ones.
    fn run_attempt_with<'n>(
        &self,
        changes: impl IntoIterator<Item = (&'n Node<'n>, Representation)>,
    ) -> Result<Attempt<T>> {
        let apply = |(node, new): (&'n Node<'n>, _)| (node, node.selection.current.replace(new));
        let previous = Vec::from_iter(changes.into_iter().map(apply));
        let attempt = self.run_attempt();
        previous.into_iter().for_each(|(node, old)| node.selection.current.set(old));
        attempt
    }

    fn get_selections(&self) -> Vec<Representation> {
        self.nodes.iter().map(|node| node.selection.current.get()).collect()
    }

    fn resolve(&self, first: Attempt<T>) -> Result<Attempt<T>> {
        let preferred = self.get_selections();
        let attempt = self.fix_rejections(first, &preferred)?;
        if attempt.variant.is_none() || self.get_selections() == preferred {
            return Ok(attempt);
        }
        self.restore_preferred(attempt, &preferred)
    }

    /// Fixes each rejection in turn, so an untagged enum gets the first variant that can match.
    fn fix_rejections(
        &self,
        mut attempt: Attempt<T>,
        preferred: &[Representation],
    ) -> Result<Attempt<T>> {
        let (mut position, mut tried) = (0, HashMap::<usize, Vec<Representation>>::new());
        while let Some(rejection) = attempt.rejections.get(position) {
            let has_choice = |index: usize| {
                let current = self.nodes[index].selection.current.get();
                let candidates = list_candidates(self.nodes[index], rejection);
                current != preferred[index] || candidates.iter().any(|other| *other != current)
            };
            let Some(index) = self.find_rejected_node(&attempt, position, has_choice)? else {
                (position, tried) = (position + 1, HashMap::new());
                continue;
            };
            let (node, node_tried) = (self.nodes[index], tried.entry(index).or_default());
            node_tried.push(node.selection.current.get());
            let mut candidates = list_candidates(node, rejection).into_iter();
            let mut next = candidates.find(|candidate| !node_tried.contains(candidate));
            // Unsplitting must not turn an invalid nested value into fields that are ignored.
            if next == Some(Representation::Unsplit)
                && !node.branch.as_ref().is_some_and(|branch| branch.has_name_conflict)
                && !self.probe_unsplit(node)?.get(position).is_some_and(is_probe_rejection)
            {
                next = None;
            }
            // An unknown variant keeps its name, which gives the clearest error.
            let is_variant = matches!(rejection, Rejection::Variant { .. });
            let fallback = if is_variant { Representation::Text } else { preferred[index] };
            node.selection.current.set(next.unwrap_or(fallback));
            if next.is_none() {
                (position, tried) = (position + 1, HashMap::new());
            }
            attempt = self.run_attempt()?;
        }
        Ok(attempt)
    }

    /// The index of the node that caused the rejection at `position`. It is `None` without a
    /// search if no node that could have caused it `is_relevant`.
    fn find_rejected_node(
        &self,
        attempt: &Attempt<T>,
        position: usize,
        is_relevant: impl Fn(usize) -> bool,
    ) -> Result<Option<usize>> {
        let (rejection, start) = (&attempt.rejections[position], self.last_rejected_index.get());
        let indexes = (start..self.nodes.len()).chain(0..start);
        let suspects =
            Vec::from_iter(indexes.filter(|&index| may_cause(self.nodes[index], rejection)));
        if !suspects.iter().any(|&index| is_relevant(index)) {
            return Ok(None);
        }
        for &index in &suspects {
            if suspects.len() == 1 || self.is_cause(self.nodes[index], rejection, position)? {
                self.last_rejected_index.set(index);
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    /// Tells the rejected field from other fields with the same value.
    fn is_cause(&self, node: &Node<'_>, rejection: &Rejection, position: usize) -> Result<bool> {
        let replace = |replacement| {
            let attempt = self.run_attempt_with([(node, replacement)])?;
            Ok(attempt.rejections.into_iter().nth(position))
        };
        Ok(match rejection {
            // An earlier field of the same type would have rejected the value itself.
            Rejection::Value { expected, .. } => {
                let actual = Actual::Other(Unexpected::NewtypeStruct);
                let of_probe = Rejection::Value { actual, expected: expected.clone() };
                replace(Representation::Probe(Probe::NEWTYPE))? == Some(of_probe)
            }
            Rejection::Variant { variants, .. } => {
                let of_probe = Rejection::Variant { name: "\0".into(), variants };
                replace(Representation::Variant("\0"))? == Some(of_probe)
            }
            Rejection::Field(_) | Rejection::Other => true,
        })
    }

    /// Reverts each change without which no fewer fields are read. `007` thus stays a string for
    /// a type that takes both a number and a string.
    fn restore_preferred(
        &self,
        mut attempt: Attempt<T>,
        preferred: &[Representation],
    ) -> Result<Attempt<T>> {
        let resolved = self.get_selections();
        let changed = Vec::from_iter(
            (0..resolved.len()).filter(|&index| resolved[index] != preferred[index]),
        );
        let select = |indexes: &[usize], from: &[Representation]| {
            indexes.iter().for_each(|&index| self.nodes[index].selection.current.set(from[index]));
        };
        let individually = changed.chunks(1).filter(|_| changed.len() > 1);
        let mut read_nodes = None;
        for indexes in std::iter::once(&changed[..]).chain(individually) {
            select(indexes, preferred);
            let reverted = self.run_attempt()?;
            let mut is_accepted = reverted.variant.is_some();
            if is_accepted && reverted.rejections != attempt.rejections {
                if read_nodes.is_none() {
                    select(indexes, &resolved);
                    read_nodes = Some(self.list_read_nodes(&attempt)?);
                    select(indexes, preferred);
                }
                for node in read_nodes.iter().flatten() {
                    is_accepted = is_accepted && self.is_read(node, &reverted)?;
                }
            }
            match is_accepted {
                true if indexes.len() == changed.len() => return Ok(reverted),
                true => attempt = reverted,
                false => select(indexes, &resolved),
            }
        }
        Ok(attempt)
    }

    fn list_read_nodes(&self, attempt: &Attempt<T>) -> Result<Vec<&'a Node<'a>>> {
        let mut read_nodes = Vec::new();
        for &node in self.nodes.iter().filter(|node| node.selection.is_used.get()) {
            read_nodes.extend(self.is_read(node, attempt)?.then_some(node));
        }
        Ok(read_nodes)
    }

    /// Whether the successful `attempt` read `node` into a concrete type.
    fn is_read(&self, node: &Node<'_>, attempt: &Attempt<T>) -> Result<bool> {
        let probed = self.run_attempt_with([(node, Representation::Probe(Probe::LIST))])?;
        Ok(probed.variant != attempt.variant || probed.rejections.len() != attempt.rejections.len())
    }

    /// The rejections when `branch` is unsplit and a probe replaces each of its fields.
    fn probe_unsplit(&self, branch: &Node<'_>) -> Result<Vec<Rejection>> {
        let probe = Representation::Probe(Probe::NEWTYPE);
        let probes = branch.get_unsplit().iter().map(|leaf| (leaf, probe));
        Ok(self.run_attempt_with(probes.chain([(branch, Representation::Unsplit)]))?.rejections)
    }

    /// Keeps dotted names whole for a map or a renamed field. Returns whether any changed.
    fn unsplit_unread_branches(&self, attempt: &Attempt<T>) -> Result<bool> {
        let mut unread = Vec::new();
        for root in self.roots.iter().filter(|root| root.branch.is_some()) {
            if root.selection.is_used.get()
                && root.selection.current.get() != Representation::Unsplit
                && !self.is_read(root, attempt)?
                && self.probe_unsplit(root)?.iter().any(is_probe_rejection)
            {
                unread.push(root);
            }
        }
        unread.iter().for_each(|root| root.selection.current.set(Representation::Unsplit));
        Ok(!unread.is_empty())
    }

    /// An empty value is `None` for an `Option`, but an empty string for a dynamic type.
    fn restore_empty_strings(&self, attempt: &Attempt<T>) -> Result<()> {
        for &node in self.nodes.iter().filter(|node| node.value.is_empty()) {
            if node.selection.is_used.get()
                && node.selection.current.get() == Representation::Null
                && !self.is_read(node, attempt)?
                && self.run_attempt_with([(node, Representation::Text)])?.variant == attempt.variant
            {
                node.selection.current.set(Representation::Text);
            }
        }
        Ok(())
    }
}

fn is_probe_rejection(rejection: &Rejection) -> bool {
    matches!(rejection, Rejection::Value { actual: Actual::Other(Unexpected::NewtypeStruct), .. })
}

/// Whether `rejection` describes `node` in its current representation.
fn may_cause(node: &Node<'_>, rejection: &Rejection) -> bool {
    let actual = match rejection {
        Rejection::Value { actual, .. } => actual.as_unexpected(),
        Rejection::Variant { name, .. } => Unexpected::Str(name),
        Rejection::Field(name) => {
            let mut names = node.get_unsplit().iter().flat_map(|leaf| [leaf.key, node.key]);
            return names.any(|key| key == name.as_bytes());
        }
        Rejection::Other => return false,
    };
    node.selection.is_used.get() && node.selection.current.get().matches(node.value, actual)
}

/// The representations of `node` that may resolve `rejection`, in the order in which to try them.
fn list_candidates(node: &Node<'_>, rejection: &Rejection) -> Vec<Representation> {
    match (&node.branch, rejection) {
        (Some(branch), _) => {
            let list = branch.sort_by_index().map(|_| Representation::List);
            list.into_iter().chain([Representation::Map, Representation::Unsplit]).collect()
        }
        (None, Rejection::Variant { name, variants }) => {
            let variant = find_variant(name.trim(), variants).map(Representation::Variant);
            variant.into_iter().chain(is_json(node.value).then_some(Representation::Json)).collect()
        }
        (None, _) => Representation::list_all(node.value),
    }
}
