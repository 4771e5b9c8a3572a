//! The reconcile of a PackageRepository: the Packages of its source are stored in its namespace.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use kbind_api::packages::{
    AppSpec, DATA_API, PackageRepository, Status, TemplateStep, Ytt, annotation,
};
use kbind_client::{Item, Key, Object};
use kbind_controller::apply::{ApplyError, has_content};
use kbind_controller::{Outcome, Requeue};
use kbind_render::{Budget, Files, IMAGES_LOCK, Inputs, Pinned, Rendered, Renderer};
use serde_json::{Value, json};

use crate::catalog::Stored;
use crate::context::{Context, Kind};
use crate::deploy::drop_nulls;
use crate::error::{Reason, Result, cannot, some_of};
use crate::sync::{self, Sync};
use crate::{inputs, install, status};

const FINALIZER: &str = "finalizers.packagerepository.packaging.carvel.dev/delete";
const FOLDER: &str = "packages";
const AT_ONCE: usize = 8;

pub type Memory = Sync;

pub async fn reconcile(
    context: &Context,
    repository: &PackageRepository,
    mut status: Status,
    sync: &mut Sync,
) -> (Status, Outcome) {
    let (owner, generation) = (
        (Kind::PackageRepository, repository.key()),
        repository.metadata.generation,
    );
    let outcome = async {
        if repository.is_deleting() {
            store(context, &owner.1, BTreeMap::new()).await?;
            install::release(&context.repositories, repository, FINALIZER).await
        } else if repository.spec.paused {
            status.summary.friendly_description = status::PAUSED.into();
            Ok(Requeue::OnChange)
        } else {
            keep(context, repository, &mut status, sync).await
        }
    };
    let outcome = outcome.await.or_else(|error| {
        status::fail_stage(
            &mut status,
            &owner,
            generation,
            repository.is_deleting(),
            &error,
        )
    });
    (status, outcome)
}

async fn keep(
    context: &Context,
    repository: &PackageRepository,
    status: &mut Status,
    sync: &mut Sync,
) -> Result<Requeue> {
    let (owner, period) = (
        (Kind::PackageRepository, repository.key()),
        sync::period(&repository.spec.sync_period, install::PERIOD)?,
    );
    context
        .repositories
        .add_finalizer(repository, FINALIZER)
        .await
        .map_err(cannot("add the finalizer"))?;
    let output = if let Some(output) = sync.current(context, &owner, &repository.metadata) {
        output
    } else {
        let mut spec = AppSpec {
            fetch: vec![repository.spec.fetch.clone()],
            ..AppSpec::default()
        };
        inputs::add_pull_secrets(context, repository, &mut spec.fetch).await?;
        let inputs = inputs::of(context, &owner, &spec, Value::Null, &context.client).await?;
        let read = async |files, pinned: &Pinned| {
            documents(&context.renderer, files, pinned)
                .await
                .map_err(|it| Reason::TemplateFailed.because(it))
        };
        sync.run(context, (&spec, &inputs, ""), read)
            .await
            .inspect(|_| sync.settle(&repository.metadata, period))?
    };
    status::fetched(status, &sync.sources);
    let wanted = manifests(&owner.1, serde_json::from_str(&output).unwrap_or_default())?;
    let count = wanted
        .keys()
        .filter(|(kind, _)| *kind == Stored::Package)
        .count();
    store(context, &owner.1, wanted).await?;
    status::deployed(status, &[format!("{count} Packages")], true);
    status::succeed(status, repository.metadata.generation, false);
    Ok(Requeue::After(sync.time_left()))
}

/// The documents in the folder, with the images of a bundle's lock. Plain YAML needs no program.
async fn documents(
    renderer: &Renderer,
    files: Files,
    pinned: &Pinned,
) -> kbind_render::Result<Rendered> {
    let mut budget = Budget::default();
    let lock = budget
        .parse(
            IMAGES_LOCK,
            files.get(IMAGES_LOCK).cloned().unwrap_or_default(),
        )
        .await?;
    let sources = files
        .under(&files.existing(FOLDER)?)
        .filter(|(path, _)| matches!(path.rsplit('.').next(), Some("yml" | "yaml")))
        .collect::<Vec<_>>();
    let mut output = Rendered::default();
    if sources
        .iter()
        .any(|(_, bytes)| bytes.windows(2).any(|pair| pair == b"#@"))
    {
        let ytt = Ytt {
            paths: vec![FOLDER.into()],
            ignore_unknown_comments: true,
            ..Ytt::default()
        };
        let steps = [TemplateStep {
            ytt: Some(ytt),
            ..TemplateStep::default()
        }];
        output = renderer
            .template(&steps, files.clone(), pinned, &Inputs::default())
            .await?;
    } else {
        for (path, bytes) in sources {
            output
                .documents
                .extend(budget.parse(path, bytes.clone()).await?);
        }
    }
    output
        .documents
        .retain(|document| document["apiVersion"] == DATA_API);
    Renderer::apply_lock(&mut output.documents, &lock)?;
    Ok(output)
}

/// By kind and stored name.
type Manifests = BTreeMap<(Stored, String), Value>;

fn manifests(repository: &Key, documents: Vec<Value>) -> Result<Manifests> {
    let mut all = Manifests::new();
    for mut document in documents {
        let Some(kind) = Stored::ALL
            .into_iter()
            .find(|kind| document["kind"] == format!("{kind:?}"))
        else {
            continue;
        };
        let name = document["metadata"]["name"]
            .as_str()
            .unwrap_or_default()
            .to_owned();
        let invalid = |why: &dyn std::fmt::Display| {
            Reason::TemplateFailed.because(format!("{kind:?} {name}: {why}"))
        };
        kind.validate(&name, &document["spec"])
            .map_err(|error| invalid(&error))?;
        // An apply refuses a field that the schema lacks, and reading it as our type drops those.
        let spec = document["spec"].take();
        let mut known = spec.clone();
        drop_nulls(&mut known);
        let mut known = match kind {
            _ if spec.is_null() => Ok(json!({})),
            Stored::Package => {
                serde_json::from_value(known).map(|it: kbind_api::packages::PackageSpec| json!(it))
            }
            Stored::PackageMetadata => serde_json::from_value(known)
                .map(|it: kbind_api::packages::PackageMetadataSpec| json!(it)),
        }
        .map_err(|error| invalid(&error))?;
        if known.get("valuesSchema").is_some() {
            known["valuesSchema"]["openAPIv3"] = spec["valuesSchema"]["openAPIv3"].clone();
        }
        let marks = |field: &str| {
            document["metadata"][field]
                .as_object()
                .cloned()
                .unwrap_or_default()
        };
        let stored = kind.stored_name(&name);
        let mut metadata = json!({"name": stored, "namespace": repository.namespace, "labels": marks("labels"), "annotations": marks("annotations")});
        metadata["annotations"][annotation::REPOSITORY] = repository.to_string().into();
        let manifest = json!({"metadata": metadata, "spec": known});
        if all
            .insert((kind, stored), manifest.clone())
            .is_some_and(|first| first != manifest)
        {
            return Err(invalid(
                &"the repository has it twice, with different content",
            ));
        }
    }
    if !all.keys().any(|(kind, _)| *kind == Stored::Package) {
        return Reason::TemplateFailed
            .fail("the folder packages has no Package, and an empty repository deletes nothing");
    }
    Ok(all)
}

/// Stores `wanted`, and deletes the repository's other Packages.
async fn store(context: &Context, repository: &Key, wanted: Manifests) -> Result<()> {
    let name = repository.to_string();
    let is_ours = |live: &Object| live.annotations.get(annotation::REPOSITORY) == Some(&name);
    let write = async |((kind, stored), manifest): (&(Stored, String), &Value)| {
        let what = format!("{kind:?} {}", kind.shown_name(stored));
        let revision = revision(manifest["metadata"]["annotations"][annotation::REVISION].as_str());
        let rank = |live: &Object| {
            live.annotations
                .get(annotation::REPOSITORY)
                .map(|_| revision.cmp(&self::revision(live.annotations.get(annotation::REVISION))))
        };
        match context
            .catalog
            .of(*kind)
            .apply(
                manifest.clone(),
                |live| is_ours(live) || rank(live) == Some(Ordering::Greater),
                false,
            )
            .await
        {
            Ok(_) => Ok(None),
            Err(ApplyError::Taken(other))
                if rank(&other) == Some(Ordering::Less)
                    || has_content(&other, &json!({"spec": manifest["spec"]})) =>
            {
                Ok(None)
            }
            Err(ApplyError::Taken(other)) => {
                let source = other
                    .annotations
                    .get(annotation::REPOSITORY)
                    .map_or("by hand".into(), |it| format!("from the repository {it}"));
                Ok(Some(format!("{what} is here {source}, with other content")))
            }
            Err(ApplyError::Failed(failure)) => Err(cannot(format!("store {what}"))(failure)),
            Err(_) => {
                Reason::Contested.fail(format!("something keeps changing or deleting {what}"))
            }
        }
    };
    let clashes: Vec<_> = stream::iter(&wanted)
        .map(write)
        .buffered(AT_ONCE)
        .try_collect()
        .await?;
    for kind in Stored::ALL {
        let applier = context.catalog.of(kind);
        for live in applier.writer.cache.list(&repository.namespace) {
            if is_ours(&live) && !wanted.contains_key(&(kind, live.name().to_owned())) {
                applier.delete(&live).await.map_err(cannot(format!(
                    "delete {kind:?} {}",
                    kind.shown_name(live.name())
                )))?;
            }
        }
    }
    match some_of(clashes.into_iter().flatten()) {
        clashes if clashes.is_empty() => Ok(()),
        clashes => Reason::DeployFailed.fail(format!(
            "{clashes}. Between repositories, the higher {} wins",
            annotation::REVISION
        )),
    }
}

fn revision(text: Option<&str>) -> Vec<u64> {
    text.into_iter()
        .flat_map(|text| text.split('.'))
        .map(|number| number.parse().unwrap_or_default())
        .collect()
}
