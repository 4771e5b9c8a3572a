//! The aggregated API, through the API server and kubectl.

use kbind_e2e::{Process, Result, ensure, json, merged, scratch_dir, text};

use crate::{GLOBAL, PACKAGES, package, site};

#[tokio::test]
async fn global_packages_show_in_every_namespace_that_does_not_hide_them() -> Result<()> {
    let site = site!();
    let (cluster, name) = (&site.cluster, format!("{}.example.com", site.namespace));
    let (selector, whole) = (
        format!("--field-selector=spec.refName={name}"),
        format!("{name}.1.0.0+b"),
    );
    let get = || cluster.kubectl(["get", "packages", "-n", &site.namespace, &selector]);
    let watch = get().args(["--watch", "--output-watch-events"]);
    let mut watch = Process::spawn(watch.command(), scratch_dir("watch")?.join("log"))?;
    let global = cluster
        .apply(&merged(
            package(&name, "1.0.0+b"),
            json!({"metadata": {"namespace": GLOBAL}}),
        ))
        .await?;
    let table = get().ok().await?;
    assert_eq!(
        table.split_whitespace().take(8).collect::<Vec<_>>(),
        [
            "NAME",
            "PACKAGEMETADATA",
            "NAME",
            "VERSION",
            "AGE",
            &whole,
            &name,
            "1.0.0+b"
        ]
    );
    watch_shows(&mut watch, "ADDED", 1).await?;

    // Applied here, it is a copy that hides the global one.
    let own = merged(
        package(&name, "1.0.0+b"),
        json!({"spec": {"releaseNotes": "own"}}),
    );
    cluster
        .kubectl(["apply", "-n", &site.namespace, "-f=-"])
        .stdin(own.to_string())
        .ok()
        .await?;
    let seen = site.object(PACKAGES, &whole);
    assert_eq!(
        (
            text(&seen.get().await?["spec"]["releaseNotes"]),
            text(&global.get().await?["spec"]["releaseNotes"])
        ),
        ("own", "")
    );
    assert_eq!(get().arg("-o=name").ok().await?.lines().count(), 1);
    seen.delete().await?;
    watch_shows(&mut watch, "MODIFIED", 1).await?;
    assert_eq!(seen.get().await?["metadata"]["uid"], global.uid().await?);
    assert_eq!(seen.request("DELETE", "", None).await?.code, 404);

    let namespace = cluster.object("namespaces", "", &site.namespace);
    namespace
        .annotate("kapp-controller.carvel.dev/exclude-global-packages", "")
        .await?;
    assert_eq!(get().arg("-o=name").ok().await?, "");
    namespace
        .patch(json!({"metadata": {"annotations": null}}))
        .await?;
    site.apply(package(&name, "2.0.0")).await?;
    namespace.delete().await?;
    namespace.gone().await?;
    global.delete().await
}

async fn watch_shows(watch: &mut Process, event: &str, count: usize) -> Result<()> {
    kbind_e2e::eventually(event, async || {
        ensure!(
            watch.logs().matches(event).count() >= count,
            "{}",
            watch.logs()
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn writes_are_validated() -> Result<()> {
    let site = site!();
    let create = |object: &kbind_e2e::Value| {
        site.cluster
            .kubectl(["create", "-n", &site.namespace, "-f=-"])
            .stdin(object.to_string())
    };
    let good = package("a.example.com", "1.0.0");
    for (object, words) in [
        (
            package("example.com", "1.0.0"),
            "spec.refName: must be a DNS name",
        ),
        (
            package("a.example.com", "1.0"),
            "spec.version: must be a semantic version",
        ),
        (
            merged(good.clone(), json!({"metadata": {"name": "other"}})),
            "must be a.example.com.1.0.0",
        ),
        (
            merged(good.clone(), json!({"spec": {"colour": "red"}})),
            "unknown field \"spec.colour\"",
        ),
    ] {
        let refusal = create(&object).fails().await?;
        assert!(refusal.contains(words), "{refusal}");
    }
    create(&good).arg("--dry-run=server").ok().await?;
    create(&good).ok().await?;
    let refusal = create(&good).fails().await?;
    assert!(
        refusal
            .contains("packages.data.packaging.carvel.dev \"a.example.com.1.0.0\" already exists"),
        "{refusal}"
    );
    let stored = site.object(PACKAGES, "a.example.com.1.0.0");
    assert!(
        stored
            .patch(json!({"spec": {"version": "2.0.0"}}))
            .await
            .is_err()
    );
    stored
        .patch(json!([{"op": "add", "path": "/spec/releaseNotes", "value": "new"}]))
        .await?;
    let edited = merged(stored.get().await?, json!({"spec": {"licenses": ["MIT"]}}));
    let replaced = site
        .cluster
        .kubectl(["replace", "-o=json", "-f=-"])
        .stdin(edited.to_string())
        .json()
        .await?;
    assert_eq!(
        [
            &replaced["spec"]["version"],
            &replaced["spec"]["releaseNotes"],
            &replaced["spec"]["licenses"][0]
        ],
        ["1.0.0", "new", "MIT"]
    );
    assert!(
        site.cluster
            .kubectl(["explain", "packages.spec.refName"])
            .ok()
            .await?
            .contains("three parts")
    );

    Ok(())
}

#[tokio::test]
async fn only_the_api_server_is_believed_and_an_apply_that_creates_needs_that_right() -> Result<()>
{
    let (site, good) = (site!(), package("a.example.com", "1.0.0"));
    site.apply(good.clone()).await?;
    // Straight at the service, a header proves nothing.
    let port = site.cluster.packages_api().get().await?["spec"]["service"]["port"].take();
    let client = reqwest::Client::builder()
        .tls_danger_accept_invalid_certs(true)
        .no_proxy()
        .build()?;
    let direct = client.get(format!(
        "https://127.0.0.1:{port}/apis/data.packaging.carvel.dev/v1alpha1/packages"
    ));
    assert_eq!(
        direct
            .header("X-Remote-User", "admin")
            .header("X-Remote-Group", "system:masters")
            .send()
            .await?
            .status(),
        401
    );

    let rules = json!([{"apiGroups": ["data.packaging.carvel.dev"], "resources": ["packages"], "verbs": ["get", "list", "patch"]}]);
    let editor = site
        .cluster
        .with_token(
            &site
                .cluster
                .account_with(&site.namespace, &site.namespace, rules)
                .await?,
        )
        .await?;
    let apply = |object: kbind_e2e::Value| {
        editor
            .kubectl([
                "apply",
                "--server-side",
                "--force-conflicts",
                // kubectl may otherwise fall back to listing CRDs, which the editor cannot.
                "--validate=false",
                "-n",
                &site.namespace,
                "-f=-",
            ])
            .stdin(object.to_string())
    };
    kbind_e2e::eventually("the editor's rights", async || {
        apply(good.clone()).ok().await
    })
    .await?;
    let refusal = apply(package("a.example.com", "3.0.0")).fails().await?;
    assert!(refusal.contains("cannot create packages"), "{refusal}");
    Ok(())
}
