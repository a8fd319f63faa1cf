//! Uncached reads from a small archive and a large one.
//!
//! Both deployments run side by side and are asked in turn, so that they meet the same noise. No
//! question is asked twice and there is no Redis, so each one goes to the archive.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fanwire_testkit::{Message, Node, Server, ServerKind, Stack};
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::crowd::Latencies;
use super::numbering::{Interest, Layout};
use super::report::{Anomaly, Report, ms};
use super::{positive, stock};

/// Each group is one sample. With 100,000 messages, a channel has two pages of them.
const LAYOUT: Layout = Layout { groups: 200, members: 5, payload_bytes: 128 };
const PAGE_MESSAGES: usize = 50;
const MAX_SLOWDOWN: f64 = 2.0;

#[derive(Debug, clap::Args)]
pub struct Scale {
    /// Messages in the small archive
    #[arg(long, default_value_t = 100_000, value_parser = positive())]
    scale_small: u64,
    /// Messages in the large archive
    #[arg(long, default_value_t = 1_000_000, value_parser = positive())]
    scale_large: u64,
    /// Channels in the snapshot that must arrive whole
    #[arg(long, default_value_t = 100_000, value_parser = positive())]
    scale_channels: u64,
    /// Where the archive is
    #[arg(long, value_delimiter = ',', default_value = "mongodb,embedded")]
    scale_stores: Vec<StoreKind>,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum StoreKind {
    Mongodb,
    Embedded,
}

#[derive(Clone, Copy)]
enum Question {
    ChannelPage,
    PatternPage,
    ChannelSnapshot,
}

const QUESTIONS: [(&str, Question); 3] = [
    ("a channel's history page", Question::ChannelPage),
    ("a pattern's history page", Question::PatternPage),
    ("a channel's snapshot", Question::ChannelSnapshot),
];

struct Archive {
    node: Node,
    layout: Layout,
    messages: u64,
}

impl Scale {
    pub async fn run(&self, kafka: &Server, report: &mut Report) -> Result<()> {
        for store in &self.scale_stores {
            match store {
                StoreKind::Mongodb => {
                    let mongodb = Server::start(ServerKind::MongoDb).await?;
                    let stack = || stock::stack_with_mongodb(kafka, &mongodb);
                    self.run_on("MongoDB", stack, report).await?;
                }
                StoreKind::Embedded => {
                    self.run_on("the embedded store", Stack::embedded, report).await?;
                }
            }
        }
        Ok(())
    }

    async fn run_on(
        &self,
        store: &str,
        stack: impl Fn() -> Stack,
        report: &mut Report,
    ) -> Result<()> {
        let Self { scale_small: few, scale_large: many, scale_channels: channels, .. } = *self;
        report.heading(format!(
            "scale: median of {} uncached reads from {store}, holding {few} and {many} messages",
            LAYOUT.groups
        ));
        let small = Archive::fill(stack(), LAYOUT, few).await?;
        let large = Archive::fill(stack(), LAYOUT, many).await?;
        for (name, question) in QUESTIONS {
            let latencies = [Latencies::new()?, Latencies::new()?];
            for group in 0..LAYOUT.groups {
                for (archive, latencies) in [&small, &large].into_iter().zip(&latencies) {
                    latencies.record(archive.ask(question, group).await?);
                }
            }
            let [small, large] = latencies.map(|latencies| latencies.quantile(0.5));
            let slowdown = large.div_duration_f64(small);
            let value =
                format!("{} and {}: {slowdown:.2}× (aim: {MAX_SLOWDOWN}×)", ms(small), ms(large));
            report.aim(name, value, slowdown <= MAX_SLOWDOWN);
        }
        drop((small, large));

        let layout = Layout { groups: channels, members: 1, ..LAYOUT };
        let wide = Archive::fill(stack(), layout, channels).await?;
        let elapsed = wide.snapshot(layout.everything()).await?;
        let name = format!("a snapshot of {channels} channels");
        report.promise(&name, format!("whole, in {elapsed:.2?}"), true);
        Ok(())
    }
}

impl Archive {
    async fn fill(stack: Stack, layout: Layout, messages: u64) -> Result<Self> {
        Ok(Self { node: stock::start(&stack, layout, messages).await?, layout, messages })
    }

    /// Checks the answer, and returns how long it took.
    async fn ask(&self, question: Question, group: u64) -> Result<Duration> {
        match question {
            Question::ChannelPage => self.page(self.layout.channel(group)).await,
            Question::PatternPage => self.page(self.layout.group(group)).await,
            Question::ChannelSnapshot => self.snapshot(self.layout.channel(group)).await,
        }
    }

    async fn page(&self, interest: Interest) -> Result<Duration> {
        #[derive(Deserialize)]
        struct Page {
            messages: Vec<Box<RawValue>>,
        }
        let request = self.node.http().get(self.node.edge_url("/v1/history"));
        let request = request.query(&json!({"to": interest.address, "limit": PAGE_MESSAGES}));
        let start = Instant::now();
        let body = request.send().await?.error_for_status()?.bytes().await?;
        let elapsed = start.elapsed();

        let Page { messages } = serde_json::from_slice(&body)?;
        let messages: Vec<_> =
            messages.iter().map(|it| Message::parse(it.get())).collect::<Result<_>>()?;
        let numbers = self.layout.numbers(&messages)?;
        let newest = self.layout.newest_first(&interest, self.messages).take(PAGE_MESSAGES);
        ensure!(
            newest.eq(numbers.iter().copied()),
            Anomaly(format!("a wrong page of {}: {numbers:?}", interest.address))
        );
        Ok(elapsed)
    }

    async fn snapshot(&self, interest: Interest) -> Result<Duration> {
        let mut client = self.node.connect(None).await?;
        let start = Instant::now();
        client.subscribe_with(&interest.address, json!({"snapshot": true})).await?;
        let rows = client.until_live().await?;
        let elapsed = start.elapsed();
        self.layout.check_snapshot(&interest, self.messages, &rows)?;
        Ok(elapsed)
    }
}
