//! `kbind package`.

use kbind_e2e::packages::APPS;
use kbind_e2e::{Result, Run, eventually};

use crate::{Site, package, site};

fn command(site: &Site, words: &str) -> Result<Run> {
    let run = site.cluster.kbind(["package"])?.args(words.split(' '));
    Ok(run.args(["-n", &site.namespace, "--timeout=50s"]))
}

#[tokio::test]
async fn a_package_is_listed_installed_compared_and_upgraded() -> Result<()> {
    let site = site!();
    let kbind = |words: &str| command(&site, words);
    for version in ["1.0.0", "1.10.0", "2.0.0-rc.1"] {
        site.apply(package("hello.example.com", version)).await?;
    }
    assert!(kbind("list")?.ok().await?.contains("2.0.0-rc.1, 1.10.0"));
    assert!(
        kbind("list hello.example.com")?
            .ok()
            .await?
            .contains("What it says")
    );
    for (words, cause) in [
        (
            "install hello --package helo.example.com",
            "hello.example.com",
        ),
        (
            "install hello --package hello.example.com",
            "needs --service-account",
        ),
        (
            "install hello --package hello.example.com --version 3.x",
            "no released version fits",
        ),
        ("status hello", "has no PackageInstall hello"),
    ] {
        let refusal = kbind(words)?.fails().await?;
        assert!(refusal.contains(cause), "{refusal}");
    }
    let first =
        "hello --package hello.example.com --version 1.0.0 --service-account deployer --values -";
    assert!(
        kbind(&format!("diff {first}"))?
            .stdin("greeting: hi")
            .ok()
            .await?
            .starts_with("create ConfigMap")
    );
    assert!(
        site.cluster
            .list("configmaps", &site.namespace, "")
            .await?
            .is_empty()
    );
    assert!(
        kbind(&format!("install {first}"))?
            .stdin("greeting: 1")
            .fails()
            .await?
            .contains("values.greeting")
    );
    kbind(&format!("install {first}"))?
        .stdin("greeting: hi")
        .ok()
        .await?;
    assert_eq!(kbind("diff hello")?.ok().await?, "no changes\n");
    assert_eq!(
        kbind("diff hello --version 1.x")?.ok().await?,
        format!("update ConfigMap {}/result: data.key\n", site.namespace)
    );
    site.shows("result", "1.0.0 hi").await?;
    kbind("install hello --version 1.x")?.ok().await?;
    assert_eq!(
        site.object("configmaps", "result").get().await?["data"]["key"],
        "1.10.0 hi"
    );
    assert!(
        kbind("diff hello --version 1.0.0")?
            .fails()
            .await?
            .contains("would be a downgrade")
    );
    let other = site.app("other", &[], kbind_e2e::json!({})).await?;
    assert!(
        kbind("install other --package hello.example.com")?
            .fails()
            .await?
            .contains("there is an App")
    );
    other.delete().await?;
    let status = kbind("status hello")?.ok().await?;
    assert!(
        status.contains("1.10.0")
            && status.contains("Reconcile succeeded")
            && status.contains("update ConfigMap"),
        "{status}"
    );
    eventually("the previews and old values to go", async || {
        for resource in [APPS, "secrets"] {
            let left = site.cluster.list(resource, &site.namespace, "").await?;
            kbind_e2e::ensure!(left.len() == 1, "{resource}");
        }
        Ok(())
    })
    .await
}
