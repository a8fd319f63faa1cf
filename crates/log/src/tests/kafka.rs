//! Kafka as others use it too: their producers, their transactions and their operators.

use std::collections::BTreeSet;

use fanwire_testkit::{KafkaCluster, Port};
use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, ResourceSpecifier};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, FutureRecord, Producer};

use super::*;
use crate::backend::{Access, ScanError};

fn client_config() -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", shared::kafka());
    config
}

/// Replaces the topic with one that holds `count` records, and returns its epoch.
async fn recreate(rig: &Rig, count: u64) -> Epoch {
    outsider().delete_topic(&rig.topic).await.unwrap();
    let is_new = async || {
        let epoch = rig.log.ensure(&spec(&rig.topic, 1)).await?.epoch;
        anyhow::ensure!(epoch != rig.epoch);
        Ok(epoch)
    };
    let epoch = eventually(PATIENCE, is_new).await.unwrap();
    rig.write(0, (0..count).map(|_| record("new"))).await;
    epoch
}

#[tokio::test]
async fn a_created_topic_has_safe_settings() {
    let rig = Rig::kafka(1).await;
    let admin: AdminClient<_> = client_config().create().unwrap();
    let topic = ResourceSpecifier::Topic(&rig.topic);
    let config = admin.describe_configs([&topic], &AdminOptions::new()).await.unwrap().remove(0);
    let config = config.unwrap();
    for (name, value) in [
        ("message.timestamp.type", "LogAppendTime"),
        ("unclean.leader.election.enable", "false"),
        ("retention.ms", "3600000"),
        ("segment.ms", "450000"),
        ("retention.bytes", "-1"),
    ] {
        assert_eq!(config.get(name).unwrap().value.as_deref(), Some(value), "{name}");
    }
}

#[tokio::test]
async fn a_topic_gets_three_replicas_even_while_a_broker_is_down() {
    let mut cluster = KafkaCluster::start(3).await.unwrap();
    let admin: AdminClient<_> =
        client_config().set("bootstrap.servers", cluster.nodes[0].url()).create().unwrap();
    let metadata = || admin.inner().fetch_metadata(None, Duration::from_secs(2));
    let await_brokers = async |count: usize| {
        let listed = async || {
            anyhow::ensure!(metadata()?.brokers().len() == count);
            Ok(())
        };
        eventually(PATIENCE, listed).await.unwrap();
    };
    await_brokers(3).await;
    cluster.nodes[2].kill();
    await_brokers(2).await;

    let settings = KafkaSettings { brokers: cluster.nodes[0].url(), ..KafkaSettings::default() };
    let log = Log::kafka(settings).unwrap();
    patiently(async || log.ensure(&spec("durable", 1)).await).await;
    let (replicas, in_sync) = eventually(PATIENCE, async || {
        let topic = ResourceSpecifier::Topic("durable");
        let config = admin.describe_configs([&topic], &AdminOptions::new()).await?.remove(0)?;
        let in_sync = config.get("min.insync.replicas").and_then(|entry| entry.value.clone());
        let metadata = metadata()?;
        let partition = metadata.topics().first().and_then(|topic| topic.partitions().first());
        let found = partition.map(|partition| partition.replicas().len()).zip(in_sync);
        found.ok_or_else(|| anyhow::anyhow!("this broker has yet to hear of the topic"))
    })
    .await
    .unwrap();
    assert_eq!((replicas, in_sync.as_str()), (3, "2"));
}

#[tokio::test]
async fn an_outside_producers_records_are_all_delivered_but_for_its_retries() {
    let rig = Rig::kafka(1).await;
    let outsider = outsider();
    let sent: [&[(&str, Option<&str>)]; 6] = [
        &[],
        &[("fanwire-id", Some("1"))],
        &[("fanwire-id", Some("1"))],
        &[("fanwire-version", Some("1")), ("fanwire-stamp", Some("garbage")), ("fanwire-id", None)],
        &[("fanwire-version", Some("?")), ("fanwire-gap", Some("1")), ("fanwire-id", None)],
        &[("fanwire-version", Some("2"))],
    ];
    for headers in sent {
        let headers = (headers.iter())
            .fold(OwnedHeaders::new(), |all, &(key, value)| all.insert(Header { key, value }));
        let record = FutureRecord::to(&rig.topic).key("k").payload("v").headers(headers);
        outsider.producer().send(record, PATIENCE).await.unwrap();
    }
    let with_id = Record { id: Some("1".into()), ..record("v") };
    let unreadable = Record { gap: true, ..Record::default() };
    assert_eq!(
        records(read(&mut rig.follow(&[]), &[], &[(0, 6)]).await),
        [record("v"), with_id, record("v"), record("v"), unreadable]
    );
}

#[tokio::test]
async fn pages_advance_over_markers_and_aborted_records() {
    let rig = Rig::kafka(1).await;
    let producer: BaseProducer =
        client_config().set("transactional.id", unique("txn")).create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    for value in ["aborted", "committed", "aborted"] {
        producer.begin_transaction().unwrap();
        producer.send(BaseRecord::to(&rig.topic).key("k").payload(value)).unwrap();
        producer.flush(PATIENCE).unwrap();
        match value {
            "aborted" => producer.abort_transaction(PATIENCE).unwrap(),
            _ => producer.commit_transaction(PATIENCE).unwrap(),
        }
    }
    let entries = read(&mut rig.follow(&[]), &[], &[(0, 6)]).await;
    assert_eq!(records(entries), [record("committed")]);
    assert_eq!(rig.extent().await.end.get(0), 6);
    assert_eq!(offsets(&rig.fetch_all(&rig.log, 0, 1).await), [2]);
    assert_eq!(rig.fetch(3, 1).await, Ok(Page::empty(0, 3..6)));
}

#[tokio::test]
async fn a_recreated_topic_is_a_gap_before_any_of_its_records() {
    let rig = Rig::kafka(1).await;
    rig.write(0, [record("old"), record("old")]).await;
    let mut follower = rig.follow(&[]);
    read(&mut follower, &[], &[(0, 2)]).await;
    rig.fetch(0, 1).await.unwrap();

    let epoch = recreate(&rig, 5).await;
    let start = Cursor::new(epoch.clone(), [(0, 0)].into_iter().collect());
    assert_eq!(gap(&mut follower).await, (GapReason::Recreated, start));
    assert_eq!(records(read(&mut follower, &[], &[(0, 5)]).await), vec![record("new"); 5]);
    assert_eq!(rig.fetch(2, 1).await, Err(LogError::Recreated));
    let page = patiently(async || rig.log.fetch(&rig.topic, &epoch, 0, 1, 1).await).await;
    assert_eq!(records(page.entries), [record("new")]);
}

/// As in a process that was frozen throughout, nothing but the scanner is there to notice.
#[tokio::test]
async fn a_scanner_alone_refuses_the_records_of_a_recreated_topic() {
    let rig = Rig::kafka(1).await;
    rig.write(0, [record("old")]).await;
    let mut scanner = rig.log.backend.scanner(Access::Following);
    scanner.seek(&rig.topic, &rig.cursor(&[(0, 0)])).await.unwrap();
    assert_eq!(soon(scanner.scan(1)).await.unwrap().pages[0].range, 0..1);
    scanner.park();

    recreate(&rig, 5).await;
    let resume = async {
        scanner.seek(&rig.topic, &rig.cursor(&[(0, 1)])).await?;
        scanner.scan(1).await
    };
    let outcome = soon(resume).await;
    assert!(matches!(outcome, Err(ScanError::Failed(_))), "{outcome:?}");
}

/// Waits until the member has one of two partitions.
async fn half(member: &mut Membership) -> BTreeSet<Partition> {
    loop {
        let own = member.changed().await;
        if own.len() == 1 {
            return own;
        }
    }
}

#[tokio::test]
async fn members_share_partitions_and_inherit_them() {
    let (rig, group) = (Rig::kafka(2).await, unique("group"));
    let [mut first, mut second] =
        [(); 2].map(|()| rig.log.group(&group).join(&rig.topic, &rig.topic));
    let halves = soon(async { tokio::join!(half(&mut first), half(&mut second)) }).await;
    let shared = &halves.0 | &halves.1;
    assert_eq!(shared, BTreeSet::from([0, 1]));
    drop(first);
    assert_eq!(soon(second.changed()).await, shared);
}

#[tokio::test]
async fn a_topic_falls_only_to_a_member_that_works_on_it() {
    let (rig, name) = (Rig::kafka(2).await, unique("group"));
    let rare = unique("rare");
    patiently(async || rig.log.ensure(&spec(&rare, 1)).await).await;
    let groups = [(); 2].map(|()| rig.log.group(&name));
    let [mut first, mut second] = groups.each_ref().map(|it| it.join(&rig.topic, &rig.topic));
    soon(async { tokio::join!(half(&mut first), half(&mut second)) }).await;

    let mut only = groups[1].join(&rare, &rig.topic);
    assert_eq!(soon(only.changed()).await, BTreeSet::from([0, 1]));
    let is_listed = async || {
        anyhow::ensure!(rig.log.is_worked_on(&name, &rare).await?);
        Ok(())
    };
    eventually(PATIENCE, is_listed).await.unwrap();
    assert!(!patiently(async || rig.log.is_worked_on(&name, "other").await).await);
}

#[tokio::test]
async fn a_member_that_does_not_share_gets_the_first_partition_and_is_left_all() {
    let (rig, name) = (Rig::kafka(2).await, unique("group"));
    let mut member = rig.log.group(&name).join(&rig.topic, &rig.topic);
    assert_eq!(soon(member.changed()).await.len(), 2);
    let mut config = client_config();
    config
        .set("client.id", "fanwire")
        .set("group.id", &name)
        .set("partition.assignment.strategy", "range");
    let released: BaseConsumer = config.create().unwrap();
    released.subscribe(&[&rig.topic]).unwrap();
    let has_the_first = async || {
        let _nothing_to_read = released.poll(Duration::ZERO);
        anyhow::ensure!(released.assignment()?.find_partition(&rig.topic, 0).is_some());
        Ok(())
    };
    eventually(PATIENCE, has_the_first).await.unwrap();
    assert_eq!(soon(member.changed()).await.len(), 0);
    drop(released);
    assert_eq!(soon(member.changed()).await.len(), 2);
}

#[tokio::test]
async fn many_topics_share_consumers_and_one_that_is_not_read_holds_up_no_other() {
    let rig = Rig::kafka(1).await;
    let mut followers = Vec::new();
    for _ in 0..12 {
        let topic = unique("many");
        let extent = patiently(async || rig.log.ensure(&spec(&topic, 1)).await).await;
        followers.push((rig.log.follow(&topic, extent.end_cursor()), topic));
    }
    let writer = rig.log.writer().unwrap();
    let flood = vec![(0, record("x".repeat(500_000))); 24];
    soon(writer.append_all(&followers[0].1, flood)).await.unwrap();
    for (follower, topic) in followers.iter_mut().skip(1) {
        soon(writer.append_all(topic, vec![(0, record(&topic))])).await.unwrap();
        assert_eq!(records(read(follower, &[], &[(0, 1)]).await), [record(&topic)]);
    }
    assert_eq!(read(&mut followers[0].0, &[], &[(0, 24)]).await.len(), 24);
}

#[tokio::test]
async fn a_refused_record_fails_its_own_writer_and_no_other() {
    let rig = Rig::kafka(1).await;
    let steady = rig.log.writer().unwrap();
    for n in 0..3 {
        let before = steady.append(&rig.topic, 0, record(n)).await.unwrap();
        let refused =
            rig.log.writer().unwrap().append(&rig.topic, 7, record("lost")).await.unwrap();
        let after = steady.append(&rig.topic, 0, record(n)).await.unwrap();
        assert_eq!(soon(refused).await, Err(LogError::missing_partition(&rig.topic, 7)));
        let landed = [soon(before).await, soon(after).await].map(|it| it.unwrap().offset);
        assert_eq!(landed, [2 * n, 2 * n + 1]);
    }
}

#[tokio::test]
async fn a_checkpoint_is_a_groups_offset_with_a_version() {
    let (rig, name) = (Rig::kafka(1).await, unique("name"));
    let consumer: BaseConsumer = client_config().set("group.id", &name).create().unwrap();
    let load_after_commit = async |metadata: &str| {
        let mut commit = rdkafka::TopicPartitionList::new();
        commit.add_partition_offset(&rig.topic, 0, rdkafka::Offset::Offset(7)).unwrap();
        commit.elements()[0].set_metadata(metadata);
        let commit = async || Ok(consumer.commit(&commit, CommitMode::Sync)?);
        eventually(PATIENCE, commit).await.unwrap();
        settled(async || rig.log.load_checkpoint(&name, &rig.topic, 0).await).await
    };
    let at_7 = |state: &str| Ok(Some(Checkpoint { offset: 7, state: state.into() }));
    assert_eq!(load_after_commit("1:a:b").await, at_7("a:b"));
    assert_eq!(load_after_commit("").await, at_7(""));
    let error = load_after_commit("2:a").await.unwrap_err().to_string();
    assert!(error.contains("format version"), "{error}");
}

#[tokio::test]
async fn with_no_broker_requests_fail_and_a_writer_fills_up() {
    let nobody = Port::reserve().unwrap();
    let brokers = nobody.address().to_string();
    let log = Log::kafka(KafkaSettings { brokers, ..KafkaSettings::default() }).unwrap();
    let writer = log.writer().unwrap();
    let large = record("x".repeat(1 << 19));
    let mut receipts = Vec::new();
    let fill = async {
        loop {
            receipts.push(writer.append("topic", 0, large.clone()).await.unwrap());
        }
    };
    let error = tokio::select! {
        biased;
        () = fill => unreachable!(),
        extent = soon(log.extent("topic")) => extent.unwrap_err(),
    };
    assert!(error.is_unavailable(), "{error}");
    assert_eq!(receipts.len(), 63);
}
