//! Pausing a group, and waiting until it has no delivery running.

use std::time::Duration;

use cuestream_actors::runtime;

use super::group::Group;
use crate::{Error, Result, SeekReceipt};

const POLL_INTERVAL: Duration = Duration::from_millis(20);

impl Group {
    /// Pauses the group, and then waits until every running delivery has ended and its outcome is
    /// in Redis. No handler of the group has any further effect until it is resumed.
    ///
    /// An instance whose lease has expired is not awaited. A handler must not await this for its
    /// own group, as it would wait for itself.
    pub async fn pause_and_wait(&self) -> Result<SeekReceipt> {
        let receipt = self.pause().await?;
        self.wait_until_idle().await.map(|()| receipt)
    }

    /// The wait of [`pause_and_wait`](Self::pause_and_wait), for a group that is paused already.
    pub async fn wait_until_idle(&self) -> Result<()> {
        let group = self.clone();
        // The caller's executor may have no timers.
        let wait = async move {
            while !group.is_idle().await? {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
            Ok(())
        };
        runtime::shared().run_until_dropped(wait).await
    }

    async fn is_idle(&self) -> Result<bool> {
        let mut is_idle = true;
        for (id, state) in self.describe_partitions(None).await? {
            for member in state.iter_live_members() {
                let problem = match () {
                    () if !state.paused => {
                        "it is not paused, so deliveries may start at any time".into()
                    }
                    () if member.is_first_release => {
                        format!(
                            "it is paused, but its member {:?} runs a release that does not report when it is idle",
                            member.name
                        )
                    }
                    () => {
                        is_idle &= member.idle_in == Some(state.epoch_token.epoch);
                        continue;
                    }
                };
                return Err(Error::Invalid(format!("{id}: {problem}")));
            }
        }
        Ok(is_idle)
    }
}
