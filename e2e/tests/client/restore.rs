//! A restored etcd is behind every watch that was open on it.

use kbind_e2e::{Result, User, Widgets, eventually, json};

use crate::{environment, secretgen_works, shared};

#[tokio::test]
async fn all_five_services_go_on_after_the_providers_etcd_is_restored() -> Result<()> {
    let (provider, consumer) = tokio::try_join!(environment().cluster(), shared())?;
    let shard = "--watch-label-selector=!test";
    let (_issuer, gateway, _templates, _secretgen, _konnector) = tokio::try_join!(
        provider.issuer().start(),
        provider.gateway().args(["--kubernetes-auth"]).start(),
        provider.templates().start(),
        provider.secretgen().start(),
        consumer.konnector().args([shard]).start(),
    )?;
    let widgets = Widgets::offer(&provider).await?;
    let user = User::log_in(&consumer, gateway.url(), &provider.user_token("alice")?).await?;
    user.bind(&widgets.export, "prod").await?;
    let kept = widgets.round_trip(&consumer, &provider, "kept").await?;
    let uid = kept.uid().await?;
    let filler = provider.namespace("filler").await?;
    let backup = provider.backup()?;

    // The restored cluster must not catch up with the watches by itself.
    for round in 0..400 {
        filler.annotate("round", &round.to_string()).await?;
    }
    let edited = widgets.round_trip(&consumer, &provider, "kept").await?;
    let added = widgets.round_trip(&consumer, &provider, "added").await?;
    let specs = [edited.get().await?, added.get().await?].map(|copy| copy["spec"].clone());
    let forgotten = Widgets::offer(&provider).await?;
    secretgen_works(&provider, "before").await?;
    let template = |name: &str| {
        let api = json!({"group": "infrastructure.faros.sh", "version": "v1", "resource": format!("{name}s"), "kind": format!("K{name}")});
        let spec = json!({"version": "1.0.0", "backend": "stub", "instanceCRD": api, "schema": {"type": "object"}});
        json!({"apiVersion": "infrastructure.faros.sh/v1alpha1", "kind": "Template", "metadata": {"name": name}, "spec": spec})
    };
    provider.apply(&template("before")).await?.ready().await?;

    provider.restore(&backup).await?;

    let konnector = async {
        for (copy, spec) in [&edited, &added].into_iter().zip(&specs) {
            let is_current = |copy: &kbind_e2e::Value| copy["spec"] == *spec;
            copy.eventually("its spec", is_current).await?;
        }
        widgets.round_trip(&consumer, &provider, "kept").await
    };
    let issuer_and_gateway = async {
        let offered = Widgets::offer(&provider).await?;
        eventually("the catalog as it is now", async || {
            let catalog = user.kbind(["catalog"])?.ok().await?;
            kbind_e2e::ensure!(
                catalog.contains(&offered.export) && !catalog.contains(&forgotten.export),
                "{catalog}"
            );
            Ok(())
        })
        .await
    };
    let templates = async { provider.apply(&template("after")).await?.ready().await };
    tokio::try_join!(
        konnector,
        issuer_and_gateway,
        templates,
        secretgen_works(&provider, "after")
    )?;
    assert_eq!(kept.uid().await?, uid);
    Ok(())
}
