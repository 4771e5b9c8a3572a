//! The tools that read and write objects in the user's cluster.

use std::time::Duration;

use kbind_api::gateway::{Catalog, paths};
use kbind_client::Class;
use kube::api::ObjectMeta;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::time::{Instant, sleep};

use super::Server;
use super::report::{self, State};
use super::service::{Place, Service, is_bound};
use crate::account;
use crate::cluster::Edit;
use crate::failure::{Failure, Result, tolerate};

const MAX_LISTED: usize = 200;
/// Clients commonly give up on a call after a minute.
pub const MAX_WAIT_SECONDS: u64 = 50;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct List {
    /// Only instances of this service.
    template: Option<String>,
    /// Only this namespace; by default all that the user may list.
    namespace: Option<String>,
}

/// The arguments of a tool that works on one instance.
macro_rules! call {
    ($name:ident { $($fields:tt)* }) => {
        #[derive(Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            /// The service's name, from list_templates.
            template: String,
            /// The instance's name: lower-case letters, digits and dashes.
            name: String,
            /// Its namespace; by default the user's.
            namespace: Option<String>,
            /// Which of the service's kinds. Needed only if it has several.
            kind: Option<String>,
            /// Wait up to this many seconds for the instance to be ready, or gone if it is being deleted.
            #[serde(default)]
            #[schemars(range(max = super::instances::MAX_WAIT_SECONDS))]
            wait_seconds: u64,
            $($fields)*
        }

        impl $name {
            async fn place(&self, server: &Server) -> Result<Place> {
                let (kind, namespace) = (self.kind.as_deref(), self.namespace.as_deref());
                server.place(&self.template, kind, namespace, &self.name).await
            }
        }
    };
}

pub(super) use call;

call!(Get {});

call!(Logs {
    /// How many lines of each container; by default 100. The answer has at most 64 KiB.
    lines: Option<u32>,
});

call!(Provision {
    /// What is ordered, following valuesSchema of describe_template.
    #[serde(default)]
    values: Map<String, Value>,
    /// Only check the values, and show them with their defaults.
    #[serde(default)]
    dry_run: bool,
});

call!(Update {
    /// The values to change, as a JSON merge patch: null removes one, and a list is replaced whole.
    values: Map<String, Value>,
    /// Only check the change, and show the result.
    #[serde(default)]
    dry_run: bool,
});

call!(Delete {
    /// True once the user has agreed to lose this instance and its data.
    confirm: bool,
});

impl Server {
    pub(super) async fn list_instances(&self, call: List) -> Result<Value> {
        let cluster = self.cluster().await?;
        let (home, setup) = (
            self.namespace(&cluster, call.namespace.as_deref())?,
            Self::setup(&cluster).await?,
        );
        let is_here = |api: &String| match &setup {
            Some(setup) => is_bound(setup, api, None),
            None => !api.ends_with(".k8s.io"),
        };
        let templates = if let Some(template) = call.template {
            vec![template]
        } else {
            let catalog: Catalog = account::session(&self.global)?.get(paths::CATALOG).await?;
            let bound = catalog
                .exports
                .into_iter()
                .filter(|export| export.apis.iter().any(is_here));
            bound.map(|export| export.name).collect()
        };
        let (mut rows, mut hidden) = (Vec::new(), Vec::new());
        for template in templates {
            let detail = self.export(&template).await?;
            for api in detail.schemas.iter().filter(|api| is_here(&api.name)) {
                let service = Service::of(detail.clone(), Some(&api.kind))?;
                let mut objects = None;
                if call.namespace.is_none() || !api.namespaced {
                    objects = tolerate(&[403], cluster.list_whole(&service.resource, None).await)?;
                }
                if objects.is_none() && api.namespaced {
                    objects = tolerate(
                        &[403],
                        cluster.list_whole(&service.resource, Some(&home)).await,
                    )?;
                }
                match objects {
                    Some(objects) => rows.extend(
                        objects
                            .iter()
                            .map(|object| report::summary(&service, object)),
                    ),
                    None => hidden.push(api.name.clone()),
                }
            }
        }
        let total = rows.len();
        rows.truncate(MAX_LISTED);
        Ok(report::without_nulls(json!({
            "context": cluster.context,
            "instances": rows,
            "total": total,
            "note": (total > MAX_LISTED).then_some("Not all are shown. Pass template or namespace."),
            "forbidden": Some(hidden).filter(|hidden| !hidden.is_empty()),
        })))
    }

    pub(super) async fn get_instance(&self, call: Get) -> Result<Value> {
        let place = call.place(self).await?;
        place
            .settled(place.object().await?, call.wait_seconds)
            .await
    }

    pub(super) async fn get_logs(&self, call: Logs) -> Result<Value> {
        let place = call.place(self).await?;
        place
            .settled(place.object().await?, call.wait_seconds)
            .await?;
        let (api, object) = (&place.service.api.name, place.object().await?);
        let logs = crate::tunnel::last_lines(api, &object, call.lines.unwrap_or(100), &self.global);
        Ok(json!({"context": place.cluster.context, "logs": logs.await?}))
    }

    pub(super) async fn provision(&self, call: Provision) -> Result<Value> {
        let place = call.place(self).await?;
        let at = &place.at;
        let mut object = place.service.content(call.values)?;
        object["metadata"] = json!(ObjectMeta {
            namespace: at.namespace().map(str::to_owned),
            name: Some(at.name().to_owned()),
            ..ObjectMeta::default()
        });
        match place
            .cluster
            .submit(at, Edit::Create(&object), call.dry_run)
            .await
        {
            Err(failure) if failure.has_class(Class::Conflict) => {
                Err(Failure::new(format!("{at} exists already"))
                    .next("Choose another name, or change that one with update_instance."))
            }
            created => {
                place
                    .written(created?, call.dry_run, call.wait_seconds)
                    .await
            }
        }
    }

    pub(super) async fn update_instance(&self, call: Update) -> Result<Value> {
        let place = call.place(self).await?;
        place.object().await?;
        let patch = place.service.content(call.values)?;
        let changed = place
            .cluster
            .submit(&place.at, Edit::Merge(&patch), call.dry_run)
            .await?;
        place
            .written(changed, call.dry_run, call.wait_seconds)
            .await
    }

    pub(super) async fn delete_instance(&self, call: Delete) -> Result<Value> {
        let place = call.place(self).await?;
        let mut object = place.object().await?;
        if !call.confirm {
            return Err(Failure::new(format!("{} was not deleted", place.at))
                .next("Its data would be lost. Once the user agrees, pass confirm: true."));
        }
        place
            .cluster
            .delete(&place.at, object["metadata"]["uid"].as_str())
            .await?;
        match place.again(&object).await? {
            Some(now) => object = now,
            None => return Ok(place.gone()),
        }
        place.settled(object, call.wait_seconds).await
    }
}

impl Place {
    pub(super) async fn object(&self) -> Result<Value> {
        self.cluster.get(&self.at).await?.ok_or_else(|| {
            Failure::new(format!(
                "the context {} has no {}",
                self.cluster.context, self.at
            ))
            .next("list_instances shows those that exist.")
        })
    }

    /// That very object as it is now: another of the same name means that it is gone.
    async fn again(&self, object: &Value) -> Result<Option<Value>> {
        let now = self.cluster.get(&self.at).await?;
        Ok(now.filter(|now| now["metadata"]["uid"] == object["metadata"]["uid"]))
    }

    async fn written(&self, object: Value, dry_run: bool, seconds: u64) -> Result<Value> {
        if dry_run {
            return Ok(json!({"dryRun": true, "values": self.service.values(&object)}));
        }
        self.settled(object, seconds).await
    }

    /// The report once the instance has settled, or as it is when the time is up.
    pub(super) async fn settled(&self, mut object: Value, seconds: u64) -> Result<Value> {
        let deadline = Instant::now() + Duration::from_secs(seconds.min(MAX_WAIT_SECONDS));
        while State::of(&object).0.is_transient() && Instant::now() < deadline {
            sleep(Duration::from_millis(250)).await;
            match self.again(&object).await {
                Ok(Some(now)) => object = now,
                Ok(None) => return Ok(self.gone()),
                // The write before this wait has happened, and must not be reported as failed.
                Err(_) => {}
            }
        }
        let mut report = report::whole(&self.service, &object);
        report["context"] = self.cluster.context.as_str().into();
        Ok(report)
    }

    fn gone(&self) -> Value {
        report::without_nulls(json!({
            "context": self.cluster.context,
            "template": self.service.detail.export.name,
            "namespace": self.at.namespace(),
            "name": self.at.name(),
            "state": "Deleted",
        }))
    }
}
