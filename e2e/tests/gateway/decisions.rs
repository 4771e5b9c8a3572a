//! An admin's decision that meets another write between its read and its own write.

use kbind_e2e::{
    Answer, Result, Service, Value, Widgets,
    chart::NAMESPACE,
    ensure, eventually, items, json,
    relay::{Action, Relay},
    resources::GRANTS,
    text,
};
use tokio_util::sync::CancellationToken;

use crate::{Provider, gateway, grants::add_api, refused};

/// alice's open request, and a second gateway whose writes can be held back.
struct Case {
    provider: Provider,
    widgets: Widgets,
    relay: Relay,
    slow: Service,
    grant: String,
}

impl Case {
    async fn new_grant() -> Result<Self> {
        let provider = Provider::shared().await?;
        let (cluster, widgets) = (&provider.cluster, provider.offer().await?);
        let manual = json!({"spec": {"approval": "Manual"}});
        provider.export(&widgets).patch(manual).await?;
        provider
            .await_export(&widgets, "alice", |export| export["approval"] == "Manual")
            .await?;
        let relay = Relay::start(cluster).await?;
        let token = cluster.account_token(NAMESPACE, "kbind-gateway").await?;
        let kubeconfig = cluster.save("kubeconfig", relay.kubeconfig_for(&token, NAMESPACE))?;
        let slow = gateway(cluster).args([format!("--kubeconfig={}", kubeconfig.display())]);
        Ok(Self {
            grant: ask(&provider, &widgets).await?,
            slow: slow.start().await?,
            provider,
            widgets,
            relay,
        })
    }

    async fn wider_rights() -> Result<Self> {
        let case = Self::new_grant().await?;
        case.decide(&case.provider, "approve").await?.ok()?;
        add_api(&case.provider, &case.widgets).await?;
        ask(&case.provider, &case.widgets).await?;
        Ok(case)
    }

    async fn decide(&self, at: &Provider, how: &str) -> Result<Answer> {
        let path = format!("/api/grants/{}/{how}", self.grant);
        at.user("dana")?.post(&path, json!({})).await
    }

    async fn overtaken<T>(&self, how: &str, by: impl Future<Output = Result<T>>) -> Result<Answer> {
        let (arrived, release) = (CancellationToken::new(), CancellationToken::new());
        let (seen, pause) = (arrived.clone(), Action::Pause(release.clone()));
        self.relay.rule(move |request| {
            if request.is_write() && request.resource == "grants" {
                seen.cancel();
                return pause.clone();
            }
            Action::Pass
        });
        let overtake = async {
            let _release = release.drop_guard();
            eventually("the decision's write", async || {
                ensure!(arrived.is_cancelled());
                Ok(())
            })
            .await?;
            by.await
        };
        let slow = self.provider.at(self.slow.url());
        Ok(tokio::try_join!(self.decide(&slow, how), overtake)?.0)
    }

    /// A write that decides nothing, as the issuer's are.
    async fn touch(&self) -> Result<()> {
        let grant = self.provider.cluster.object(GRANTS, "", &self.grant);
        let label = json!({"metadata": {"labels": {"touched": "yes"}}});
        grant.patch(label).await.map(drop)
    }

    async fn stored(&self) -> Result<Answer> {
        let path = format!("/apis/iam.kbind.io/v1alpha1/grants/{}", self.grant);
        self.provider.cluster.request("GET", &path, None).await
    }
}

async fn ask(provider: &Provider, widgets: &Widgets) -> Result<String> {
    let request = json!({"export": widgets.export});
    let asked = provider.user("alice")?.post("/api/bind", request).await?;
    ensure!(asked.code == 202, "{asked:?}");
    Ok(text(&asked.body["grant"]).to_owned())
}

#[tokio::test]
async fn a_denial_outlasts_a_write_that_decides_nothing() -> Result<()> {
    let case = Case::new_grant().await?;
    case.overtaken("deny", case.touch()).await?.ok()?;
    assert_eq!(case.stored().await?.code, 404);
    Ok(())
}

#[tokio::test]
async fn a_denial_that_comes_second_to_an_approval_says_so_and_changes_nothing() -> Result<()> {
    for (case, apis) in [
        (Case::new_grant().await?, 1),
        (Case::wider_rights().await?, 2),
    ] {
        let approval = async { case.decide(&case.provider, "approve").await?.ok() };
        let denial = case.overtaken("deny", approval).await?;
        refused(&denial, 409, "no open request")?;
        let grant = case.stored().await?.ok()?;
        assert_eq!(grant["metadata"]["deletionTimestamp"], Value::Null);
        assert_eq!(items(&grant["spec"]["apis"]).count(), apis);
    }
    Ok(())
}

#[tokio::test]
async fn an_approval_that_comes_second_to_a_denial_writes_nothing() -> Result<()> {
    let case = Case::wider_rights().await?;
    let denial = async { case.decide(&case.provider, "deny").await?.ok() };
    let answer = case.overtaken("approve", denial).await?.ok()?;
    assert_eq!(answer["apis"], json!([case.widgets.api()]));
    let exchanges = case.relay.exchanges();
    let mut writes = exchanges
        .iter()
        .filter(|sent| sent.request.is("PUT", "grants"));
    assert!(writes.all(|write| write.code() == Some(409)));
    Ok(())
}
