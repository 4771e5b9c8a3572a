//! What a string with `${…}` becomes in a manifest, or why it is refused.

use kbind_graph::Step;
use serde_json::{Value, json};

use crate::{map, step};

/// What becomes of the string `text`, or why nothing does.
fn value(text: &str) -> Result<Value, String> {
    let values = json!({
        "n": 3, "word": "hi", "list": [3, 1, 2], "env": {"b": "2", "a": "1", "c": "3"},
        "trap": "${1 + 1} ${faros.zone}",
    });
    match step(map("a", &json!({"v": text})), &values).map_err(|m| m.problem)? {
        Step::Go(manifests) => Ok(manifests[0]["data"]
            .get("v")
            .cloned()
            .unwrap_or("(left out)".into())),
        Step::Missing(error) => Err(format!("missing: {}", error.problem)),
        Step::Failed(error) => Err(error.problem),
        other => Err(format!("{other:?}")),
    }
}

#[test]
fn expressions_give_what_cel_and_kro_give() {
    for (text, expected) in [
        ("${schema.spec.n}", json!(3)),
        ("${schema.spec.list}", json!([3, 1, 2])),
        (
            "${schema.spec.word}-${schema.metadata.name}!",
            json!("hi-one!"),
        ),
        (r#"${"${HOME}"} $HOME $(x)"#, json!("${HOME} $HOME $(x)")),
        (r#"${{"a": {"b": "}"}}.a.b}"#, json!("}")),
        (r#"${"a\"}" + 'b'}"#, json!("a\"}b")),
        ("${schema.spec.trap}", json!("${1 + 1} ${faros.zone}")),
        (
            r#"${faros.zone}${"-${faros.zone}"}${faros.appPublicPort}"#,
            json!("eu-eu"),
        ),
        (
            "${schema.spec.n > 2 ? string(schema.spec.n * 2) : 'few'}",
            json!("6"),
        ),
        ("${schema.spec.n * 0.5}", json!(1.5)),
        ("${4.0 / 2.0}", json!(2)),
        ("${schema.spec.?absent.orValue('x')}", json!("x")),
        ("${schema.spec.?env.a.orValue('x')}", json!("1")),
        ("${schema.spec.env[?'z'].orValue('x')}", json!("x")),
        ("${schema.spec.?absent}", json!("(left out)")),
        ("${omit()}", json!("(left out)")),
        (
            "${has(schema.spec.absent.deeper) || has(schema.spec.n)}",
            json!(true),
        ),
        ("${schema.spec.absent || true}", json!(true)),
        (
            "${schema.spec.env.map(k, k + schema.spec.env[k]).join(',')}",
            json!("a1,b2,c3"),
        ),
        (
            "${schema.spec.list.filter(x, x > 1).map(x, [1, 2].map(y, x * y))}",
            json!([[3, 6], [2, 4]]),
        ),
        ("${[{}, {'a': 1}].exists(m, m.a == 1)}", json!(true)),
        (
            "${[schema.spec.list.all(x, x > 1), schema.spec.list.exists_one(x, x > 2)]}",
            json!([false, true]),
        ),
        (
            "${schema.spec.env.transformMap(k, v, k != 'b', v + k)}",
            json!({"a": "1a", "c": "3c"}),
        ),
        (
            "${schema.spec.list.transformList(i, x, i * x)}",
            json!([0, 1, 4]),
        ),
        (
            "${schema.spec.env.transformMapEntry(k, v, {v: k})['2']}",
            json!("b"),
        ),
        ("${schema.spec.list.sortBy(x, -x)}", json!([3, 2, 1])),
        ("${cel.bind(x, schema.spec.n + 1, x * x)}", json!(16)),
        (
            "${{'a': 1, 'b': 1}.merge({'b': 2})}",
            json!({"a": 1, "b": 2}),
        ),
        (
            "${json.unmarshal(json.marshal(schema.spec.env)).b}",
            json!("2"),
        ),
        ("${string(base64.decode(base64.encode('é')))}", json!("é")),
        (
            "${base64.encode(hash.sha256('abc')).substring(0, 8)}",
            json!("ungWv48B"),
        ),
        (
            "${'%s:%d'.format([schema.spec.word.upperAscii(), size('é')])}",
            json!("HI:1"),
        ),
        (
            "${'a' in schema.spec.env && 2 in schema.spec.list && string(true) == 'true'}",
            json!(true),
        ),
        (
            "${quantity('1Gi').isGreaterThan(quantity('1G')) && 'ab'.matches('^a')}",
            json!(true),
        ),
        (
            "${size(lists.range(1000).map(i, 'item-' + string(i)))}",
            json!(1000),
        ),
    ] {
        assert_eq!(value(text), Ok(expected), "{text}");
    }
}

#[test]
fn a_bad_expression_says_why() {
    for (text, expected) in [
        (
            "${schema.spec.absent}",
            "missing: schema.spec.absent is not set",
        ),
        (
            "${schema.spec.list[7]}",
            "missing: schema.spec.list[7] is not set",
        ),
        (
            "${faros.other}",
            "missing: the provider's setting other is not set",
        ),
        ("n=${schema.spec.n}", "use string("),
        ("${schema.spec.word.length}", "a string has no member"),
        (
            "${schema.spec.n / 0}",
            "/ cannot take these values (int, int)",
        ),
        (
            "${int(schema.spec.word)}",
            "int cannot take these values (string)",
        ),
        ("${schema.spec.n", "never closed"),
        ("${}", "not valid CEL"),
        ("${1 +}", "not valid CEL"),
        ("${a.}", "not valid CEL"),
        ("${[1,,2}", "not valid CEL"),
        ("${nope(1)}", "there is no function nope"),
        ("${Pod{a: 1}}", "typed objects"),
        (
            "${shema.spec.n}",
            "no resource with the id shema; did you mean schema?",
        ),
        ("${HOME}", r#"write ${"${HOME}"}"#),
        ("${schema.status.x}", "but no status"),
    ] {
        let problem = value(text).unwrap_err();
        assert!(problem.contains(expected), "{text}: {problem}");
    }
}

#[test]
fn what_would_run_or_grow_without_bound_is_stopped() {
    let doubling =
        |seed: &str, twice: &str| format!("[{seed}]{}", format!(".map(x, {twice})").repeat(40));
    for source in [
        "lists.range(9000000000000000000)".to_owned(),
        "cel.bind(l, lists.range(5000), l.all(a, l.all(b, l.all(c, true))))".to_owned(),
        "cel.bind(l, lists.range(5000), l.all(i, a, l.all(j, b, l.all(k, c, true))))".to_owned(),
        doubling("'ab'", "x + x"),
        doubling("[1]", "x + x"),
        doubling("1", "[x, x]"),
        doubling("1", "{'a': x, 'b': x}"),
        doubling("'aa'", "x.replace('a', x)"),
        doubling("'aa'", "x.split('').join(x)"),
        "lists.range(200000).map(x, [x]).distinct()".to_owned(),
    ] {
        let problem = value(&format!("${{{source}}}")).unwrap_err();
        assert!(problem.starts_with("stopped"), "{source}: {problem}");
    }
    for (source, expected) in [
        (
            format!("{}1{}", "(".repeat(4000), ")".repeat(4000)),
            "nests too deeply",
        ),
        (format!("1{}", "+1".repeat(4000)), "nests at most"),
        (format!("schema{}", ".a".repeat(4000)), "nests at most"),
        (format!("'{}'", "a".repeat(9000)), "at most 8192 bytes"),
    ] {
        let problem = value(&format!("${{{source}}}")).unwrap_err();
        assert!(problem.contains(expected), "{problem}");
    }
}
