//! What a config has archived.

use fanwire_config::Config;
use fanwire_store::{Stream, StreamKind};

/// Each source's journal, and each app's topic unless the app is on demand.
pub fn archived_streams(config: &Config) -> impl Iterator<Item = Stream> {
    let journals = config.sources.iter().map(|(name, source)| {
        let (name, topic) = (name.clone(), source.journal.name.clone());
        Stream { kind: StreamKind::Raw, name, topic, history: source.history, ttl: None }
    });
    let apps = config.apps.iter().filter(|(_, app)| !app.on_demand).map(|(name, app)| {
        let (name, topic) = (name.clone(), app.topic.name.clone());
        Stream { kind: StreamKind::App, name, topic, history: app.history, ttl: app.ttl }
    });
    journals.chain(apps)
}
