//! No loss under any fault: the services behind relays that misbehave. See docs/faults.md.
//!
//! Cases mostly wait on the services' own timers, so each test runs many at once, on clusters that
//! they share.

mod cases;
mod consumer;
mod field;
mod issuer;
mod konnector;
mod leaders;
mod races;
mod site;
mod soak;
mod state;
mod strike;
mod supervised;
mod sweep;

use kbind_e2e::Result;

use crate::{cases::case, site::Clusters};

#[tokio::test(flavor = "multi_thread")]
async fn a_fault_at_any_write_changes_nothing() -> Result<()> {
    let (konnector, issuer) = tokio::join!(
        async {
            sweep::run::<konnector::Run>(&Clusters::shared().await?, konnector::SCRIPTS).await
        },
        async { sweep::run::<issuer::Run>(&issuer::provider().await?, issuer::SCRIPTS).await },
    );
    konnector.and(issuer)
}

#[tokio::test(flavor = "multi_thread")]
async fn outages_races_and_a_soak_lose_nothing() -> Result<()> {
    let clusters = Clusters::shared().await?;
    let mut cases = vec![
        case(format!("soak with seed {}", cases::seed()?), soak::run()),
        case("a leader is cut off", leaders::cut_off(&clusters)),
    ];
    cases.extend(field::cases(&clusters));
    cases.extend(races::cases(&clusters));
    cases::run(cases).await.map(drop)
}
