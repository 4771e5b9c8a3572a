//! Expressions in a Template: the types of what they read, kro's functions, and what they may cost.

use kbind_graph::{Blueprint, Run, Settings, Step};
use serde_json::{Value, json};

/// The step of a ConfigMap with `changes`, after the Secret `secret` has been read.
fn step(changes: &Value, values: &Value) -> Result<Step, String> {
    let mut subject = json!({"id": "subject", "template": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}});
    subject["template"]["data"] = changes["data"].clone();
    subject["includeWhen"] = changes["includeWhen"].clone();
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}});
    let number = json!({"type": "number"});
    let text = |format: &str| json!({"type": "string", "format": format});
    let spec = json!({
        "version": "1.0.0",
        "backend": "kro",
        "instanceCRD": {"group": "infrastructure.faros.sh", "version": "v1", "resource": "things", "kind": "Thing"},
        "schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": {
            "a": number, "b": number, "big": number, "count": {"type": "integer"},
            "rows": {"type": "array", "items": {"type": "object", "properties": {"n": number}}},
            "shares": {"type": "object", "additionalProperties": number},
            "short": text("duration"), "long": text("duration"), "at": text("date-time"),
            "nothing": {"type": "object", "nullable": true, "x-kubernetes-preserve-unknown-fields": true},
        }},
        "backendConfig": {"resources": [{"id": "secret", "externalRef": secret}, subject]},
    });
    let spec = serde_json::from_value(spec).expect("a Template's spec");
    let blueprint =
        Blueprint::compile("thing", &spec, &Settings::new([])).map_err(|m| m.problem)?;
    let instance = json!({"metadata": {"name": "one", "namespace": "tenant"}, "spec": values});
    let mut run = Run::new(&blueprint, &instance);
    let live = json!({"data": {"password": "aHVudGVyMg==", "binary": "/wA="}});
    let [secret, subject] = blueprint.resources() else {
        panic!("there are two resources");
    };
    run.observe(secret, &[live]).map_err(|m| m.problem)?;
    Ok(run.step(subject))
}

fn value_with(source: &str, values: &Value) -> Result<Value, String> {
    match step(&json!({"data": {"v": format!("${{{source}}}")}}), values)? {
        Step::Go(manifests) => Ok(manifests[0]["data"]["v"].clone()),
        Step::Missing(error) | Step::Failed(error) => Err(error.problem),
        other => Err(format!("{other:?}")),
    }
}

fn value(source: &str) -> Result<Value, String> {
    let values = json!({
        "a": 1, "b": 2, "big": 2_000_000, "count": 3.0, "rows": [{"n": 3}], "shares": {"x": 1, "y": 4},
        "short": "5m", "long": "10m", "at": "2030-01-01T01:00:00+01:00", "word": "hi", "nothing": null,
    });
    value_with(&source.replace("spec.", "schema.spec."), &values)
}

fn check(cases: &Value) {
    let cases = cases.as_object().expect("a map").iter();
    let outcomes = cases.map(|(source, expected)| (source, value(source), expected));
    let wrong: Vec<_> = outcomes
        .filter(|(_, outcome, expected)| outcome.as_ref() != Ok(*expected))
        .collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn the_schema_gives_a_field_its_type() {
    check(&json!({
        "spec.a / spec.b": 0.5,
        "(spec.a + 2) / 2": 1.5,
        "-spec.a / 2": -0.5,
        "spec.count / 2": 1,
        "spec.rows.map(r, r.n / spec.b)": [1.5],
        "spec.shares.x / spec.shares['y']": 0.25,
        "spec.shares.transformList(k, v, v).sum() / 2": 2.5,
        "[type(spec.a) == double, type(spec.count) == int]": [true, true],
        "math.ceil(spec.a)": 1,
        "spec.short < spec.long && spec.long > duration('1m')": true,
        "spec.at + spec.short": "2030-01-01T00:05:00Z",
    }));
}

#[test]
fn a_field_still_works_as_it_is_written() {
    check(&json!({
        "[spec.big, spec.short, spec.at]": [2_000_000, "5m", "2030-01-01T01:00:00+01:00"],
        "[string(spec.big), string(spec.big * 2), string(spec.short)]": ["2000000", "4000000", "5m"],
        "'%d %x %s %s'.format([spec.b, spec.b, spec.big, spec.short])": "2 2 2000000 5m",
        "[spec.b % 2, lists.range(spec.b)[spec.a], {1: 7}[spec.a]]": [0, 1, 7],
        "[spec.short == '5m', spec.short in ['5m'], spec.at.startsWith('2030')]": [true, true, true],
        "'every ' + spec.short": "every 5m",
        "duration(spec.short).getSeconds()": 300,
        "spec.?nothing.inner.orValue(1)": 1,
    }));
}

#[test]
fn a_secrets_data_is_bytes_and_can_still_be_copied_or_decoded() {
    let encoded = "aHVudGVyMg==";
    check(&json!({
        "string(secret.data.password)": "hunter2",
        "secret.data.transformMap(k, v, k != 'binary', string(v))": {"password": "hunter2"},
        "string(secret.data.?password.orValue(b''))": "hunter2",
        "'%s'.format([secret.data['password']])": "hunter2",
        "size(secret.data.password)": 7,
        "string(base64.decode(secret.data.password))": "hunter2",
        "secret.data.password": encoded,
        "secret.data": {"password": encoded, "binary": "/wA="},
        "base64.encode(secret.data.password)": encoded,
        "'Basic ' + secret.data.password": "Basic aHVudGVyMg==",
        "'Basic '}${secret.data.password": "Basic aHVudGVyMg==",
        "[secret.data.password].join()": encoded,
        "hash.sha256(secret.data.password) == hash.sha256('aHVudGVyMg==')": true,
        "secret.data.password == b'hunter2' && secret.data.password == 'aHVudGVyMg=='": true,
    }));
    let problem = value("string(secret.data.binary)").unwrap_err();
    assert!(problem.ends_with("it is not UTF-8"), "{problem}");
}

#[test]
fn a_fallback_is_looked_at_only_if_it_is_needed() {
    check(&json!({
        "spec.?word.orValue(spec.unset)": "hi",
        "spec.?word.or(optional.of(spec.unset))": "hi",
        "spec.?unset.or(spec.?word)": "hi",
        "spec.?word.optMap(w, w + '!')": "hi!",
        "spec.?unset.optMap(w, spec.other).orValue(1)": 1,
        "spec.?shares.optFlatMap(s, s.?y)": 4,
        "[{}, {'a': 1}].exists(i, m, m.a == 1)": true,
    }));
    let problem = value("spec.?other.orValue(spec.unset)").unwrap_err();
    assert_eq!(problem, "schema.spec.unset is not set");
}

#[test]
fn an_optional_without_a_value_is_a_false_condition() {
    let condition = json!({"includeWhen": ["${schema.spec.?on}"]});
    let step = |values: Value| step(&condition, &values).unwrap();
    assert!(matches!(step(json!({"on": true})), Step::Go(_)));
    assert_eq!(step(json!({"on": false})), Step::Skip);
    assert_eq!(step(json!({})), Step::Skip);
    assert!(matches!(step(json!({"on": "yes"})), Step::Failed(_)));
}

#[test]
fn functions_and_manifests_have_the_values_of_kro() {
    check(&json!({
        "'aaa'.split('').size()": 3,
        "[!!true, --1, bool('true'), {'a-b': 1}.`a-b`]": [true, 1, true, 1],
        "['0s', '1ns', '1.5us', '500ms', '-90s', '1h'].map(d, duration(d))":
            ["0s", "1ns", "1.5µs", "500ms", "-1m30s", "1h0m0s"],
        "timestamp('2030-01-01T01:00:00.5+01:00')": "2030-01-01T00:00:00Z",
        "'%x'.format([hash.fnv64a('hello')])": "a430d84680aabd0b",
        "'%x'.format([hash.md5('hello')])": "5d41402abc4b2a76b9719d911017c592",
        "'%x'.format([hash.sha256('hello')]).substring(0, 8)": "2cf24dba",
        "random.seededString(10, 'seed')": "qakd42wvqa",
        "random.seededInt(-5, 1000, 'seed')": 52,
        "{'a': {'x': 1}, 'b': 1}.deepMerge({'a': {'y': 2}})": {"a": {"x": 1, "y": 2}, "b": 1},
        "lists.setAtIndex([1, 2], 1, 3)": [1, 3],
        "lists.insertAtIndex([1, 2], 2, 3)": [1, 2, 3],
        "lists.removeAtIndex([1, 2], 0)": [2],
        "[[3, 1], [1.0, [2]]].flatten(2).distinct().sort().slice(1, 3).reverse()": [3, 2],
    }));
    for source in [
        "random.seededString(0, '')",
        "random.seededInt(1, 1, '')",
        "lists.removeAtIndex([1], 1)",
        "[1].slice(1, 0)",
        "[1].flatten(-1)",
    ] {
        let problem = value(source).unwrap_err();
        assert!(problem.ends_with("out of range"), "{source}: {problem}");
    }
}

#[test]
fn a_costly_expression_is_stopped_by_a_limit_that_it_names() {
    let (steps, bytes, levels) = ("2 million steps", "32 MiB", "120 levels");
    let wrapped = format!(".map(x, {}x{})", "[".repeat(36), "]".repeat(36));
    let deep = format!("[1]{}", wrapped.repeat(60));
    let wide = format!("[1]{}", ".map(x, [x, x])".repeat(60));
    for (source, limit) in [
        ("l.all(a, l.all(b, true))", steps),
        ("l.all(a, l.exists(b, 1 / 0 == 1) || true)", steps),
        ("l.all(a, a in l)", steps),
        ("l.all(a, size(s) > 0)", steps),
        ("l.all(a, l.sort() != [])", steps),
        ("l.map(a, [a]).distinct()", steps),
        ("sets.equivalent(l, l.map(a, double(a)))", steps),
        ("s.findAll('.*[^a]|a')", steps),
        ("s.matches('(a?){500}b')", steps),
        (r"l.all(a, !''.matches('(?i)\\pL' + string(a)))", steps),
        ("l.all(a, quantity('1e1000').sign() > 0)", steps),
        ("lists.range(2000000)", bytes),
        ("l.map(a, s + s)", bytes),
        ("l.map(a, s)", bytes),
        ("l.map(a, l)", bytes),
        ("l.map(a, s).join()", bytes),
        ("s.replace('a', s)", bytes),
        ("s.split('')", bytes),
        ("'%s'.format([l.map(a, s)])", bytes),
        ("json.marshal(l.map(a, s))", bytes),
        ("json.unmarshal('[' + s.replace('a', '{},') + '1]')", bytes),
        ("random.seededString(9000000000000000000, '')", bytes),
        (&format!("{wide} == {wide}"), steps),
        (&format!("{wide}.flatten(99)"), bytes),
        (&deep, levels),
    ] {
        let values = json!({"s": "a".repeat(1_000_000)});
        let bound =
            format!("cel.bind(l, lists.range(20000), cel.bind(s, schema.spec.s, {source}))");
        let problem = value_with(&bound, &values).err().unwrap_or_default();
        let is_named = problem.starts_with("stopped") && problem.contains(limit);
        assert!(is_named, "{source}: {problem}");
    }
}

/// One copy of the input for each round would be thousands of times the budget.
#[test]
fn a_large_input_is_not_copied_for_each_round() {
    let env = (0..30_000).map(|n| (format!("VARIABLE_{n}"), "some value"));
    let values = json!({"env": env.collect::<Value>()});
    for source in [
        "env.map(k, {'name': k, 'value': env[k]}).size()",
        "env.filter(k, k in env && size(env) > 0 && dyn(env)[?k].hasValue()).size()",
        "env.filter(k, schema.spec.?env.orValue({}) != {} && k.matches('^V[A-Z]+_')).size()",
        "env.map(k, k).distinct().sort().size()",
    ] {
        let source = format!("cel.bind(env, schema.spec.env, {source})");
        assert_eq!(value_with(&source, &values), Ok(json!(30_000)), "{source}");
    }
}
