//! Our CEL against the API server's: generated calls must give the same value on both, or fail on both.

mod calls;

use std::collections::BTreeMap;
use std::fmt::Write;

use kbind_e2e::{
    Answer, Cluster, Context, Result, Value, ensure, eventually, json, samples, unique,
};
use kbind_graph::expression::{self, Expression, Scope, from_typed, type_name};

use crate::provider;

/// How many calls are drawn for each pattern.
const DRAWS: usize = 12;

/// `value` as CEL that needs none of the functions under test.
fn literal(value: &expression::Value) -> String {
    use expression::Value as V;
    let join = |items: Vec<String>| items.join(", ");
    let any = |item| format!("dyn({})", literal(item));
    match value.typed() {
        V::Null => "null".to_owned(),
        V::Bool(flag) => flag.to_string(),
        V::Int(number) => number.to_string(),
        V::Uint(number) => format!("{number}u"),
        V::Double(number) if number.is_finite() => format!("{number:e}"),
        V::Double(number) => format!("double('{number}')"),
        V::String(text) => json!(**text).to_string(),
        V::Bytes(bytes) => {
            let escaped = bytes.iter().fold(String::new(), |mut text, byte| {
                let _ = write!(text, "\\x{byte:02x}");
                text
            });
            format!("b'{escaped}'")
        }
        V::List(items) => format!("[{}]", join(items.iter().map(any).collect())),
        V::Map(map) => {
            let entries = map.entries().iter();
            let entries = entries.map(|(key, item)| format!("{}: {}", any(key), any(item)));
            format!("{{{}}}", join(entries.collect()))
        }
        V::Optional(None) => "optional.none()".to_owned(),
        V::Optional(Some(inner)) => format!("optional.of({})", literal(inner)),
        V::Duration(nanos) => format!("duration('{nanos}ns')"),
        other => panic!("a pattern gives a {}", type_name(other)),
    }
}

struct Case {
    call: String,
    /// Our value as a literal, or why there is none.
    ours: Result<String, String>,
}

impl Case {
    fn new(call: String) -> Self {
        let (object, properties) = calls::fields();
        let mut scope = Scope::default();
        scope.define(
            "self",
            from_typed(&object, &json!({"properties": properties})),
        );
        let mut evaluate = |parsed: Expression| parsed.evaluate(&mut scope);
        let ours = Expression::parse(&call).and_then(|e| evaluate(e).map_err(|f| f.to_string()));
        let ours = ours.map(|value| literal(&value));
        Self { call, ours }
    }

    /// A rule that is broken if the values are the same, so that silence never passes for a match.
    fn rule(&self, index: usize) -> Value {
        let call = &self.call;
        // The server takes a comparison of two lists for cheap, whatever is in them.
        let with_type = |value: &str| format!("[dyn({value}), dyn(type({value}))]");
        let rule = match &self.ours {
            Ok(ours) if ours == "double('NaN')" => format!("({call}) == ({call})"),
            Ok(ours) => format!("{} != {}", with_type(call), with_type(ours)),
            Err(_) => format!("[{call}].size() == 1"),
        };
        json!({"rule": rule, "message": format!("case#{index}#")})
    }
}

/// The field and the message of each cause of a refusal.
fn causes(answer: &Answer) -> Vec<(&str, &str)> {
    let causes = answer.body["details"]["causes"].as_array();
    let text = |value| Value::as_str(value).unwrap_or_default();
    let causes = causes.into_iter().flatten();
    causes
        .map(|cause| (text(&cause["field"]), text(&cause["message"])))
        .collect()
}

fn number_between(text: &str, open: &str, close: char) -> Option<usize> {
    text.split_once(open)?.1.split_once(close)?.0.parse().ok()
}

/// By index: `Ok` where the server has the same value, and `Err` where it has none.
async fn ask(cluster: &Cluster, cases: &[Case]) -> Result<BTreeMap<usize, Result<(), String>>> {
    let group = format!("{}.example.com", unique("cel"));
    let (mut probe, properties) = calls::fields();
    let mut verdicts = BTreeMap::new();
    // It works out constant parts when it compiles a rule, and so refuses some already then.
    loop {
        let open = (0..cases.len()).filter(|index| !verdicts.contains_key(index));
        let open: Vec<_> = open.collect();
        let rules: Vec<_> = open.iter().map(|&at| cases[at].rule(at)).collect();
        let schema =
            json!({"type": "object", "properties": properties, "x-kubernetes-validations": rules});
        let spec = json!({"scope": "Cluster", "versions": [samples::bare_version("v1", &schema)]});
        let crd = samples::crd(&group, "Probe", spec);
        let path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
        let answer = cluster.request("POST", path, Some(&crd)).await?;
        if answer.code != 422 {
            answer.ok()?;
            break;
        }
        let before = verdicts.len();
        for (field, message) in causes(&answer) {
            let Some(at) = number_between(field, "validations[", ']') else {
                continue;
            };
            let problem = message.split_once("failed: ").map_or(message, |m| m.1);
            verdicts.insert(open[at], Err(problem.to_owned()));
        }
        ensure!(verdicts.len() > before, "{}", answer.body);
    }
    probe["apiVersion"] = format!("{group}/v1").into();
    probe["kind"] = "Probe".into();
    probe["metadata"] = json!({"name": "a"});
    let path = format!("/apis/{group}/v1/probes?dryRun=All");
    let answer = eventually("the rules are evaluated", async || {
        let answer = cluster.request("POST", &path, Some(&probe)).await?;
        ensure!(answer.code == 422, "{}", answer.body);
        Ok(answer)
    })
    .await?;
    for (_, message) in causes(&answer) {
        let index = number_between(message, "case#", '#').context(message.to_owned())?;
        let has_failed = message.contains("rule: case#");
        let verdict = (!has_failed).then_some(()).ok_or(message.to_owned());
        verdicts.insert(index, verdict);
    }
    cluster.crd(&format!("probes.{group}")).delete().await?;
    Ok(verdicts)
}

/// Whether the server refused a rule for another reason than the values in it.
fn is_untried(why: &str) -> bool {
    let reasons = ["undeclared", "no matching overload", "Syntax error", "cost"];
    reasons.iter().any(|reason| why.contains(reason))
}

#[tokio::test]
async fn generated_calls_give_what_the_api_server_gives() -> Result<()> {
    let cluster = provider().await?;
    let seeds = std::env::var("KBIND_CEL_SEEDS").unwrap_or_else(|_| "1".to_owned());
    let mut disagreements = Vec::new();
    for seed in seeds.split(',') {
        let calls = calls::draw(&mut fastrand::Rng::with_seed(seed.parse()?), DRAWS);
        let cases: Vec<_> = calls.into_iter().map(Case::new).collect();
        let (mut values, mut errors) = (0, 0);
        for cases in cases.chunks(400) {
            let verdicts = ask(&cluster, cases).await?;
            for (index, Case { call, ours }) in cases.iter().enumerate() {
                match (ours, verdicts.get(&index)) {
                    (_, Some(Err(why))) if why.contains("undeclared") && calls::is_new(call) => {}
                    (Ok(_), Some(Ok(()))) => values += 1,
                    (Err(_), Some(Err(why))) if !is_untried(why) => errors += 1,
                    (_, theirs) => disagreements.push(format!("{call}: {ours:?}, not {theirs:?}")),
                }
            }
        }
        let all = cases.len();
        println!("seed {seed}: of {all} calls, {values} agree on a value and {errors} on an error");
        assert!(values > all / 2 && errors > all / 50, "{disagreements:#?}");
    }
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
    Ok(())
}
