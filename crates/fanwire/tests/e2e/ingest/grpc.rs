//! The publish API over gRPC.

use anyhow::Result;
use fanwire_proto::publish_outcome::Fate;
use fanwire_proto::publisher_client::PublisherClient;
use fanwire_proto::{
    Change, DeleteRequest, FeedRequest, PublishBatchRequest, PublishRequest, RawMessage,
};
use fanwire_testkit::{Node, PUBLISH_KEY, Role, Stack};
use tonic::{Code, Request};

use super::{PASS_THROUGH, expect, numbered, subscriber};

fn keyed<T>(message: T) -> Result<Request<T>> {
    let mut request = Request::new(message);
    request.metadata_mut().insert("authorization", format!("Bearer {PUBLISH_KEY}").parse()?);
    Ok(request)
}

fn change(channel: &str, payload: &str) -> Change {
    Change { channel: channel.into(), payload: payload.to_owned().into(), ..Change::default() }
}

#[tokio::test]
async fn every_call_reaches_a_subscriber_and_every_refusal_has_its_code() -> Result<()> {
    let node = Node::start(Role::All, &Stack::embedded().config(PASS_THROUGH)).await?;
    let mut client = subscriber(&node, "all:**").await?;
    let mut api = PublisherClient::connect(node.ingest_url("")).await?;
    let publish = |app: &str, payload: Vec<u8>| PublishRequest {
        app: app.into(),
        channel: "room".into(),
        payload: payload.into(),
        id: "once".into(),
    };
    let batch = |changes| keyed(PublishBatchRequest { app: "all".into(), changes });

    let refusals = [
        api.publish(publish("all", "no key".into())).await.err(),
        api.publish(keyed(publish("nope", "1".into()))?).await.err(),
        api.publish(keyed(publish("all", vec![0; 1_000_001]))?).await.err(),
        api.publish(keyed(publish("all", vec![0; 5_000_000]))?).await.err(),
        api.publish_batch(batch(vec![change("good", "1"), change("*", "2")])?).await.err(),
    ];
    let too_large = Code::ResourceExhausted;
    assert_eq!(
        refusals.map(|status| status.map_or(Code::Ok, |status| status.code())),
        [Code::Unauthenticated, Code::NotFound, too_large, too_large, Code::InvalidArgument]
    );

    let first = api.publish(keyed(publish("all", "hello".into()))?).await?.into_inner();
    api.publish(keyed(publish("all", "hello".into()))?).await?;
    let delete = DeleteRequest { app: "all".into(), channel: "room".into(), id: String::new() };
    api.delete(keyed(delete)?).await?;
    assert_eq!(first.offset, 0);
    expect(&mut client, &["hello", "(deleted)"]).await?;

    let many = numbered(0..3000);
    let changes = many.iter().map(|payload| change("room", payload)).collect();
    let placements = api.publish_batch(batch(changes)?).await?.into_inner().placements;
    assert!(placements.iter().map(|placement| placement.offset).eq(3..3003));
    expect(&mut client, &many).await?;

    let messages = [many[0].clone(), "x".repeat(1_000_001), many[1].clone()]
        .map(|payload| RawMessage { payload: payload.into(), id: String::new() });
    let feed =
        FeedRequest { source: "raw".into(), messages: messages.into(), ..Default::default() };
    let outcomes = api.feed(keyed(feed)?).await?.into_inner().outcomes;
    let offsets = outcomes.into_iter().map(|outcome| match outcome.fate {
        Some(Fate::Journalled(placement)) => Some(placement.offset),
        _ => None,
    });
    assert_eq!(offsets.collect::<Vec<_>>(), [Some(0), None, Some(1)]);
    expect(&mut client, &many[..2]).await
}
