//! Deleting a group, or a view with its snapshots.

use cuestream_actors::store::{GroupState, StoreResult, partition, views};

use super::group::Group;
use crate::{Error, GroupId, Result};

/// What [`Group::delete`] would remove.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct DeletePlan {
    /// The groups in Redis: one for each partition and, for a view, its registrations and the
    /// private groups of its replicas.
    pub groups: Vec<GroupId>,
    /// The members that hold a lease. While there is one, the deletion is refused.
    pub live_members: Vec<String>,
    /// How many entries are read and not settled.
    pub pending: u64,
    /// How many retries are waiting.
    pub retries: u64,
    /// How many dead letters there are.
    pub dead_letters: u64,
    /// How many snapshots there are.
    pub snapshots: u64,
}

impl Group {
    /// Computes what [`delete`](Self::delete) would remove, and changes nothing.
    pub async fn plan_delete(&self) -> Result<DeletePlan> {
        let mut plan = DeletePlan::default();
        for (group, state) in
            self.list_owned_groups(&mut plan.snapshots).await.map_err(Error::store(self.id()))?
        {
            plan.groups.push(group);
            plan.live_members.extend(state.iter_live_members().map(|member| member.name.clone()));
            plan.pending += state.consumers.iter().map(|consumer| consumer.pending).sum::<u64>();
            plan.retries += state.delayed + state.due;
            plan.dead_letters += state.dead;
        }
        plan.live_members.sort();
        plan.live_members.dedup();
        if plan.groups.is_empty() { Err(Error::NoSuchGroup(self.id().clone())) } else { Ok(plan) }
    }

    /// Deletes the group permanently, with its retries, its dead letters and, for a view, its
    /// snapshots. It then holds back no trim. The stream's entries stay.
    ///
    /// It is refused while an instance is running, which would only create the group again.
    pub async fn delete(&self) -> Result<DeletePlan> {
        let plan = self.plan_delete().await?;
        if !plan.live_members.is_empty() {
            let (id, members) = (self.id(), &plan.live_members);
            return Err(Error::Invalid(format!(
                "{id} is in use by {members:?}; stop those instances first"
            )));
        }
        // A view's first source goes last, so that an interrupted deletion can be repeated.
        for group in plan.groups.iter().rev() {
            self.backend.destroy_group(group).await.map_err(Error::store(group))?;
        }
        Ok(plan)
    }

    async fn list_owned_groups(
        &self,
        snapshot_count: &mut u64,
    ) -> StoreResult<Vec<(GroupId, GroupState)>> {
        let (store, mut groups) = (&*self.backend, Vec::new());
        for group in partition::list_groups(store, self.id()).await? {
            groups.extend(store.describe_group(&group, None).await?.map(|state| (group, state)));
        }
        if !groups.is_empty() {
            return Ok(groups);
        }
        groups = views::list_groups(store, self.id(), None).await?;
        let mut added = Vec::new();
        for (group, _) in groups.iter().filter(|(group, _)| group.is_registration()) {
            let catalog =
                store.read_registration(group).await?.map(|it| it.catalog).unwrap_or_default();
            *snapshot_count += catalog.snapshots.len() as u64;
            for key in catalog.config.sources.iter().filter(|key| *key != group.stream()) {
                added.extend(
                    views::list_groups(store, &GroupId::new(key, self.id().name()), None).await?,
                );
            }
        }
        groups.append(&mut added);
        Ok(groups)
    }
}
