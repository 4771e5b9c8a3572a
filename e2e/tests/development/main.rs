//! Verbs and development mode between real API servers, each service under its chart's RBAC. The same in
//! real pods is in the suite `pods`.

#[path = "../cli/agent.rs"]
#[expect(dead_code, reason = "the CLI's tests use the rest")]
mod agent;
mod commands;
mod data_plane;
mod instances;
mod protocol;

use kbind_e2e::development::{Studio, tunnel_url};
use kbind_e2e::gateway::Client;
use kbind_e2e::{Object, Result, Value, text};

#[track_caller]
fn says(all: &str, words: &str) {
    let all = all.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(all.contains(words), "no {words:?} in: {all}");
}

/// The token that the gateway gives a member of the Grant's tenant.
async fn token(studio: &Studio, user: &str) -> Result<String> {
    let grant = studio.world.grant(studio.template.name()).await?;
    let path = format!("/api/grants/{}/tunnel", grant.name());
    let answer = studio
        .world
        .caller(user)?
        .post(&path, Value::Null)
        .await?
        .ok()?;
    Ok(text(&answer["token"]).to_owned())
}

fn path_of(studio: &Studio, copy: &Object) -> String {
    format!(
        "/dataplane/namespaces/{}/{}s/{}",
        copy.namespace(),
        studio.template.name(),
        copy.name()
    )
}

/// A team-mate's client of the verbs of the component `app`.
async fn verbs(studio: &Studio, copy: &Object) -> Result<Client> {
    let url = format!("{}{}/components/app", tunnel_url(), path_of(studio, copy));
    Ok(Client::new(&url, Some(&token(studio, "bob").await?)))
}
