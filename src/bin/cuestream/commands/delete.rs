//! `delete`: removing a group or a view, so that it holds back no trim.

use serde_json::json;

use crate::Context;
use crate::catalog::GroupName;
use crate::confirm::Confirmation;
use crate::display::{format_count, format_number};
use crate::error::{CliResult, ExitStatus};

#[derive(clap::Args)]
pub struct Delete {
    #[command(flatten)]
    name: GroupName,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Delete {
    pub async fn run(self, context: &Context) -> CliResult {
        let group = context.broker.group(&self.name.stream, &self.name.group);
        let plan = match group.plan_delete().await {
            Err(error @ cuestream::Error::NoSuchGroup(_)) => {
                return Err(self.name.find(&context.broker).await.err().unwrap_or(error.into()));
            }
            plan => plan?,
        };
        context.output.print_message(format!("Delete {}", group.id()));
        let counts = [
            ("Pending", plan.pending),
            ("Retries", plan.retries),
            ("Dead letters", plan.dead_letters),
            ("Snapshots", plan.snapshots),
        ];
        for (label, count) in counts {
            context.output.print_message(format!("  {label:<14}{}", format_number(count)));
        }
        if let Ok(info) = group.info_within(0).await {
            let foreign =
                Vec::from_iter(info.consumers.iter().filter(|it| it.foreign).map(|it| &it.name));
            if !foreign.is_empty() {
                crate::output::print_warning(format!(
                    "the consumers {foreign:?} belong to another library, and may still be running"
                ));
            }
        }
        if !plan.live_members.is_empty() {
            let members = format_count(plan.live_members.len() as u64, "live member");
            let message = format!(
                "it has {members}, so nothing has changed; stop {:?} first",
                plan.live_members
            );
            return Err(ExitStatus::Refused.with_message(message));
        }
        let is_confirmed = self.confirmation.confirm(context, "Delete it permanently?")?;
        if is_confirmed {
            group.delete().await?;
            context.output.print_message("Deleted. The stream's entries are unchanged.");
        }
        context.output.print_result(&json!({ "plan": plan, "deleted": is_confirmed }))
    }
}
