//! The formatter of an on-demand app, which works only while some edge has a subscriber.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use fanwire_cluster::Wanted;
use fanwire_log::IDLE_SAVE_INTERVAL;
use fanwire_model::Epoch;
use fanwire_task::retry_forever;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::{debug, info};

use super::Formatter;
use super::run::FormatterRun;
use crate::counts::Gauge;

impl Formatter {
    /// Of the journal from before a demand began, only the last `keep` is formatted.
    pub(super) async fn work_on_demand(
        &self,
        gauge: &Arc<Gauge>,
        journal: &Epoch,
        keep: Duration,
        stop: &CancellationToken,
    ) {
        let app = &self.assignment.app;
        while let Some(wanted) = stop.run_until_cancelled(self.control.wanted(app, None)).await {
            let changed = stop.child_token();
            let watch = async {
                changed.run_until_cancelled(self.control.wanted(app, Some(wanted))).await;
                changed.cancel();
            };
            let obey = async {
                match wanted {
                    Wanted::No => {
                        info!("asleep, since no edge has a subscriber");
                        changed.run_until_cancelled(self.sleep(gauge)).await;
                    }
                    Wanted::Perhaps => {
                        info!("awake, since the demand is unknown");
                        self.work(gauge, journal, &changed).await;
                    }
                    Wanted::Since { ms } => self.wake(gauge, journal, ms, keep, &changed).await,
                }
            };
            tokio::join!(watch, obey);
        }
    }

    /// Only keeps the checkpoint from expiring.
    async fn sleep(&self, gauge: &Gauge) -> Infallible {
        gauge.rest();
        loop {
            let saved_again = async {
                let Some(progress) = self.load(gauge.partition).await? else { return Ok(()) };
                self.save(gauge.partition, progress).await
            };
            if let Err(error) = saved_again.await {
                debug!(%error, "cannot save the checkpoint");
            }
            sleep(IDLE_SAVE_INTERVAL).await;
        }
    }

    async fn wake(
        &self,
        gauge: &Arc<Gauge>,
        journal: &Epoch,
        since_ms: i64,
        keep: Duration,
        stop: &CancellationToken,
    ) {
        let oldest_ms = since_ms.saturating_sub(keep.as_millis().try_into().unwrap_or(i64::MAX));
        let skip = retry_forever("wake", || async {
            Box::pin(FormatterRun::take_over(self, gauge, journal)).await?.skip_to(oldest_ms).await
        });
        let Some(partitions) = stop.run_until_cancelled(skip).await else { return };
        info!(since_ms, "awake for a subscriber");
        let announce = self.control.announce_awake(
            &self.assignment.app,
            gauge.partition,
            partitions,
            since_ms,
        );
        tokio::select! {
            () = self.work(gauge, journal, stop) => {}
            never = announce => match never {},
        }
    }
}
