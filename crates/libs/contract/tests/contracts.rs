//! Each code of a validation, and each class of a change.

#![cfg(test)]

use std::fs;

use kbind_contract::diff::compare;
use kbind_contract::{Bundle, parse, validate};
use tempfile::TempDir;

const HEAD: &str = "pactoVersion: '1.0'\nservice: {name: a, version: 1.0.0}\n";
const STATE: &str = "state: {type: stateless, persistence: {scope: local, durability: ephemeral}, dataCriticality: low}";
const FILES: [(&str, &str); 9] = [
    ("api.yaml", "paths: {/a: {get: {responses: {200: {}}}}}"),
    ("broken.yaml", "a: ["),
    ("broken.json", "{a: 1}"),
    ("no-schema.json", r#"{"type": 7}"#),
    (
        "sub dir/port.json",
        r#"{"properties": {"PORT": {"$ref": "../number.json"}, "MODE": {"enum": ["on", "off"]}}}"#,
    ),
    ("number.json", "\u{feff}{\"type\": \"integer\"}"),
    (
        "owned.json",
        r#"{"properties": {"service": {"required": ["owner"]}}}"#,
    ),
    ("above.json", r#"{"$ref": "../outside.json"}"#),
    ("file.json", r#"{"$ref": "file://OUTSIDE"}"#),
];

/// `text` gets a head unless it has one.
fn bundle(text: &str, files: &[(&str, &str)]) -> (TempDir, Bundle) {
    let (root, head) = (
        TempDir::new().unwrap(),
        if text.starts_with("pactoVersion") {
            ""
        } else {
            HEAD
        },
    );
    let (folder, outside) = (root.path().join("bundle"), root.path().join("outside.json"));
    fs::create_dir_all(folder.join("sub dir")).unwrap();
    fs::write(&outside, "{}").unwrap();
    std::os::unix::fs::symlink(&outside, folder.join("link.json")).unwrap();
    fs::write(
        folder.join("pacto.yaml"),
        format!("{head}{}", text.replace("STATE", STATE)),
    )
    .unwrap();
    for (name, content) in files {
        fs::write(
            folder.join(name),
            content.replace("OUTSIDE", outside.to_str().unwrap()),
        )
        .unwrap();
    }
    let bundle = Bundle::open(&folder).unwrap();
    (root, bundle)
}

fn rows(table: &str) -> impl Iterator<Item = Vec<String>> {
    let lines = table
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.map(|line| {
        line.split('|')
            .map(|cell| cell.trim().replace("; ", "\n"))
            .collect()
    })
}

#[test]
fn each_fault_has_its_code_and_path() {
    for row in rows(include_str!("validation.txt")) {
        let validation = validate(&bundle(&row[1], &FILES).1, &[]).validation;
        let found: Vec<_> = validation
            .errors
            .iter()
            .chain(&validation.warnings)
            .map(|it| format!("{} {}", it.code, it.path))
            .collect();
        assert_eq!(
            found.join(", "),
            row[0].trim_start_matches("warning "),
            "{row:?}: {validation:?}"
        );
        assert_eq!(
            validation.valid,
            row[0].is_empty() || row[0].starts_with("warning"),
            "{row:?}"
        );
    }
}

#[test]
fn a_contract_reads_the_same_however_it_was_saved() {
    let text = format!("\u{feff}---\n# é\n{HEAD}metadata: {{region: no}}\n").replace('\n', "\r\n");
    let wide: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), &wide] {
        assert_eq!(parse(bytes).unwrap().0.metadata["region"], "no");
    }
    let large = format!(
        "{HEAD}metadata: {{a: &a {}, b: [*a, *a]}}",
        "x".repeat(100_000)
    );
    assert!(
        parse(large.as_bytes()).unwrap_err()[0]
            .message
            .contains("256 KiB")
    );
}

#[test]
fn many_values_and_many_overrides_are_refused_before_any_work() {
    let many = format!("{HEAD}interfaces: [{}]", "{},".repeat(10_000));
    assert!(
        parse(many.as_bytes()).unwrap_err()[0]
            .message
            .contains("10000 values")
    );
    let one = serde_json::from_str(r#"{"name": "a", "values": {"b": "c"}}"#).unwrap();
    assert_eq!(
        validate(&Bundle::inline(HEAD), &vec![one; 65])
            .validation
            .errors[0]
            .code,
        "OVERRIDES_TOO_LARGE"
    );
}

#[test]
fn an_inline_contract_is_not_asked_for_its_files() {
    let text = format!("{HEAD}policies: [{{name: a, schema: absent.json}}]");
    assert!(validate(&Bundle::inline(&text), &[]).validation.valid);
}

#[test]
fn each_change_has_its_class() {
    for row in rows(include_str!("changes.txt")) {
        // A side that is JSON stands for the file that one fixed contract names.
        let naming = "interfaces: [{name: a, type: http, port: 1, contract: a.json}]\nconfigurations: [{name: a, schema: b.json}]";
        let file = if row[0].contains("openapi") {
            "a.json"
        } else {
            "b.json"
        };
        let sides = [&row[1], &row[2]].map(|text| {
            if text.starts_with('{') {
                bundle(naming, &[(file, text)])
            } else {
                bundle(text, &[])
            }
        });
        let [old, new] = sides
            .each_ref()
            .map(|(_, bundle)| (bundle, parse(bundle.contract()).unwrap().1));
        let changes = compare((old.0, &old.1), (new.0, &new.1));
        let found: Vec<_> = changes
            .iter()
            .map(|it| format!("{} {} {}", it.classification, it.path, it.r#type))
            .collect();
        assert_eq!(found.join(", "), row[0], "{row:?}");
    }
}
