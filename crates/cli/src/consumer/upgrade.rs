//! `upgrade`: accepting schemas that `updatePolicy: Compatible` holds back.

use clap::Args;
use kbind_api::core::BindingSpec;
use kbind_client::Object;

use super::Setup;
use super::bindings::Filter;
use crate::cluster::Cluster;
use crate::cluster::patch::{Patch, Spec};
use crate::diff;
use crate::failure::Result;
use crate::options::{Consent, Global};
use crate::screen::{self, Page};

#[derive(Args)]
pub struct Upgrade {
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    consent: Consent,
}

impl Upgrade {
    pub async fn run(self, global: &Global) -> Result<()> {
        let cluster = Cluster::connect(global).await?;
        let namespace = self.filter.namespace.as_deref();
        let setup = Setup::read(&cluster, namespace).await?;
        let mut held = Vec::new();
        for binding in setup.select(self.filter.name.as_deref(), namespace)? {
            held.extend(
                binding
                    .apis()
                    .filter_map(|api| Some((binding, &api.name, api.held_schema.as_ref()?))),
            );
        }
        if held.is_empty() {
            screen::done("No schema change is waiting");
            return Ok(());
        }
        let mut page = Page::data();
        for (binding, api, schema) in &held {
            page.heading(&format!("{api} of {}", binding.at));
            for change in &schema.changes {
                diff::change(&mut page, "  ", true, change);
            }
        }
        page.gap().print()?;
        if !self
            .consent
            .ask("Accept these changes? Objects that do not fit the new schema need an edit.")?
        {
            return Ok(());
        }
        for (binding, api, schema) in held {
            let accept = |live: &Object| {
                let mut accepted = live.parse_field::<BindingSpec>("spec")?.accepted_schemas;
                (!accepted.contains(&schema.hash)).then(|| {
                    accepted.push(schema.hash.clone());
                    Patch::Spec(Spec::AcceptedSchemas(accepted))
                })
            };
            cluster.update(&binding.at, accept).await?;
            binding
                .until(&cluster, "the new schema", global.timeout, |now| {
                    let state = now.apis().find(|state| state.name == *api)?;
                    let why = || {
                        state
                            .message
                            .clone()
                            .unwrap_or_else(|| "it is not installed yet".into())
                    };
                    (state.crd_hash.as_ref() != Some(&schema.hash)).then(why)
                })
                .await?;
            screen::done(&format!("Upgraded {api}"));
        }
        Ok(())
    }
}
