//! Where the load is, and moving it between edges.

use std::collections::BTreeMap;

use fanwire_model::wire::ErrorCode;
use fanwire_proto::command::Command;
use fanwire_proto::{
    ChannelLoad, Drain, DrainRequest, ListBusiest, ListBusiestReply, ListBusiestRequest, Outcome,
    RebalanceReply, RebalanceRequest, Shed, UndrainRequest,
};
use tracing::info;

use super::{Admin, Poll, Result, ask, check_limit};

const DEFAULT_CHANNELS: u32 = 20;
const DEFAULT_REBALANCE_WINDOW_MS: u64 = 60_000;
const MAX_WINDOW_MS: u64 = 3_600_000;

impl Admin {
    pub async fn list_busiest(&self, request: ListBusiestRequest) -> Result<ListBusiestReply> {
        let limit = check_limit(request.limit.unwrap_or(DEFAULT_CHANNELS))?;
        let command = Command::ListBusiest(ListBusiest { limit: limit as u32 });
        let Poll { outcome, answers } = self.ask_every_edge(command).await;
        let mut merged = BTreeMap::<_, ChannelLoad>::new();
        for load in answers.into_iter().flat_map(|(_, answer)| answer.channels) {
            // Every edge reads the same messages, and has subscribers of its own.
            merged
                .entry((load.app.clone(), load.channel.clone()))
                .and_modify(|total| {
                    total.messages_per_second =
                        total.messages_per_second.max(load.messages_per_second);
                    total.subscribers += load.subscribers;
                })
                .or_insert(load);
        }
        let mut channels = Vec::from_iter(merged.into_values());
        channels.sort_by(|a, b| b.messages_per_second.total_cmp(&a.messages_per_second));
        channels.truncate(limit);
        Ok(ListBusiestReply { outcome: Some(outcome), channels })
    }

    pub async fn drain(&self, DrainRequest { node, window_ms }: DrainRequest) -> Result<Outcome> {
        let window_ms = window_ms.map(check_window).transpose()?;
        self.order_drain(&node, Drain { window_ms, cancel: false }).await
    }

    pub async fn undrain(&self, UndrainRequest { node }: UndrainRequest) -> Result<Outcome> {
        self.order_drain(&node, Drain { window_ms: None, cancel: true }).await
    }

    pub async fn rebalance(&self, request: RebalanceRequest) -> Result<RebalanceReply> {
        let window_ms = check_window(request.window_ms.unwrap_or(DEFAULT_REBALANCE_WINDOW_MS))?;
        let mut loads = Vec::new();
        for edge in self.linked().await.edges() {
            let status = edge.status();
            if status.ready && !status.draining {
                loads.push((edge, status.connections));
            }
        }
        let total: u64 = loads.iter().map(|(_, connections)| connections).sum();
        let mean = total.div_ceil(loads.len().max(1) as u64);
        // An edge with no excess is told too, which ends any shedding that it has left over.
        let orders = loads.into_iter().map(|(edge, connections)| {
            (edge, Command::Shed(Shed { connections: connections.saturating_sub(mean), window_ms }))
        });
        let Poll { outcome, answers } = ask(orders.collect()).await;
        info!(mean, connections = outcome.connections, window_ms, "rebalancing");
        let shedding = answers.into_iter().map(|(node, answer)| (node, answer.affected));
        let shedding = shedding.filter(|(_, connections)| *connections > 0).collect();
        Ok(RebalanceReply { outcome: Some(outcome), mean, shedding })
    }

    async fn order_drain(&self, node: &str, drain: Drain) -> Result<Outcome> {
        let mut edges = self.linked().await.edges();
        edges.retain(|edge| edge.hello.id == node);
        if edges.is_empty() {
            let why = format!("no edge with the id `{node}` is linked to this coordinator");
            return Err(ErrorCode::NotFound.because(why));
        }
        info!(node, "{} an edge", if drain.cancel { "undraining" } else { "draining" });
        let orders = edges.into_iter().map(|edge| (edge, Command::Drain(drain)));
        Ok(ask(orders.collect()).await.outcome)
    }
}

fn check_window(window_ms: u64) -> Result<u64> {
    if window_ms > MAX_WINDOW_MS {
        return Err(ErrorCode::BadRequest.because("a window is at most an hour"));
    }
    Ok(window_ms)
}
