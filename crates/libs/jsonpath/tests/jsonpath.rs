//! Templates against kubectl, against hostile input, and against their own promises.

use std::io::Write;
use std::process::{Command, Stdio};

use kbind_jsonpath::{Error, MAX_TEMPLATE, Template};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

fn object() -> Value {
    json!({
        "apiVersion": "example.com/v1",
        "kind": "Widget",
        "metadata": {"name": "db", "labels": {"app.kubernetes.io/name": "pg", "a-b": "dash"}},
        "spec": {
            "secretName": "tls", "size": 3, "ratio": 1.5, "on": true, "big": 9_007_199_254_740_993_i64,
            "empty": [], "blank": "", "größe": "ü", "one": {"only": "child"},
            "refs": [
                {"name": "a", "port": 1, "tls": true, "keys": ["k1", "k2"]},
                {"name": "b", "port": 2, "tls": false, "keys": ["k3"]},
                {"name": "c", "port": 3, "extra": {"deep": "d"}}
            ]
        },
        "status": {"secret": "theirs"}
    })
}

const AS_KUBECTL: &[&str] = &[
    "plain text}",
    "{.metadata.name}-app",
    "{$.spec.secretName}/{@.spec.size}/{ .spec.on }/{.spec.ratio}/{.spec.big}",
    r"{.metadata.labels.app\.kubernetes\.io/name} {.metadata.labels.a-b} {.spec.größe}",
    r"{.metadata.labels['app\.kubernetes\.io/name']} {['metadata']['name']} {['spec.size']}",
    "{.metadata.labels['app.kubernetes.io/name']}",
    "{.spec.refs[*].name}|{.spec.refs[0].name}|{.spec.refs[-1].name}",
    "{.spec.refs[1:].name}|{.spec.refs[:2].name}|{.spec.refs[::2].name}|{.spec.refs[-2:-1].name}",
    "{.spec.refs[0,2].name}|{.spec.refs[*]['name', 'port']}|{.spec.refs[*].extra.deep}",
    "{.spec.refs[0:2].keys[*]}|{.spec.one.*}|{.spec.refs.*.name}|{.spec.empty[*].name}",
    "{..deep}|{.spec.refs..name}",
    "{.spec.refs[0]}|{.spec.refs[0].keys}|{.spec.blank}",
    r#"{.spec.refs[?(@.name=="b")].port}|{.spec.refs[?(@.name != 'b')].port}"#,
    "{.spec.refs[?(@.port>1)].name}|{.spec.refs[?(@.port<=2)].name}|{.spec.refs[?(@.port<1)].name}",
    "{.spec.refs[0:2].name}|{.spec.refs[?(@.extra)].name}|{.spec.refs[?(@.port>=3)].name}",
    r#"{range .spec.refs[*]}{.name}={$.port}{"\n"}{end}done"#,
    "{range .spec.refs[0:2]}{range .keys[*]}{@},{end};{end}",
    "{.spec.nothing}",
    "{.spec.refs[7]}",
    "{.spec.refs.name}",
    "{.spec.size[0]}",
    "{.spec.one[*]}",
    "{.spec.refs[?(@.name==1)].name}",
    "{.spec.refs[?(@.name='a')].name}",
    "{.spec.refs[::0]}",
    "{.spec.refs[x]}",
    "{spec.size}",
    "{.spec.size",
    "{end}",
    "{\"open}",
];

fn kubectl(template: &str) -> std::io::Result<Option<String>> {
    let mut child = Command::new("kubectl")
        .args([
            "patch",
            "--local",
            "--filename=-",
            "--type=merge",
            "--patch={}",
        ])
        .args([
            "--allow-missing-template-keys=false",
            &format!("--output=jsonpath={template}"),
        ])
        .env("KUBECONFIG", "/dev/null")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    // kubectl may refuse the template and leave before it has read anything.
    let _ = child
        .stdin
        .take()
        .map(|mut stdin| stdin.write_all(object().to_string().as_bytes()));
    let output = child.wait_with_output()?;
    Ok(output
        .status
        .success()
        .then(|| String::from_utf8_lossy(&output.stdout).into_owned()))
}

#[test]
fn templates_print_or_fail_as_kubectl_does() {
    if kubectl("x").is_err() {
        assert!(
            std::env::var("CI").as_deref() != Ok("true"),
            "kubectl is not on PATH"
        );
        eprintln!("SKIPPED templates_print_or_fail_as_kubectl_does: kubectl is not on PATH");
        return;
    }
    let differences: Vec<_> = AS_KUBECTL
        .iter()
        .map(|text| {
            let ours = Template::parse(text)
                .ok()
                .and_then(|t| t.render(&object()).ok());
            (text, ours, kubectl(text).unwrap())
        })
        .filter(|(_, ours, theirs)| ours != theirs)
        .collect();
    assert!(
        differences.is_empty(),
        "(template, ours, kubectl's): {differences:#?}"
    );
}

#[test]
fn a_missing_field_is_told_apart_from_a_mismatch() {
    let render = |text| Template::parse(text).unwrap().render(&object());
    assert_eq!(
        render("{.spec.nothing.more}"),
        Err(Error::Missing(".nothing".into()))
    );
    assert_eq!(
        render("{.spec.empty[0]}"),
        Err(Error::Missing("[0]".into()))
    );
    assert!(matches!(render("{.spec.size[0]}"), Err(Error::Mismatch(_))));
}

#[test]
fn expanding_gives_one_text_for_each_result() {
    let expand = |text| Template::parse(text).unwrap().expand(&object()).unwrap();
    assert_eq!(
        expand("{.spec.refs[*].name}-tls"),
        ["a-tls", "b-tls", "c-tls"]
    );
    assert_eq!(
        expand("{range .spec.refs[*]}{.name}-{.keys[0]} {end}"),
        ["a-k1", "b-k3"]
    );
    assert_eq!(expand("{.spec.refs[0,0].name}"), ["a"]);
    for nothing in [
        "{.spec.nothing}-app",
        "{.spec.blank}-app",
        "{.spec.empty[*]}x",
        "",
    ] {
        assert_eq!(expand(nothing), [""; 0], "{nothing}");
    }
}

#[test]
fn a_parse_error_says_what_and_where() {
    let error = |text: &str| Template::parse(text).unwrap_err().to_string();
    assert_eq!(
        error("é{.a"),
        "missing '}' at character 5 of the JSONPath template"
    );
    assert!(error("{spec.a}").contains("needs a leading dot"));
    assert!(error(&"é".repeat(MAX_TEMPLATE)).contains("more than 1024 bytes"));
    assert!(error(&"{range @}".repeat(50)).contains("levels of nesting"));
    assert!(error(&format!("{{{}", "[?(@".repeat(50))).contains("levels of nesting"));
}

#[test]
fn an_explosive_template_is_cut_short() {
    let object = json!({"a": vec![json!({"b": vec![0; 100]}); 100], "long": "x".repeat(40_000)});
    for text in [
        "{.long}{.long}",
        &"{..*}".repeat(20),
        "{.a[0,0,0,0,0,0,0,0,0,0,:,:,:,:,:,:].b[:,:]}",
    ] {
        let template = Template::parse(text).unwrap();
        assert_eq!(template.render(&object), Err(Error::TooLarge), "{text}");
        assert_eq!(template.expand(&object), Err(Error::TooLarge), "{text}");
    }
}

#[test]
fn every_way_to_a_field_counts_as_reading_it() {
    let reads = |text| Template::parse(text).unwrap().may_read("status");
    for text in [
        "{.status.a}",
        "{['status']}",
        "{['spec','status']}",
        r"{.st\atus}",
        "{..a}",
        "{.*.a}",
        "{@}",
        "{range $}{.status}{end}",
    ] {
        assert!(reads(text), "{text}");
    }
    for text in [
        "status",
        "{.spec.status}",
        "{.spec..a}",
        "{range .spec.a[*]}{$.status}{end}",
    ] {
        assert!(!reads(text), "{text}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 5000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn what_may_not_read_status_does_not_depend_on_it(
        text in r#"(\{(range )?(\.spec|\.status|\.refs|\.secret|\.\.|\.\*|\[\*\]|\[-?[0-9]\]|\['(spec|status)'(,'status')?\]|\[\?\([@$]\.status\)\]|[$@é"\\]){0,4}\}|\{end\}|x){1,3}"#
    ) {
        if let Ok(template) = Template::parse(&text) {
            let mut other = object();
            other["status"] = json!({"secret": "mine"});
            let same = template.render(&object()) == template.render(&other)
                && template.expand(&object()) == template.expand(&other);
            prop_assert!(same || template.may_read("status"));
        }
    }
}
