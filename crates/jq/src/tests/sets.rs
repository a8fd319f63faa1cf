//! Apps that share a child.

use std::sync::Arc;

use super::*;

fn shared(programs: impl IntoIterator<Item = AppProgram>) -> AppSet {
    AppSet::shared(programs.into_iter().map(|program| Arc::new(program.into())).collect())
}

#[tokio::test]
async fn each_app_of_a_set_gets_what_it_would_alone() {
    let conditions = [
        r#".k == "a""#,
        r#""b" == .k"#,
        ".k == 1",
        ".k == -0",
        ".k == 0.10",
        ".k == null",
        ".k == false",
        ".k == 9007199254740993",
        ".k == [1]",
        ".k != 1",
        r#".k == "a" or .k == 1 or .k == 1.0"#,
        r#".k == "a" or .n == 1"#,
        ".k == 1 and .n + 1 > 1",
        ".n + 1 > 1 and .k == 1",
        ".k.deep == 1",
        ".k.deep? == 1",
        "(.k | .deep) == 1",
        ".k | .deep == 1",
        r#"$meta.routing_key == "r""#,
        "$message.k == 1",
        ". == 1",
    ];
    let mut programs =
        Vec::from(conditions.map(|when| program(Some(when), ".n? // 0", Some("[.k?]"))));
    programs.push(AppProgram { when: Some(". == 1".into()), ..split(".k[]?", ".", None) });
    let values = [
        r#""a""#,
        r#""\u0062""#,
        "1",
        "1.0",
        "1e0",
        "1.00000000000000000001",
        "0",
        "-0.0",
        "0.1",
        "null",
        "false",
        "9007199254740993",
        "9007199254740992",
        "[1]",
        r#"{"deep":1}"#,
        r#""1""#,
    ];
    let objects =
        values.iter().flat_map(|k| ["1", r#""x""#].map(|n| format!(r#"{{"k":{k},"n":{n}}}"#)));
    let others = ["{}", "1", "null", "[]", "{"].map(String::from);
    let mut inputs = inputs(&Vec::from_iter(objects.chain(others)));
    inputs[0].meta = Some(r#"{"routing_key":"r"}"#.into());
    inputs[4].meta = Some("not JSON".into());

    let together = SandboxPool::new(1, 0).run(&shared(programs.clone()), &inputs).await.unwrap();
    assert_eq!((together.inputs, together.evicted), (inputs.len(), vec![]));
    for (program, results) in programs.into_iter().zip(together.results) {
        let alone = Sandbox::<AppProgram>::new(program.clone()).run(&inputs).await.unwrap();
        let mut alone = Vec::from_iter(alone.into_iter().enumerate());
        alone.retain(|(_, result)| !result.as_ref().is_ok_and(|it| it.steps.is_empty()));
        assert!(alone.iter().any(|(_, result)| result.is_ok()), "{program:?}");
        assert_eq!(results, alone, "{program:?}");
    }
}

#[test]
fn a_comparison_with_constants_is_looked_up() {
    let is_guarded =
        |code| fanwire_jq_lang::Program::compile(code, &["meta"]).unwrap().guard().is_some();
    for code in
        [r#".a.b == "x""#, r#"7 == .["a"]"#, ".a == 1 and .b", ".a == 1 or .a == 2", "$meta.a == 1"]
    {
        assert!(is_guarded(code), "{code}");
    }
    for code in [".a == .b", ".b and .a == 1", ".a == 1 or .b == 2", ".a[] == 1"] {
        assert!(!is_guarded(code), "{code}");
    }
}

#[tokio::test]
async fn a_runaway_is_evicted_and_the_rest_are_not() {
    let mut runaways = vec!["def spin: spin; spin", "def dive: 1 + dive; dive"];
    if cfg!(target_os = "linux") {
        runaways.push(r#""x" * 1000000000 | length"#);
    }
    let (pool, inputs) = (SandboxPool::new(1, 0), inputs(&["1", "2", "0", "3"]));
    for runaway in runaways {
        let channels = [".", &format!("if . == 0 then {runaway} end"), "."];
        let set = shared(channels.map(|channel| program(None, channel, None)));
        let evaluation = pool.run(&set, &inputs).await.unwrap();
        assert_eq!((evaluation.inputs, evaluation.evicted), (2, vec![1]), "{runaway}");
        assert!(evaluation.results.iter().all(|results| results.len() == 2));
    }
}

#[tokio::test]
async fn an_app_that_is_slow_on_every_message_is_evicted_too() {
    let set = shared([".", "last(range(20000))"].map(|channel| program(None, channel, None)));
    let evaluation = SandboxPool::new(1, 0).run(&set, &inputs(&["1"; 10_000])).await.unwrap();
    assert_eq!(evaluation.evicted, [1]);
}

#[tokio::test]
async fn apps_that_an_answer_has_no_room_for_are_deferred_and_not_evicted() {
    let set = shared(vec![program(None, "1", Some(".")); 40]);
    let large = format!("\"{}\"", "x".repeat(999_000));
    let mut evaluation = SandboxPool::new(1, 0).run(&set, &inputs(&[large])).await.unwrap();
    evaluation.deferred.sort_unstable();
    assert_eq!((evaluation.evicted, evaluation.deferred), (vec![], Vec::from_iter(34..40)));
}

#[tokio::test]
async fn an_app_that_loops_alone_fails_its_message_and_gives_up_its_turn() {
    let set = AppSet::alone(Arc::new(program(None, "def spin: spin; spin", None).into()));
    let evaluation = SandboxPool::new(1, 10).run(&set, &inputs(&["1", "2"])).await.unwrap();
    let timed_out = Failure { reason: "jq took more than 1s of CPU time".into() };
    assert_eq!((evaluation.inputs, evaluation.results), (1, vec![vec![(0, Err(timed_out))]]));
}
