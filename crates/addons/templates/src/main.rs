//! `kbind-templates`: turns Templates into APIs, and the objects of those APIs into resources.
//!
//! Watches fill [`store`]s and put keys in one [`queue`]. A reconcile of a Template ([`offer`])
//! publishes its CRD and Export and opens a [`compiled`]; a reconcile of an object of that CRD
//! ([`instance`]) walks the compiled Template's graph; a reconcile of a cluster-scoped Instance ([`order`]) keeps
//! such an object for it. Every change to the cluster goes through [`write`].

mod cluster_instance;
mod compiled;
mod context;
mod drift;
mod instance;
mod metrics;
mod origin;
mod queue;
mod report;
mod row;
mod store;
mod template;
mod weight;
mod write;

use std::convert::Infallible;
use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use kbind_api::templates::MANAGER;
use kbind_graph::Settings;
use kbind_service::Service;
use kbind_service::flags::ServiceFlags;

use crate::context::Context;
use crate::queue::{Key, Pass, Turn};

/// Turns Templates into APIs, and the objects of those APIs into resources
#[derive(Parser)]
#[command(name = "kbind-templates", version)]
struct Flags {
    #[command(flatten)]
    service: ServiceFlags,
    /// The namespace for the resources of cluster-scoped Instances
    #[arg(long, default_value = "kbind-instances", value_name = "NAME")]
    instance_namespace: String,
    /// A value for ${faros.NAME} in Templates; baseDomain also fills in expose.fqdn. Repeatable
    #[arg(long, value_name = "NAME=VALUE", value_parser = Settings::parse)]
    setting: Vec<(String, String)>,
    /// How many objects are worked on at once
    #[arg(long, default_value_t = 32, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    concurrency: u16,
}

fn main() -> ExitCode {
    let flags: Flags = kbind_service::flags::parse();
    kbind_service::run(MANAGER, &flags.service, async |service| {
        let work = run(&service, &flags);
        service.shutdown.run_until_cancelled(work).await;
        Ok::<_, Infallible>(())
    })
}

async fn run(service: &Service, flags: &Flags) -> Infallible {
    let context = Arc::new(Context::start(
        service.client.clone(),
        Settings::new(flags.setting.clone()),
        flags.instance_namespace.clone(),
    ));
    context.listed().await;
    service.set_ready(true);
    tracing::info!("watching");
    context.queue.push(Key::Collections);
    let work = |key, attempt| reconcile(context.clone(), key, attempt);
    context.queue.run(flags.concurrency.into(), work).await
}

async fn reconcile(context: Arc<Context>, key: Key, attempt: Turn) -> Pass {
    let _timer = metrics::RECONCILE_SECONDS
        .with_label_values(&[key.controller()])
        .start_timer();
    match &key {
        Key::Template(name) => template::reconcile(&context, name).await,
        Key::Collections => template::collect(&context).await,
        Key::Instance(name) => cluster_instance::reconcile(&context, name, attempt).await,
        Key::Object(object) => instance::reconcile(&context, object, attempt).await,
        Key::Namespace { template, name } => {
            if let Some(compiled) = context.compiled(template) {
                context.wake(&compiled, |object| object.namespace == *name);
            }
            Ok(())
        }
        Key::Watches => {
            context.wake_all();
            Ok(())
        }
    }
}
