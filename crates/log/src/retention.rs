//! Keeps a Kafka topic's retention in step with the config.
//!
//! Shortening deletes records, so two rules guard it. Fanwire changes only a value that it has
//! claimed: one that it set, or that a config once agreed with. And before it shortens one it
//! contests the claim, which any replica whose own config agrees with it then renews. So during a
//! rollout the longer retention holds. The claims are the state of a checkpoint on partition 0.

use std::collections::BTreeMap;
use std::time::Instant;

use fanwire_model::TopicSpec;
use serde::{Deserialize, Serialize};

use crate::backend::TopicSettings;
use crate::kafka::{AGE, Limit, SIZE};
use crate::{Checkpoint, IDLE_SAVE_INTERVAL, Log, LogError, Result};

/// The passes without a renewal after which no running replica is taken to want a value.
const QUIET_PASSES: u32 = 3;

/// By the setting's name.
type Claims = BTreeMap<String, Claim>;

/// A value, a random number that each renewal changes, and whether the claim is contested.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Claim(i64, u32, #[serde(default)] bool);

impl Claim {
    fn stands_for(&self, value: i64) -> bool {
        matches!(*self, Self(claimed, _, false) if claimed == value)
    }
}

pub struct RetentionKeeper {
    log: Log,
    spec: TopicSpec,
    checkpoint_name: String,
    /// Whether this replica claims the values that its config agrees with.
    renews: bool,
    saved_at: Option<Instant>,
    waits: [Wait; 2],
}

/// How far a change to one limit has come.
#[derive(Default)]
struct Wait {
    claim: Option<Claim>,
    quiet_passes: u32,
    refusal: Option<String>,
}

impl RetentionKeeper {
    pub fn new(log: Log, spec: TopicSpec, checkpoint_name: String, renews: bool) -> Self {
        Self { log, spec, checkpoint_name, renews, saved_at: None, waits: Default::default() }
    }

    /// Whether a claim of this replica's needs a pass. Many keepers can ask in one request.
    pub async fn must_renew(&self) -> Result<bool> {
        if !(self.spec.create && self.renews) {
            return Ok(false);
        }
        let claims = self.load_claims().await?;
        let stands = |limit: &Limit| {
            claims.get(limit.name).is_some_and(|it| it.stands_for((limit.value_for)(&self.spec)))
        };
        Ok(![AGE, SIZE].iter().all(stands))
    }

    async fn load_claims(&self) -> Result<Claims> {
        let saved = self.log.load_checkpoint(&self.checkpoint_name, &self.spec.name, 0).await?;
        Ok(saved.and_then(|saved| serde_json::from_str(&saved.state).ok()).unwrap_or_default())
    }

    /// Makes one pass, and gives the reasons that the topic still differs from the config. Every
    /// replica must call it, or [`Self::must_renew`], at the same interval.
    pub async fn reconcile(&mut self) -> Result<Vec<String>> {
        let outcome = self.pass().await;
        if outcome.is_err() {
            // The other replicas may not have been able to renew either.
            self.waits = Default::default();
        }
        outcome
    }

    async fn pass(&mut self) -> Result<Vec<String>> {
        let (log, spec, renews) = (&self.log, &self.spec, self.renews);
        let topic = &spec.name;
        let end = log.extent(topic).await?.end.get(0);
        let settings = log.backend.topic_settings(topic).await?;
        let found = |limit: &Limit| settings.get(limit.name)?.parse::<i64>().ok();
        if settings.is_empty() {
            return Ok(vec![format!(
                "the retention of {topic} cannot be read: allow DescribeConfigs"
            )]);
        }
        let differs = |limit: &Limit| found(limit).is_some_and(|it| it != (limit.value_for)(spec));
        let mut claims = Claims::new();
        if spec.create && (renews || [AGE, SIZE].iter().any(differs)) {
            claims = self.load_claims().await?;
        }
        let (before, mut problems) = (claims.clone(), Vec::new());
        let is_old = self.saved_at.is_none_or(|at| at.elapsed() > IDLE_SAVE_INTERVAL);
        for (limit, wait) in [AGE, SIZE].iter().zip(&mut self.waits) {
            let (Some(value), wanted) = (found(limit), (limit.value_for)(spec)) else { continue };
            let change = Change { log, spec, limit, settings: &settings, value, wanted };
            if value == wanted {
                *wait = Wait::default();
            } else if let Some(why) = change.attempt(claims.get_mut(limit.name), wait).await? {
                let Limit { name, key, .. } = limit;
                problems
                    .push(format!("{topic} has {name}={value}, but `{key}` is {wanted}: {why}"));
                continue;
            }
            let stands = claims.get(limit.name).is_some_and(|claim| claim.stands_for(wanted));
            if spec.create && (renews && (is_old || !stands) || value != wanted) {
                let renewal = getrandom::u32().map_err(LogError::unavailable)?;
                claims.insert(limit.name.into(), Claim(wanted, renewal, false));
            }
        }
        if claims != before {
            let state = serde_json::to_string(&claims).map_err(LogError::unavailable)?;
            // At the end, so that tools that watch consumer groups see no lag.
            let checkpoint = Checkpoint { offset: end, state };
            log.save_checkpoint(&self.checkpoint_name, topic, 0, &checkpoint).await?;
            self.saved_at = Some(Instant::now());
        }
        Ok(problems)
    }
}

/// One limit of one topic, which is at `value` and should be at `wanted`.
struct Change<'a> {
    log: &'a Log,
    spec: &'a TopicSpec,
    limit: &'a Limit,
    settings: &'a TopicSettings,
    value: i64,
    wanted: i64,
}

impl Change<'_> {
    /// Makes the change, or says why not.
    async fn attempt(
        &self,
        mut claim: Option<&mut Claim>,
        wait: &mut Wait,
    ) -> Result<Option<String>> {
        let Self { spec, limit, value, wanted, .. } = *self;
        let is_ours = match &claim {
            Some(Claim(claimed, ..)) => *claimed == value,
            None => limit.bears_our_mark(value, self.segment()),
        };
        if !(spec.create && is_ours) {
            let why = "Fanwire did not set that, so change the topic or the config to match";
            return Ok(Some(why.into()));
        }
        // As unsigned, -1 is the longest.
        let shortens = wanted.cast_unsigned() < value.cast_unsigned();
        if let Some(Claim(.., is_contested)) = &mut claim {
            *is_contested |= shortens;
        }
        let claim = claim.copied();
        let is_renewed = std::mem::replace(&mut wait.claim, claim) != claim;
        wait.quiet_passes = if is_renewed { 0 } else { wait.quiet_passes + 1 };
        // A refused change is not asked for at every pass either.
        let must_wait = shortens || wait.refusal.is_some();
        if must_wait && wait.quiet_passes < QUIET_PASSES {
            let why = || "it is shortened once no running replica wants it longer".into();
            return Ok(Some(wait.refusal.clone().unwrap_or_else(why)));
        }
        *wait = Wait { claim, ..Wait::default() };
        match self.log.backend.alter_topic(&spec.name, limit.name, &wanted.to_string()).await {
            Err(LogError::Invalid(cause)) => wait.refusal = Some(format!("Kafka refuses: {cause}")),
            altered => {
                altered?;
                tracing::info!(
                    topic = spec.name,
                    from = value,
                    to = wanted,
                    "changed {}",
                    limit.name
                );
                self.resize_segments().await;
            }
        }
        Ok(wait.refusal.clone())
    }

    /// Segments that Fanwire sized follow the limit, as far as the cluster allows.
    async fn resize_segments(&self) {
        let Self { log, spec, limit, .. } = self;
        if !limit.segments(self.value).iter().any(|size| size == self.segment()) {
            return;
        }
        for size in limit.segments(self.wanted) {
            if size == self.segment()
                || log.backend.alter_topic(&spec.name, limit.segment_name, &size).await.is_ok()
            {
                return;
            }
        }
    }

    fn segment(&self) -> &str {
        self.settings.get(self.limit.segment_name).map_or("", String::as_str)
    }
}
