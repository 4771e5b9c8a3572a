//! No loss under any fault: the services behind relays that misbehave. See docs/contributors/faults.md.
//!
//! Cases mostly wait on the services' own timers, so one test runs many at once, on clusters that
//! they share.

mod cases;
mod clone;
mod consumer;
mod field;
mod guards;
mod issuer;
mod konnector;
mod leaders;
mod model;
mod packages;
mod party;
mod races;
mod restores;
mod site;
mod soak;
mod state;
mod strike;
mod supervised;
mod sweep;
mod writes;

use futures::FutureExt;
use kbind_e2e::Result;

use crate::{cases::case, site::Clusters};

#[tokio::test(flavor = "multi_thread")]
async fn no_fault_loses_anything() -> Result<()> {
    let clusters = Clusters::shared().await?;
    let mut others = vec![case(
        format!("soak with seed {}", cases::seed()?),
        soak::run(),
    )];
    others.extend(restores::cases(&clusters));
    others.push(case("a leader is cut off", leaders::cut_off(&clusters)));
    others.extend(field::cases(&clusters));
    others.extend(races::cases(&clusters));
    let issuer = async {
        let provider = issuer::provider().await?;
        sweep::cases::<issuer::Run>(provider, issuer::SCRIPTS).await
    };
    let packages = async {
        sweep::cases::<packages::Run>(packages::cluster().await?, packages::SCRIPTS).await
    };
    let groups = vec![
        sweep::cases::<konnector::Run>(clusters.clone(), konnector::SCRIPTS).boxed_local(),
        issuer.boxed_local(),
        packages.boxed_local(),
        async { Ok(others) }.boxed_local(),
    ];
    cases::run(groups, cases::only().as_deref()).await
}
