//! Every test runs a real child process: this test binary, whose harness takes the child's argument
//! `jq_sandbox` as a filter and so runs only the hook below.

mod sets;

use std::time::Duration;

use bytes::Bytes;
use fanwire_model::limits::{MAX_JSON_DEPTH, MAX_PAYLOAD_BYTES};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use crate::*;

#[test]
fn jq_sandbox_hook_returns_outside_a_child() {
    serve_if_sandbox();
    assert!(std::env::var_os(child::MARKER).is_none());
}

fn program(when: Option<&str>, channel: &str, format: Option<&str>) -> AppProgram {
    AppProgram {
        payload: PayloadFormat::Json,
        when: when.map(Into::into),
        channel: channel.into(),
        format: format.map(Into::into),
        ..AppProgram::default()
    }
}

fn inputs(payloads: &[impl AsRef<[u8]>]) -> Vec<Input> {
    let input = |payload: &[u8]| Input {
        payload: Some(Bytes::copy_from_slice(payload)),
        ..Input::default()
    };
    payloads.iter().map(|payload| input(payload.as_ref())).collect()
}

/// Each result as text: `-`, `!reason`, or its steps, such as `channel` and `channel payload`.
async fn outcomes(sandbox: &mut Sandbox<AppProgram>, inputs: &[Input]) -> Vec<String> {
    let text = |bytes: &[u8]| String::from_utf8(bytes.into()).unwrap();
    let step = |step| match step {
        Step::Output(Output { channel, payload, .. }) => match payload {
            Payload::Input => text(&channel),
            Payload::Json(json) => format!("{} {}", text(&channel), text(&json)),
            Payload::Delete => format!("{} deleted", text(&channel)),
        },
        Step::Failed(item, why) => format!("item {} {} !{why}", item.number, text(&item.json)),
    };
    let describe = |result| match result {
        Ok(Formatted { steps, .. }) if steps.is_empty() => "-".into(),
        Ok(Formatted { steps, .. }) => Vec::from_iter(steps.into_iter().map(step)).join("; "),
        Err(failure) => format!("!{failure}"),
    };
    sandbox.run(inputs).await.unwrap().into_iter().map(describe).collect()
}

async fn run(program: AppProgram, payloads: &[impl AsRef<[u8]>]) -> Vec<String> {
    outcomes(&mut Sandbox::<AppProgram>::new(program), &inputs(payloads)).await
}

async fn formatted(format: &str, payload: &str) -> String {
    run(program(None, r#""c""#, Some(format)), &[payload]).await.remove(0)
}

#[track_caller]
fn assert_fails(outcome: &str, cause: &str) {
    assert!(outcome.starts_with('!') && outcome.contains(cause), "{outcome:.500}");
}

fn signal(sandbox: &Sandbox<AppProgram>, signal: Signal) -> impl Fn() + use<> {
    let pid = Pid::from_raw(sandbox.process.child_id().unwrap() as i32).unwrap();
    move || kill_process(pid, signal).unwrap()
}

#[test]
fn a_bad_expression_is_refused_with_its_cause() {
    let refusal = |code: &str| check(code).unwrap_err().to_string();
    assert_eq!(check(r#"$meta.headers.a // (.b | ascii_downcase | test("x"))"#), Ok(()));
    assert_eq!(refusal("[.a"), "expected `]` at the end");
    assert_eq!(refusal(".a + | .b"), "expected term at `| .b`");
    assert_eq!(refusal("frob(1)"), "unknown function `frob/1`");
    assert_eq!(refusal(r#"import "a" as a; 1"#), "modules cannot be imported");
    for outside in ["env", "$ENV", "input", "inputs"] {
        assert!(refusal(outside).contains(&format!("`{outside}`")), "{outside}");
    }
    assert!(refusal(&"(".repeat(100_000)).contains("longer than"));
    assert!(refusal(&"(".repeat(10_000)).contains("expected term"));
    assert_eq!(check(&format!("{}1{}", "[".repeat(4999), "]".repeat(4999))), Ok(()));
}

#[tokio::test]
async fn now_is_when_the_journal_took_the_message() {
    let mut sandbox = Sandbox::<AppProgram>::new(program(None, "now", Some("now | todate")));
    let mut inputs = inputs(&["0", "0"]);
    inputs[0].timestamp_ms = 1_539_059_572_250;
    let expected = [r#"1539059572.25 "2018-10-09T04:32:52Z""#, r#"0 "1970-01-01T00:00:00Z""#];
    assert_eq!(outcomes(&mut sandbox, &inputs).await, expected);
}

#[test]
fn now_is_refused_before_the_journal() {
    assert_eq!(check("[.id, now]"), Ok(()));
    assert!(check_for_source("[.id, now]").unwrap_err().to_string().starts_with("`now`"));
    assert_eq!(check_for_source(r#"def now: .now; [now, "now"]"#), Ok(()));
}

#[tokio::test]
async fn a_byte_order_mark_is_skipped() {
    assert_eq!(formatted(".a", "\u{feff}{\"a\":1}").await, "c 1");
}

#[tokio::test]
async fn each_expression_gets_the_members_that_it_reads() {
    let program = program(Some(".a.x"), "[.a.y, .b]", Some("{c}"));
    let payloads = [r#"{"a":{"x":1,"y":2},"b":3,"c":{"d":4}}"#, r#"{"a":{"x":1},"unread":[01]}"#];
    let outcomes = run(program, &payloads).await;
    assert_eq!(outcomes[0], r#"2/3 {"c":{"d":4}}"#);
    assert_fails(&outcomes[1], "the payload is not JSON");
}

#[tokio::test]
async fn when_goes_by_its_first_output() {
    let outcomes =
        run(program(Some(".[]"), r#""c""#, None), &["[0,false]", "[null,1]", "[]"]).await;
    assert_eq!(outcomes, ["c", "-", "-"]);
}

#[tokio::test]
async fn a_channel_is_a_name_or_escaped_segments() {
    let cases = [
        (r#"["a/b"]"#, "a/b"),
        ("[7]", "7"),
        (r#"[["a/*",18,1.50,true,""]]"#, "a%2F%2A/18/1.50/true/%"),
        (r#"[["a",null]]"#, "!`channel`: segment 2 is null"),
        (r#"[[{}]]"#, "!`channel`: segment 1 is an object"),
        ("[-0.0]", "-0.0"),
        ("[null]", "!`channel`: gave null, not a name or an array of segments"),
        (r#"["a/*"]"#, "!`channel`: gave a bad name: a channel cannot hold `*`"),
        ("[[]]", "!`channel`: gave a bad name: it is empty or has an empty segment"),
        ("[]", "-"),
        (r#"["a","b",["a"]]"#, "a; b"),
        (r#"["a",["b",null]]"#, "!`channel`: value 2: segment 2 is null"),
    ];
    let (payloads, expected): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    assert_eq!(run(program(None, ".[]", None), &payloads).await, expected);
}

fn split(each: &str, channel: &str, format: Option<&str>) -> AppProgram {
    AppProgram { each: Some(each.into()), ..program(None, channel, format) }
}

#[tokio::test]
async fn each_item_is_filtered_deleted_formatted_or_failed_by_itself() {
    let program = AppProgram {
        when: Some(".t != 0".into()),
        delete: Some(".t == null".into()),
        ..split(".r[]", r#"["d", .d], "all""#, Some("[.t + 0, $message.g]"))
    };
    let batch = r#"{"g":7,"r":[{"d":1,"t":5},{"d":2,"t":0},{"t":1.50},{"d":3}]}"#;
    let steps = [
        "d/1 [5,7]; all [5,7]",
        r#"item 2 {"t":1.50} !`channel`: value 1: segment 2 is null"#,
        "d/3 deleted; all deleted",
    ];
    let outcomes = run(program, &[batch, r#"{"r":[]}"#, "{}"]).await;
    assert_eq!(outcomes[..2], [steps.join("; "), "-".into()]);
    assert_fails(&outcomes[2], "`each`: Cannot iterate over null");
}

#[tokio::test]
async fn with_no_format_the_payload_is_the_item_and_a_stored_one_goes_alone() {
    let mut sandbox = Sandbox::<AppProgram>::new(App {
        program: split(".[]", ".c", None),
        max_item_bytes: Some(20),
    });
    let mut inputs = inputs(&[r#"[{"c":"a","x":1.50}]"#, "", r#"[{"c":"longest"}]"#]);
    inputs[1].item = Some(StoredItem { number: 4, json: r#"{"c":"b"}"#.into() });
    let outcomes = outcomes(&mut sandbox, &inputs).await;
    assert_eq!(outcomes[..2], [r#"a {"c":"a","x":1.50}"#, r#"b {"c":"b"}"#]);
    assert!(outcomes[2].starts_with("item 0") && outcomes[2].contains("has 22 bytes"));
}

#[tokio::test]
async fn too_many_outputs_are_one_failure() {
    let too_many = "!it gives more than 10000 outputs";
    let outcomes = run(split("range(.)", "1, 2", None), &["5000", "5001"]).await;
    assert_eq!((outcomes[0].split(';').count(), &*outcomes[1]), (10_000, too_many));
    assert_eq!(run(split("1, 2", "repeat(1)", None), &["0"]).await, [too_many]);
    assert_eq!(run(split("range(.)", "error", None), &["10001"]).await, [too_many]);
    let large = split("range(40)", "1", Some("$message"));
    let payload = format!("\"{}\"", "x".repeat(900_000));
    assert_eq!(run(large, &[payload]).await, ["!it gives more than 32 MiB"]);
}

#[tokio::test]
async fn a_run_stops_before_its_answers_fill_the_memory_and_the_next_goes_on() {
    let mut sandbox = Sandbox::<AppProgram>::new(program(None, ".", Some(r#""x" * 900000"#)));
    let inputs = inputs(&Vec::from_iter((0..15).map(|n| n.to_string())));
    let first = outcomes(&mut sandbox, &inputs).await;
    let rest = outcomes(&mut sandbox, &inputs[first.len()..]).await;
    assert_eq!((first.len(), rest.len(), &rest[0][..3]), (10, 5, "10 "));
}

#[tokio::test]
async fn only_one_standard_json_value_is_a_payload() {
    let refused: [&[u8]; 10] = [
        b"NaN",
        b"+1",
        b"01",
        b"{1:2}",
        b"b\"a\"",
        b"1 # c",
        b"1 2",
        b"[1,]",
        b"\"\xff\"",
        b"\"a\nb\"",
    ];
    for outcome in run(program(None, r#""c""#, None), &refused).await {
        assert_fails(&outcome, "the payload is not JSON");
    }
    assert_fails(&formatted(".", "").await, "the payload is empty");
    assert_fails(&formatted(".", r#""\ud800""#).await, "not Unicode");
}

#[tokio::test]
async fn depth_is_limited_before_parsing() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    let in_a_string = format!(r#"["\"{}"]"#, "[".repeat(1000));
    let wide = format!("[{}[]]", "[],".repeat(1000));
    let payloads = [nested(MAX_JSON_DEPTH), in_a_string, wide, nested(129), nested(400_000)];
    let too_deep = "!the payload is nested more than 128 levels deep";
    let outcomes = run(program(None, r#""c""#, None), &payloads).await;
    assert_eq!(outcomes, ["c", "c", "c", too_deep, too_deep]);
}

#[tokio::test]
async fn format_keeps_numbers_and_key_order() {
    let json = r#"{"z":123456789012345678901234567890,"a":-0.00,"m":60.171690,"s":"ö\n"}"#;
    assert_eq!(formatted(".", json).await, format!("c {json}"));
    assert_eq!(formatted(". + 1", "18446744073709551616").await, "c 18446744073709551617");
}

#[tokio::test]
async fn format_gives_exactly_one_standard_json_value_of_bounded_size() {
    assert_eq!(formatted("[nan, -infinite]", "0").await, "c [null,-1.7976931348623157e+308]");
    assert_eq!(formatted("@base64d", r#""/w==""#).await, "c \"\u{fffd}\"");
    assert_fails(&formatted("empty", "0").await, "gave no value");
    assert_fails(&formatted("repeat(1)", "0").await, "gave more than one value");

    let sized = async |bytes: usize| formatted(r#""x" * (. - 2)"#, &bytes.to_string()).await;
    assert_eq!(sized(MAX_PAYLOAD_BYTES).await.len(), "c ".len() + MAX_PAYLOAD_BYTES);
    assert_fails(&sized(MAX_PAYLOAD_BYTES + 1).await, "more than 1000000 bytes");
}

#[tokio::test]
async fn errors_and_halts_are_short_failures() {
    assert_eq!(formatted("halt_error", "0").await, "!`format`: called `halt`");
    assert_eq!(formatted("debug | stderr", "0").await, "c 0");
    assert_eq!(formatted(".a", "1").await, r#"!`format`: Cannot index number with string ("a")"#);
    let long = formatted(r#"error("é" * 100000)"#, "0").await;
    assert!(long.len() < 500 && long.ends_with("é…"), "{long}");
}

#[tokio::test]
async fn text_binary_and_meta_reach_the_expression() {
    let with = |payload| AppProgram { payload, ..program(None, r#""c""#, Some(".")) };
    assert_eq!(run(with(PayloadFormat::Text), &[r"a\b"]).await, [r#"c "a\\b""#]);
    assert_fails(&run(with(PayloadFormat::Text), &[b"\xff"]).await[0], "not text");
    assert_eq!(run(with(PayloadFormat::Binary), &[b"\xff\x00"]).await, [r#"c "/wA=""#]);

    let channel = r#"[$meta.routing_key // "none", ($meta.headers | length)]"#;
    let mut sandbox = Sandbox::<AppProgram>::new(program(None, channel, None));
    let mut inputs = inputs(&["0", "0"]);
    inputs[0].meta = Some(r#"{"routing_key":"a.b","headers":{"x":1}}"#.into());
    assert_eq!(outcomes(&mut sandbox, &inputs).await, ["a.b/1", "none/0"]);
}

#[tokio::test]
async fn a_source_gives_ids_and_partition_keys() {
    let program = SourceProgram {
        payload: PayloadFormat::Json,
        id: Some(".id".into()),
        partition_by: Some(".by[]?".into()),
    };
    let long = format!(r#"{{"id":"{}"}}"#, "x".repeat(1025));
    let payloads = [r#"{"id":"a","by":[7]}"#, r#"{"id":[1,"b"]}"#, "{}", r#"{"id":""}"#, &long];
    let results = Sandbox::<SourceProgram>::new(program).run(&inputs(&payloads)).await.unwrap();
    let keys = |id: Option<&'static str>, by: Option<&'static str>| {
        Ok(Keys { id: id.map(Into::into), partition_key: by.map(Into::into) })
    };
    let too_long = Err(Failure { reason: "`id`: gave more than 1024 bytes".into() });
    let none = keys(None, None);
    let expected =
        [keys(Some("a"), Some("7")), keys(Some(r#"[1,"b"]"#), None), none.clone(), none, too_long];
    assert_eq!(results, expected);
}

#[tokio::test]
async fn a_source_without_expressions_starts_no_child() {
    let mut sandbox = Sandbox::<SourceProgram>::new(SourceProgram::default());
    assert_eq!(sandbox.run(&inputs(&["not JSON"])).await.unwrap(), [Ok(Keys::default())]);
    assert_eq!(sandbox.process.child_id(), None);
}

#[tokio::test]
async fn a_batch_larger_than_the_socket_buffers_keeps_its_order() {
    let payloads: Vec<_> = (0..3000).map(|n| format!(r#"[{n},"{}"]"#, "x".repeat(1000))).collect();
    let expected: Vec<_> =
        payloads.iter().zip(0..).map(|(json, n)| format!("{n} {json}")).collect();
    assert!(run(program(None, ".[0]", Some(".")), &payloads).await == expected);
}

#[tokio::test]
async fn a_runaway_fails_its_own_message_and_no_other() {
    let mut runaways = vec![
        ("def spin: spin; spin", "!jq took more than 1s of CPU time"),
        ("def dive: 1 + dive; dive", "!jq recursed too deeply"),
    ];
    if cfg!(target_os = "linux") {
        runaways.push((r#""x" * 1000000000 | length"#, "!jq needed more than 256 MiB of memory"));
    }
    for (runaway, failure) in runaways {
        let channel = format!("if . == 0 then {runaway} end");
        let mut sandbox = Sandbox::<AppProgram>::new(program(None, &channel, None));
        let batch = outcomes(&mut sandbox, &inputs(&["1", "0", "2", "0"])).await;
        assert_eq!(batch, ["1", failure, "2", failure]);
        assert_eq!(outcomes(&mut sandbox, &inputs(&["3"])).await, ["3"]);
    }
}

#[tokio::test]
async fn a_child_killed_from_outside_costs_no_message() {
    let mut sandbox = Sandbox::<AppProgram>::new(program(None, ".", None));
    assert_eq!(outcomes(&mut sandbox, &inputs(&["0"])).await, ["0"]);
    for death in [Signal::KILL, Signal::TERM, Signal::ABORT] {
        // Frozen first, so that it dies with the request unanswered.
        signal(&sandbox, Signal::STOP)();
        let child = Pid::from_raw(sandbox.process.child_id().unwrap().cast_signed()).unwrap();
        waitid(WaitId::Pid(child), WaitIdOptions::STOPPED).unwrap();
        let (kill, thaw) = (signal(&sandbox, death), signal(&sandbox, Signal::CONT));
        let inputs = inputs(&["1"]);
        let (outcomes, ()) = tokio::join!(biased; outcomes(&mut sandbox, &inputs), async {
            kill();
            thaw();
        });
        assert_eq!(outcomes, ["1"]);
    }
}

#[tokio::test]
async fn time_spent_frozen_is_not_held_against_a_message() {
    let mut sandbox = Sandbox::<AppProgram>::new(program(None, "last(range(.))", None));
    assert_eq!(outcomes(&mut sandbox, &inputs(&["1"])).await, ["0"]);
    let (freeze, thaw) = (signal(&sandbox, Signal::STOP), signal(&sandbox, Signal::CONT));
    let inputs = inputs(&["5000"; 100]);
    let (outcomes, ()) = tokio::join!(biased; outcomes(&mut sandbox, &inputs), async {
        tokio::time::sleep(Duration::from_millis(10)).await;
        freeze();
        tokio::time::sleep(Duration::from_millis(1500)).await;
        thaw();
    });
    assert_eq!(outcomes, ["4999"; 100]);
}

#[tokio::test]
async fn a_cancelled_run_leaves_no_answers_for_the_next() {
    let channel = "if . == 0 then def spin: spin; spin end";
    let mut sandbox = Sandbox::<AppProgram>::new(program(None, channel, None));
    assert_eq!(outcomes(&mut sandbox, &inputs(&["1"])).await, ["1"]);
    let endless = inputs(&["2", "0"]);
    assert!(tokio::time::timeout(Duration::ZERO, sandbox.run(&endless)).await.is_err());
    assert_eq!(outcomes(&mut sandbox, &inputs(&["3"])).await, ["3"]);
}

#[tokio::test]
async fn a_program_that_does_not_compile_blames_no_message() {
    let mut sandbox = Sandbox::<AppProgram>::new(program(None, "frob", None));
    let error = sandbox.run(&inputs(&["1"])).await.unwrap_err();
    assert_eq!(error.to_string(), "`channel`: unknown function `frob/0`");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_child_inherits_no_environment() {
    let mut sandbox = Sandbox::<AppProgram>::new(program(None, ".", None));
    outcomes(&mut sandbox, &inputs(&["1"])).await;
    let environment =
        std::fs::read(format!("/proc/{}/environ", sandbox.process.child_id().unwrap()));
    assert_eq!(environment.unwrap(), b"FANWIRE_JQ_SANDBOX=0\0");
}
