//! Each kind of source, with its credentials, and the steps that need no program.

use std::fs;

use kbind_e2e::packages::{self, config_map};
use kbind_e2e::{Environment, Result, Run, Value, chart, json, merged, scratch_dir, text};

use crate::site;
use kbind_e2e::sources::{self, PASSWORD, Registry, Web};

fn map_folder(name: &str, value: &str) -> Result<std::path::PathBuf> {
    sources::folder(&[("config/map.yml", &config_map(name, value).to_string())])
}

#[tokio::test]
async fn a_registry_is_read_with_each_apps_own_login_and_a_digest_outlasts_an_outage() -> Result<()>
{
    let (site, registry) = (site!(), Registry::start().await?);
    let front = registry.guarded().await?;
    registry
        .push("team/app:v1.0.0", &map_folder("image", "1.0")?)
        .await?;
    let pinned = registry
        .push("team/app:v1.1.0", &map_folder("image", "1.1")?)
        .await?
        .replace(&registry.host, &front.host);
    registry
        .push("team/app:v2.0.0", &map_folder("image", "2.0")?)
        .await?;
    let config = json!({"auths": {&front.host: {"username": "me", "password": PASSWORD}}});
    site.secret("docker", json!({".dockerconfigjson": config.to_string()}))
        .await?;
    site.secret(
        "plain",
        json!({"username": "me", "password": format!("{PASSWORD}\n")}),
    )
    .await?;

    let image = json!({"url": format!("{}/team/app", front.host), "tagSelection": {"semver": {"constraints": "1.x"}}, "secretRef": {"name": "docker"}, "subPath": "config"});
    let app = site
        .app("image", &[], json!({"fetch": [{"image": image}]}))
        .await?;
    site.shows("image", "1.1").await?;
    app.patch(json!({"spec": {"fetch": [{"imgpkgBundle": {"image": pinned, "secretRef": {"name": "plain"}}}]}})).await?;
    app.succeeded().await?;
    let stranger = site
        .app(
            "stranger",
            &[],
            json!({"fetch": [{"imgpkgBundle": {"image": pinned}}]}),
        )
        .await?;
    stranger.fails_with("FetchFailed", "401").await?;

    drop((front, registry));
    let more = json!({"inline": {"paths": {"more.yml": config_map("more", "a").to_string()}}});
    app.patch(json!({"spec": {"template": [{"ytt": more}]}}))
        .await?;
    site.shows("more", "a").await.map(drop)
}

#[tokio::test]
async fn kbld_follows_a_lock_into_the_bundles_own_repository_and_resolves_other_tags() -> Result<()>
{
    let (site, registry) = (site!(), Registry::start().await?);
    let copied = registry
        .push("bundle:copied", &map_folder("a", "a")?)
        .await?;
    let tagged = registry.push("other:1", &map_folder("b", "b")?).await?;
    let original = format!(
        "example.com/app@{}",
        copied.rsplit('@').next().unwrap_or_default()
    );
    let lock = json!({"apiVersion": "imgpkg.carvel.dev/v1alpha1", "kind": "ImagesLock", "images": [{"image": original, "annotations": {"kbld.carvel.dev/id": "app"}}]});
    let maps = [
        ("locked", "app".to_owned()),
        ("tagged", format!("{}/other:1", registry.host)),
    ];
    let maps = maps.map(|(name, image)| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"image": image}}).to_string());
    let bundle = registry
        .push(
            "bundle",
            &sources::folder(&[
                (".imgpkg/images.yml", &lock.to_string()),
                ("a.yml", &maps[0]),
                ("b.yml", &maps[1]),
            ])?,
        )
        .await?;
    site.app(
        "pinned",
        &[],
        json!({"fetch": [{"imgpkgBundle": {"image": bundle}}], "template": [{"kbld": {}}]}),
    )
    .await?
    .succeeded()
    .await?;
    for (name, image) in [("locked", copied), ("tagged", tagged)] {
        assert_eq!(
            site.object("configmaps", name).get().await?["data"]["image"],
            image
        );
    }
    Ok(())
}

#[tokio::test]
async fn git_gives_a_branch_a_tag_or_a_commit_to_those_with_the_login() -> Result<()> {
    let (site, folder) = (site!(), map_folder("git", "first")?);
    sources::commit(&folder).await?;
    sources::git(&folder, &["tag", "-am", "release", "v1.0.0"])
        .ok()
        .await?;
    let first = sources::git(&folder, &["rev-parse", "HEAD"]).ok().await?;
    fs::write(
        folder.join("config/map.yml"),
        config_map("git", "second").to_string(),
    )?;
    fs::write(folder.join(".gitattributes"), "config export-ignore\n")?;
    sources::commit(&folder).await?;
    let web = Web::git(&folder).await?;
    site.secret("login", json!({"username": "me", "password": PASSWORD}))
        .await?;
    let source = |choice: Value| json!({"fetch": [{"git": kbind_e2e::merged(json!({"url": web.url("private"), "secretRef": {"name": "login"}}), choice)}]});
    for (choice, value) in [
        (
            json!({"refSelection": {"semver": {"constraints": "1.x"}}}),
            "first",
        ),
        (json!({"ref": "develop"}), "second"),
        (json!({"ref": first.trim()}), "first"),
        (json!({"ref": "origin/develop"}), "second"),
        (json!({"ref": first[..9]}), "first"),
    ] {
        site.app("git", &[], source(choice)).await?;
        site.shows("git", value).await?;
    }
    site.app("git", &[], source(json!({"ref": "main"})))
        .await?
        .fails_with("FetchFailed", "has no branch or tag main")
        .await?;
    site.app(
        "git",
        &[],
        source(json!({"ref": "develop", "secretRef": null})),
    )
    .await?
    .fails_with("FetchFailed", "401")
    .await
    .map(drop)
}

#[tokio::test]
async fn a_chart_comes_from_an_index_or_from_a_registry() -> Result<()> {
    let (site, registry, out) = (site!(), Registry::start().await?, sources::folder(&[])?);
    let hook = "{apiVersion: v1, kind: ConfigMap, metadata: {name: hook, annotations: {helm.sh/hook: pre-delete}}}";
    let map = config_map("chart", "{{ .Chart.Version }} {{ .Release.Name }}").to_string();
    let folder = sources::folder(&[
        ("Chart.yaml", "{apiVersion: v2, name: demo, version: 0.0.0}"),
        ("templates/map.yaml", &map),
        ("templates/hook.yaml", hook),
    ])?;
    let mut files = Vec::new();
    for (version, name) in [
        ("1.0.0", "demo-1.0.0.tgz"),
        ("1.2.0+b", "demo-1.2.0+b.tgz"),
        ("2.0.0", "demo-2.0.0.tgz"),
    ] {
        chart::helm()
            .args(["package", "--version", version, "--destination"])
            .arg(&out)
            .arg(&folder)
            .ok()
            .await?;
        chart::helm()
            .args(["push", "--plain-http"])
            .arg(out.join(name))
            .arg(format!("oci://{}/charts", registry.host))
            .ok()
            .await?;
        files.push((name, fs::read(out.join(name))?));
    }
    chart::helm().args(["repo", "index"]).arg(&out).ok().await?;
    let web = Web::files(
        files
            .into_iter()
            .chain([("index.yaml", fs::read(out.join("index.yaml"))?)]),
    )
    .await?;
    for url in [web.url(""), format!("oci://{}/charts", registry.host)] {
        let spec = |version: &str| json!({"fetch": [{"helmChart": {"name": "demo", "version": version, "repository": {"url": url}}}], "template": [{"helmTemplate": {}}]});
        for (wanted, version) in [("1.0.0", "1.0.0"), ("^1.0", "1.2.0+b"), ("", "2.0.0")] {
            site.app("release", &[], spec(wanted)).await?;
            site.shows("chart", &format!("{version} release")).await?;
        }
        site.app("release", &[], spec(">=3"))
            .await?
            .fails_with("FetchFailed", "has no chart demo")
            .await?;
    }
    assert_eq!(site.deployed("configmaps").await?, ["chart"]);
    Ok(())
}

#[tokio::test]
async fn what_sops_has_encrypted_is_read_unless_it_has_been_changed() -> Result<()> {
    let site = site!();
    let keys = Run::new("age-keygen").ok().await?;
    let recipient = keys
        .split_whitespace()
        .find(|word| word.starts_with("age1"))
        .unwrap_or_default();
    site.secret("age", json!({"key.txt": keys.replace('\n', "\r\n")}))
        .await?;
    for (value, flags) in [
        ("all", &[][..]),
        ("some", &["--encrypted-regex=^data$"]),
        ("mac", &["--encrypted-regex=^data$", "--mac-only-encrypted"]),
    ] {
        let plain = format!(
            "# why\nkind: ConfigMap\napiVersion: v1\nmetadata: {{name: sealed}}\nimmutable: false\ndata: {{key: {value}, empty: ''}}\n---\n\
            kind: Service\napiVersion: v1\nmetadata: {{name: sealed}}\nspec:\n  ports:\n  # first\n  - port: 80\n"
        );
        let folder = sources::folder(&[("plain.yml", &plain), ("config.yaml", "{}")])?;
        let sealed = Run::new("sops")
            .arg("--config")
            .arg(folder.join("config.yaml"))
            .args(["--encrypt", "--age", recipient])
            .args(flags);
        let sealed = sealed.arg(folder.join("plain.yml")).ok().await?;
        let template =
            json!([{"sops": {"age": {"privateKeysSecretRef": {"name": "age"}}}}, {"ytt": {}}]);
        let spec = |text: &str| json!({"fetch": [{"inline": {"paths": {"all.sops.yml": text}}}], "template": template});
        site.app("sealed", &[], spec(&sealed))
            .await?
            .succeeded()
            .await?;
        assert_eq!(
            text(&site.object("configmaps", "sealed").get().await?["data"]["key"]),
            value
        );
        let without_key: Vec<_> = sealed
            .lines()
            .filter(|line| !line.trim_start().starts_with("key:"))
            .collect();
        site.app("sealed", &[], spec(&without_key.join("\n")))
            .await?
            .fails_with("TemplateFailed", "has been changed since")
            .await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_login_does_not_follow_a_redirect_to_another_host() -> Result<()> {
    use axum::response::{IntoResponse, Redirect};
    let site = site!();
    let other = Web::serve(async |request| {
        let value = if request.headers().contains_key("authorization") {
            "leaked"
        } else {
            "anonymous"
        };
        let is_first = request.uri().path() == "/first";
        Ok(if is_first {
            Redirect::to("/second").into_response()
        } else {
            config_map("seen", value).to_string().into_response()
        })
    })
    .await?;
    let to = other.url("first");
    let own =
        Web::serve(move |_| std::future::ready(Ok(Redirect::to(&to).into_response()))).await?;
    site.secret("login", json!({"username": "me", "password": PASSWORD}))
        .await?;
    site.app(
        "moved",
        &[],
        json!({"fetch": [{"http": {"url": own.url("map.yml"), "secretRef": {"name": "login"}}}]}),
    )
    .await?
    .succeeded()
    .await?;
    assert_eq!(
        site.object("configmaps", "seen").get().await?["data"]["key"],
        "anonymous"
    );
    Ok(())
}

#[tokio::test]
async fn what_a_killed_service_had_downloaded_goes_at_the_next_start() -> Result<()> {
    let (_programs, registry) = (site!(), Registry::start().await?);
    let image = registry.push("app:v1", &map_folder("image", "a")?).await?;
    let environment =
        Environment::default().konnector_chart(json!({"packages": {"enabled": true}}));
    let (cluster, []) = environment.start([]).await?;
    let tmp = scratch_dir("tmp")?;
    let launch = cluster.packages().env("TMPDIR", &tmp.to_string_lossy());
    let mut service = launch.start().await?;
    cluster.add_deployer("default", &["*"]).await?;
    let fetch = json!({"spec": {"fetch": [{"image": {"url": image}}]}});
    let app = merged(packages::app("default", "image", &[]), fetch);
    cluster.apply(&app).await?.succeeded().await?;

    service.kill();
    let left = fs::read_dir(&tmp)?.collect::<std::io::Result<Vec<_>>>()?;
    assert!(!left.is_empty());
    service.restart().await?;
    for folder in left {
        assert!(!folder.path().exists(), "{folder:?}");
    }
    Ok(())
}
