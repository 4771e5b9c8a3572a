//! Runs the three controllers, and tells each of the changes that concern it.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kbind_api::names::manager::PACKAGES;
use kbind_api::packages::{App, annotation};
use kbind_client::backoff::Backoff;
use kbind_client::watch::Event;
use kbind_client::{Api, Item, Key, Object};
use kbind_controller::{Cache, Change, Watch, lock};
use kbind_service::metrics::register;
use prometheus::{IntGaugeVec, opts};

use crate::context::{Context, Input, Kind, Triggers};
use crate::{app, catalog, install, repository};

const RETRY: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));

static FAILING: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    register(IntGaugeVec::new(
        opts!(
            "kbind_packages_failing",
            "Objects whose last sync has failed"
        ),
        &["kind"],
    ))
});

pub async fn run(context: &Context) -> Infallible {
    let (client, triggers) = (&context.client, &context.triggers);
    let inputs = [
        (Input::Secret, Api::of::<Secret>(client, PACKAGES)),
        (Input::ConfigMap, Api::of::<ConfigMap>(client, PACKAGES)),
    ];
    let inputs = inputs.map(|(input, api)| watch_input(&api, input, triggers.clone()));
    tokio::join!(inputs[0].synced(), inputs[1].synced());
    subscribe(context);
    let controller = |kind: Kind| {
        let failing = FAILING.with_label_values(&[format!("{kind:?}")]);
        triggers
            .controller(kind)
            .clone()
            .with_backoff(RETRY)
            .with_retry_gauge(&failing)
    };
    let apps = Memories::<app::Memory>::of(&context.apps.cache, Kind::App, triggers);
    let repositories = Memories::<repository::Memory>::of(
        &context.repositories.cache,
        Kind::PackageRepository,
        triggers,
    );
    Memories::<()>::of(&context.installs.cache, Kind::PackageInstall, triggers);
    let [for_apps, for_installs, for_repositories] =
        [Kind::App, Kind::PackageInstall, Kind::PackageRepository].map(controller);
    tokio::select! {
        never = for_apps.run_with_status(&context.apps, async |object, status| {
            let mut memory = apps.take(&*object);
            let outcome = Box::pin(app::reconcile(context, &object, status, &mut memory)).await;
            apps.keep(&context.apps.cache, &object, memory);
            outcome
        }) => never,
        never = for_installs.run_with_status(&context.installs, async |object, status| {
            Box::pin(install::reconcile(context, &object, status)).await
        }) => never,
        never = for_repositories.run_with_status(&context.repositories, async |object, status| {
            let mut memory = repositories.take(&*object);
            let outcome = Box::pin(repository::reconcile(context, &object, status, &mut memory)).await;
            repositories.keep(&context.repositories.cache, &object, memory);
            outcome
        }) => never,
    }
}

/// Their content is read when it is needed, so nothing of a Secret is kept here.
fn watch_input(api: &Api, input: Input, triggers: Arc<Triggers>) -> Watch {
    Watch::start(
        api.client(),
        api.query("").metadata_only().essential(),
        move |event: Event<Object>, _| {
            if let Event::Applied(object) | Event::Deleted(object) = event {
                triggers.input_changed(input, &object.key);
            }
        },
    )
}

fn subscribe(context: &Context) {
    let triggers = context.triggers.clone();
    context.accounts.subscribe(move |change| {
        change
            .key()
            .into_iter()
            .for_each(|key| triggers.input_changed(Input::ServiceAccount, key));
    });

    let triggers = context.triggers.clone();
    context.apps.cache.subscribe(move |change| {
        let Some(key) = change.key() else { return };
        triggers.enqueue(Kind::PackageInstall, key);
        // A PackageInstall writes through the same cache, so its change of an App comes as an echo.
        let is_unseen = |app: &Arc<App>| {
            app.status
                .as_ref()
                .is_none_or(|it| it.summary.observed_generation != app.metadata.generation)
        };
        if change.objects().any(is_unseen) {
            triggers.enqueue(Kind::App, key);
        }
    });

    let (triggers, installs) = (context.triggers.clone(), context.installs.cache.clone());
    context.namespaces.subscribe(move |change| {
        let keys = change
            .key()
            .into_iter()
            .flat_map(|namespace| installs.keys(&namespace.name));
        keys.for_each(|key| triggers.enqueue(Kind::PackageInstall, &key));
    });

    let (triggers, installs) = (context.triggers.clone(), context.installs.cache.clone());
    context
        .catalog
        .packages
        .writer
        .cache
        .subscribe(move |change| {
            let names: Vec<_> = change
                .objects()
                .map(|package| catalog::head(package).ref_name)
                .collect();
            let is_meant = |name: &String| names.contains(name);
            let installs = installs.all().into_iter().filter(|it| {
                it.spec
                    .package_ref
                    .as_ref()
                    .is_some_and(|it| is_meant(&it.ref_name))
            });
            installs.for_each(|install| triggers.enqueue(Kind::PackageInstall, &install.key()));
        });

    for stored in [&context.catalog.packages, &context.catalog.metadata] {
        let (triggers, repositories) =
            (context.triggers.clone(), context.repositories.cache.clone());
        stored.writer.cache.subscribe(move |change| {
            // Another repository may have the Package that has gone.
            let is_gone = matches!(change, Change::Object { new: None, .. })
                || matches!(change, Change::Echo { .. });
            let is_owned = change
                .objects()
                .any(|it| it.annotations.get(annotation::REPOSITORY).is_some());
            let keys = change
                .key()
                .filter(|_| is_gone || is_owned)
                .into_iter()
                .flat_map(|key| repositories.keys(&key.namespace));
            keys.for_each(|key| triggers.enqueue(Kind::PackageRepository, &key));
        });
    }
}

/// What each object's reconcile remembers, with the object's UID. It goes with the object.
struct Memories<T>(Arc<Mutex<BTreeMap<Key, (String, T)>>>);

impl<T: Default + Send + 'static> Memories<T> {
    fn of<K>(cache: &Cache<K>, kind: Kind, triggers: &Arc<Triggers>) -> Self {
        let (all, triggers) = (Arc::<Mutex<BTreeMap<_, _>>>::default(), triggers.clone());
        let shared = all.clone();
        cache.subscribe(move |change| {
            if let Change::Object { key, new: None, .. } = change {
                lock(&shared).remove(key);
                triggers.forget(&(kind, key.clone()));
            }
        });
        Self(all)
    }

    fn take(&self, object: &impl Item) -> T {
        let kept = lock(&self.0)
            .remove(&object.key())
            .filter(|(uid, _)| uid == object.uid());
        kept.map(|(_, memory)| memory).unwrap_or_default()
    }

    fn keep<K: Item>(&self, cache: &Cache<K>, object: &K, memory: T) {
        let mut all = lock(&self.0);
        if cache.last_read(&object.key()).is_some() {
            all.insert(object.key(), (object.uid().to_owned(), memory));
        }
    }
}
