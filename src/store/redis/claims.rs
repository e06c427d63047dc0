//! Taking over pending entries.
//!
//! The script moves only their pending records. Reading the entries as a range costs the server
//! a tenth of what `XCLAIM` takes to look each one up and pass it through Lua.

use cuestream_actors::store::{
    CLAIM_ALONE_AFTER, CLAIM_SCAN_LIMIT, ClaimReply, ClaimRequest, Fenced, Store, StoreResult,
};
use cuestream_actors::{GroupId, ReadSource};
use serde_json::json;

use super::commands::MAX_IDS;
use super::replies::{self, fenced, typed};
use super::{RedisStore, scripts, wire};

impl RedisStore {
    pub(super) async fn send_claim(
        &self,
        group: &GroupId,
        request: &ClaimRequest,
    ) -> StoreResult<Fenced<ClaimReply>> {
        let arguments = wire::encode_request([json!({
            "member": request.member,
            "token": request.token.0,
            "holder": request.holder,
            "retry": request.read_source == ReadSource::Retry,
            "first": request.range.after.next(),
            "through": request.range.through,
            "limit": request.limit.min(MAX_IDS),
            "scan_limit": CLAIM_SCAN_LIMIT,
            "min_idle": wire::millis(request.min_idle),
            "abandoned": request.abandoned,
            "alone_after": CLAIM_ALONE_AFTER,
        })]);
        let reply = self.run_script(&scripts::CLAIM, group, arguments).await?;
        let (deliveries, ids, dropped_count, next): (_, String, u64, Option<Vec<u8>>) =
            match fenced(reply, typed)? {
                Fenced::Done(reply) => reply,
                Fenced::Stale => return Ok(Fenced::Stale),
                Fenced::Gone => return Ok(Fenced::Gone),
            };
        let ids = ids.split_ascii_whitespace().map(|text| replies::id(text.as_bytes()));
        let mut ids: Vec<_> = ids.collect::<StoreResult<_>>()?;
        let records =
            self.fetch_entries(group, request.read_source, &ids, request.max_bytes).await?;
        // 6.2 claims entries that have been trimmed, and any server may have trimmed some since.
        ids.retain(|id| records.binary_search_by_key(id, |record| record.id).is_err());
        let next = next.as_deref().map(replies::id).transpose()?;
        Ok(Fenced::Done(ClaimReply { records, deliveries, trimmed_ids: ids, dropped_count, next }))
    }
}
