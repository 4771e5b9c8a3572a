//! A whole service: it keeps a ConfigMap with the text of each Banner.

use std::{convert::Infallible, process::ExitCode, sync::Arc};

use k8s_openapi::api::core::v1::ConfigMap;
use kbind_api::conditions::{Condition, READY, Reason, Setter};
use kbind_client::{Api, Item, Precondition, Target};
use kbind_controller::{Controller, Lookup, Problem, Requeue, Writer};
use kbind_service::{Service, flags};
use kube::{CustomResource, Resource};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MANAGER: &str = "banner";

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.kbind.io", version = "v1", kind = "Banner")]
#[kube(namespaced, status = "BannerStatus")]
pub struct BannerSpec {
    text: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BannerStatus {
    observed_generation: Option<i64>,
    conditions: Vec<Condition>,
}

#[derive(clap::Parser)]
struct Flags {
    #[command(flatten)]
    service: flags::ServiceFlags,
}

fn main() -> ExitCode {
    let flags: Flags = flags::parse();
    kbind_service::run(MANAGER, &flags.service, async |service| {
        service.shutdown.run_until_cancelled(run(&service)).await;
        Ok::<_, Infallible>(())
    })
}

async fn run(service: &Service) -> Infallible {
    let banners = Writer::<Banner>::watch_all(Api::of::<Banner>(&service.client, MANAGER));
    let maps = Writer::<ConfigMap>::watch_all(Api::of::<ConfigMap>(&service.client, MANAGER));
    // A ConfigMap has the name of its Banner, so a change of one asks for a reconcile of the other.
    let controller = Controller::new(&banners.api);
    let trigger = controller.clone();
    maps.cache.subscribe(move |change| {
        if let Some(key) = change.key() {
            trigger.enqueue(key.clone());
        }
    });
    tokio::join!(banners.cache.synced(), maps.cache.synced());
    service.set_ready(true);

    let reconcile = async |banner: Arc<Banner>, mut status: BannerStatus| {
        let problem = write_map(&banner, &maps).await.err();
        status.observed_generation = banner.metadata.generation;
        let now = jiff::Timestamp::now();
        let mut setter = Setter::new(&mut status.conditions, status.observed_generation, now);
        Problem::report(problem.as_ref(), &mut setter, READY, "it is shown");
        let outcome = problem.map_or(Ok(Requeue::OnChange), |problem| Err(problem.into()));
        (status, outcome)
    };
    controller.run_with_status(&banners, reconcile).await
}

async fn write_map(banner: &Banner, maps: &Writer<ConfigMap>) -> Result<(), Problem> {
    let owners = Some(Vec::from_iter(banner.controller_owner_ref(&())));
    let data = Some([("text".to_owned(), banner.spec.text.clone())].into());
    let expected = match maps.cache.get(&banner.key()) {
        Lookup::Unknown | Lookup::Unreadable => {
            return Err(Problem::transient("cannot read the ConfigMap"));
        }
        Lookup::Absent => Precondition::Absent,
        Lookup::Present(map) if map.metadata.owner_references != owners => {
            let message = "the ConfigMap of this name is someone else's";
            return Err(Problem::new(Reason::ForeignObjectExists, message));
        }
        Lookup::Present(map) if map.data == data => return Ok(()),
        Lookup::Present(map) => Precondition::Present(Target::from(&*map)),
    };
    let mut wanted = ConfigMap::default();
    (wanted.metadata.owner_references, wanted.data) = (owners, data);
    match maps.apply(&banner.key(), expected, &wanted).await {
        Ok(_) => Ok(()),
        Err(failure) => Err(Problem::new(Reason::Refused, failure.to_string())),
    }
}
