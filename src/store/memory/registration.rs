//! The registration of a view in memory. Each method mirrors a Lua script.

use cuestream_actors::GroupId;
use cuestream_actors::store::{CatalogUpdate, Fenced, Registration};

use super::Data;
use super::group::Group;
use super::stream::Stream;

impl Group {
    pub fn read_registration(&self, stream: &Stream) -> Registration {
        Registration {
            group_state: self.describe(stream, None),
            catalog: self.catalog.clone(),
            revision: self.revision.clone(),
            chunk_count: self.chunks.len() as u64,
        }
    }
}

impl Data {
    /// `None` if the registration is missing, or the update's fence or chunks are.
    pub(super) fn update_catalog(
        &mut self,
        view: &GroupId,
        update: &CatalogUpdate,
    ) -> Option<Fenced<()>> {
        let is_fence_valid = update.fence.as_ref().is_none_or(|fence| {
            self.find_group(&fence.group).is_some_and(|(reader, _)| {
                reader.is_live(&fence.member) && reader.source.cursor >= fence.position
            })
        });
        let (group, stream) = self.find_group(view)?;
        if group.revision == update.revision {
            return Some(Fenced::Done(()));
        }
        let first = stream.describe().first;
        if group.revision != update.follows
            || update.max_first.is_some_and(|max| first.is_none_or(|id| id > max))
        {
            return Some(Fenced::Stale);
        }
        let (id, chunk_count) = update.chunks.unwrap_or_default();
        let has_chunks = (0..chunk_count).all(|index| group.chunks.contains_key(&(id, index)));
        (is_fence_valid && has_chunks).then(|| {
            (group.catalog, group.revision) = (update.catalog.clone(), update.revision.clone());
            group.source.cursor = update.cursor;
            Fenced::Done(())
        })
    }
}
