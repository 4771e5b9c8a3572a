//! Commands that need no server: `diff`, `crds`, `completion` and the kubectl plugin.

use kbind_api::crds;
use kbind_e2e::{Context, Result, Run, Value, binary, json};

use crate::world::{Service, User, consumer, row, says, transcript};

const FIELDS: &str = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties";

#[tokio::test]
async fn diff_fails_on_a_breaking_change_only() -> Result<()> {
    let (user, old) = (User::new()?, Service::new().crd());
    let path = user.write("old.json", old.to_string())?;
    let diff = |new: &str| anyhow::Ok(user.kbind("diff")?.arg(&path).arg("-").stdin(new));
    let with = |field: &str, schema: Value| {
        let mut new = old.clone();
        new.pointer_mut(FIELDS).unwrap()[field] = schema;
        new.to_string()
    };
    let list = json!({"kind": "List", "items": [{"kind": "Namespace"}, old]});
    says(
        &transcript(diff(&format!("\u{feff}# release\r\n---\r\n{list}\r\n"))?).await?,
        &["No changes"],
    );
    let added = diff(&with("tier", json!({"type": "string"})))?.ok().await?;
    assert_eq!(
        row(&added, "harmless")[..3],
        ["harmless", "v1", ".spec.tier:"]
    );

    let retyped = with("note", json!({"type": "integer"}));
    let output = diff(&retyped)?.output().await?;
    assert_eq!(
        (output.code, row(&output.stdout, "breaking")[2]),
        (Some(1), ".spec.note:")
    );
    let output = diff(&retyped)?.args(["-o", "json"]).output().await?;
    assert_eq!(
        serde_json::from_str::<Value>(&output.stdout)?["apis"][0]["changes"][0]["breaking"],
        true
    );
    says(
        &diff(&Service::new().crd().to_string())?
            .output()
            .await?
            .stdout,
        &["breaking  API removed", "harmless  API added"],
    );

    let cut_short = "kind: CustomResourceDefinition\nspec: {group: a.example.com}";
    let deep = "[".repeat(5000);
    for (bad, cause) in [
        ("", "has no CRD"),
        ("a: [", "line"),
        (cut_short, "lacks"),
        (&deep, "nests deeper"),
    ] {
        says(&diff(bad)?.fails().await?, &[cause]);
    }
    says(
        &user.kbind("diff missing.yaml other.yaml")?.fails().await?,
        &["cannot read missing.yaml"],
    );
    Ok(())
}

#[tokio::test]
async fn the_printed_crds_reach_an_api_server_unchanged() -> Result<()> {
    let (user, cluster) = (User::new()?, consumer().await?);
    for (side, expected) in [
        ("consumer --only core", crds::consumer()),
        ("consumer --core", crds::consumer()),
        ("provider --core", crds::provider()),
        ("consumer", [crds::consumer(), crds::secretgen()].concat()),
        (
            "provider",
            [crds::provider(), crds::templates(), crds::secretgen()].concat(),
        ),
    ] {
        let printed = user.kbind(&format!("crds {side}"))?.ok().await?;
        let apply = cluster.kubectl([
            "apply",
            "--server-side",
            "--force-conflicts",
            "--dry-run=server",
            "-o=json",
            "-f=-",
        ]);
        let read = apply.stdin(printed).json().await?;
        let read: Vec<_> = read["items"]
            .as_array()
            .context("no list")?
            .iter()
            .map(|crd| &crd["spec"]["versions"])
            .collect();
        let expected: Vec<_> = expected.iter().map(|crd| &crd.spec.versions).collect();
        assert_eq!(
            serde_json::from_value::<Vec<Vec<_>>>(json!(read))?
                .iter()
                .collect::<Vec<&Vec<Version>>>(),
            expected
        );
    }
    Ok(())
}

type Version = k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinitionVersion;

#[tokio::test]
async fn it_works_as_a_kubectl_plugin_and_completes_in_a_shell() -> Result<()> {
    let user = User::new()?;
    let plugin = binary("kubectl-bind")?;
    let path = std::env::var_os("PATH").unwrap_or_default();
    let path = std::env::join_paths(
        plugin
            .parent()
            .map(Into::into)
            .into_iter()
            .chain(std::env::split_paths(&path)),
    )?;
    let kubectl = |words: &str| {
        user.surround(Run::new("kubectl"))
            .env("PATH", &path)
            .args(words.split(' '))
    };
    assert_eq!(
        kubectl("bind version").ok().await?,
        format!("kbind {}\n", env!("CARGO_PKG_VERSION"))
    );
    says(
        &kubectl("bind catalog --help").ok().await?,
        &["Usage: kubectl bind catalog", "Examples:"],
    );
    says(
        &kubectl("bind catalog").fails().await?,
        &["`kubectl bind login URL`"],
    );

    let script = user.kbind("completion bash")?.ok().await?;
    let ask =
        r#"COMP_WORDS=(kbind unb); COMP_CWORD=1; _kbind kbind unb kbind; echo "${COMPREPLY[@]}""#;
    assert_eq!(
        Run::new("bash")
            .stdin(format!("{script}\n{ask}"))
            .ok()
            .await?,
        "unbind\n"
    );
    assert_eq!(
        user.kbind("status --no-such-flag")?.output().await?.code,
        Some(2)
    );
    Ok(())
}
