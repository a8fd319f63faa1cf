//! The apps that this edge serves, and who may do what in them.

use std::time::Instant;

use fanwire_config::Config;
use fanwire_model::wire::{ErrorCode, Refusal};
use fanwire_model::{Address, Claims, Template, TopicSpec};
use fanwire_store::{Stream, StreamKind};

use crate::fanout::AppId;
use crate::rate::PublishRate;

pub struct App {
    pub id: AppId,
    pub topic: TopicSpec,
    pub stream: Stream,
    public: bool,
    subscribe: Vec<Template>,
    publish: Vec<Template>,
    publish_rate: PublishRate,
}

/// Sorted by name.
pub struct Apps(Vec<App>);

impl Apps {
    pub fn new(config: &Config) -> Self {
        let apps = config.apps.iter().enumerate().map(|(id, (name, app))| App {
            id,
            topic: config.topic_spec(&app.topic),
            stream: Stream {
                kind: StreamKind::App,
                name: name.clone(),
                topic: app.topic.name.clone(),
                history: app.history,
                ttl: app.ttl,
            },
            public: app.public,
            subscribe: app.subscribe.clone(),
            publish: app.publish.clone(),
            publish_rate: PublishRate::new(app.publish_rate),
        });
        Self(apps.collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = &App> {
        self.0.iter()
    }

    /// The app and address of `to`, if a client with these claims may read all of it.
    pub fn for_subscribing(
        &self,
        to: &str,
        claims: Option<&Claims>,
    ) -> Result<(&App, Address), Refusal> {
        let (app, address) = self.resolve(to)?;
        if !app.public {
            require_grant("subscribe", &app.subscribe, claims, &address)?;
        }
        Ok((app, address))
    }

    /// The app and channel of `to`, if a client with these claims may write to it.
    pub fn for_publishing(
        &self,
        to: &str,
        claims: Option<&Claims>,
    ) -> Result<(&App, String), Refusal> {
        let (app, address) = self.resolve(to)?;
        let Some(channel) = address.pattern.as_channel() else {
            return Err(
                ErrorCode::BadRequest.because("a publish goes to one channel, not a pattern")
            );
        };
        require_grant("publish", &app.publish, claims, &address)?;
        Ok((app, channel.to_owned()))
    }

    fn resolve(&self, to: &str) -> Result<(&App, Address), Refusal> {
        let address: Address =
            to.parse().map_err(|error| ErrorCode::BadRequest.because(format!("`to`: {error}")))?;
        match self.0.binary_search_by(|app| app.stream.name.cmp(&address.app)) {
            Ok(id) => Ok((&self.0[id], address)),
            Err(_) => {
                Err(ErrorCode::NotFound.because(format!("there is no app `{}`", address.app)))
            }
        }
    }

    pub fn forget_idle_publishers(&self) {
        self.0.iter().for_each(|app| app.publish_rate.forget_idle(Instant::now()));
    }
}

impl std::ops::Index<AppId> for Apps {
    type Output = App;

    fn index(&self, id: AppId) -> &App {
        &self.0[id]
    }
}

impl App {
    pub fn count_publish(&self, user: &str, now: Instant) -> Result<(), Refusal> {
        if self.publish_rate.allows(user, now) {
            return Ok(());
        }
        let why = format!("a user may publish {} messages a second", self.publish_rate.per_second);
        Err(ErrorCode::RateLimited.because(why))
    }
}

/// `action` is also the claim in which a token lists its own grants.
fn require_grant(
    action: &str,
    templates: &[Template],
    claims: Option<&Claims>,
    address: &Address,
) -> Result<(), Refusal> {
    let Some(claims) = claims else {
        return Err(
            ErrorCode::Forbidden.because(format!("to {action} to `{address}` takes a token"))
        );
    };
    if templates.iter().any(|template| template.allows(claims, &address.pattern))
        || claims.lists(action, address)
    {
        return Ok(());
    }
    Err(ErrorCode::Forbidden
        .because(format!("the token has no grant to {action} to all of `{address}`")))
}
