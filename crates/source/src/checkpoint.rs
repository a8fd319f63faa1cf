//! What a source keeps in Fanwire's own log about how far it has read.

use fanwire_log::{Checkpoint, Entry, Record};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::JournalSink;

impl JournalSink {
    /// `None` also if it was saved by a source of another type.
    pub(super) async fn load_checkpoint<T: DeserializeOwned>(&self) -> anyhow::Result<Option<T>> {
        let saved = self.log.load_checkpoint(&self.checkpoint_name(), &self.topic, 0).await?;
        Ok(saved.and_then(|saved| serde_json::from_str(&saved.state).ok()))
    }

    pub(super) async fn save_checkpoint(&self, state: &impl Serialize) -> anyhow::Result<()> {
        let checkpoint = Checkpoint { offset: 0, state: serde_json::to_string(state)? };
        Ok(self.log.save_checkpoint(&self.checkpoint_name(), &self.topic, 0, &checkpoint).await?)
    }

    /// The last record of each partition, for a source that has no checkpoint. `None` if the
    /// journal was never written.
    pub(super) async fn last_entries(&self) -> fanwire_log::Result<Option<Vec<Entry>>> {
        let extent = self.log.extent(&self.topic).await?;
        let mut entries = Vec::new();
        for (partition, end) in extent.end.iter().filter(|&(it, end)| end > extent.start.get(it)) {
            let last = self.log.fetch_stored(&self.topic, &extent.epoch, partition, end - 1, 1);
            entries.extend(last.await?.entries);
        }
        Ok((!extent.is_unwritten()).then_some(entries))
    }

    /// Tells subscribers that the source's messages may have a hole here.
    pub(super) async fn mark_gap(&self) -> fanwire_log::Result<()> {
        self.intake.counts.gaps.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        let (writer, mark) = (self.log.relay_writer()?, Record { gap: true, ..<_>::default() });
        writer.append(&self.topic, 0, mark).await?.await.map(drop)
    }

    /// On Kafka, a consumer group.
    fn checkpoint_name(&self) -> String {
        format!("{}.position", self.topic)
    }
}
