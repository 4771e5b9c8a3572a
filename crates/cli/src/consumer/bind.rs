//! `bind`: review, ask, bind, apply, wait.
//!
//! The review is made from the catalog, so that a no leaves nothing behind at the provider. What
//! counts is the bundle: if its terms differ, they are reviewed in their turn.

mod apply;
mod shared;
mod show;
mod tenant;

use clap::Args;
use k8s_openapi::api::core::v1::Namespace;
use kbind_api::core::{ConflictPolicy, NamespaceMapping, SecretKeyRef};
use kbind_api::gateway::{BindRequest, BindResponse, ExportDetail, paths};
use kbind_api::iam::Grant;
use kbind_api::names::DEFAULT_NAMESPACE;
use kbind_bundle::Bundle;
use kbind_bundle::review::Terms;
use kube::CustomResourceExt;
use show::{invite, review};
use tenant::Tenant;

use super::konnector::{Image, Install, Konnector};
use super::rbac::{self, Audience};
use super::{Setup, ensure_may_write};
use crate::cluster::{Cluster, Workload};
use crate::failure::{Failure, Result, tolerate};
use crate::gateway::Gateway;
use crate::options::{self, Consent, Global, stop_if_dry};
use crate::screen::{self, Format, Page, Step, Tone};
use crate::{account, keys};

#[derive(Args)]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag of its own")]
pub struct Bind {
    /// The service, as `kbind catalog` lists it
    #[arg(value_parser = options::name)]
    pub name: String,
    /// A name for this cluster, by which a rebuilt one gets its services back; by default the one
    /// in use here, else you are asked, else the cluster's UID
    #[arg(long, value_name = "ID", value_parser = options::consumer_id)]
    consumer_id: Option<String>,
    /// Bind for this team of yours, so that any member can manage it
    #[arg(long)]
    group: Option<String>,
    /// Bind for yourself, even where a team of yours has data under this cluster's name
    #[arg(long, conflicts_with = "group")]
    personal: bool,
    /// Sync only this namespace, with a Binding in place of the ClusterBinding
    #[arg(short, long, value_parser = options::namespace)]
    namespace: Option<String>,
    #[command(flatten)]
    audience: Audience,
    /// Leave out the roles, for a konnector that has its rights in another way
    #[arg(long, conflicts_with_all = ["users", "groups"])]
    without_rbac: bool,
    /// Print the bundle for GitOps, and leave the cluster alone
    #[arg(short, long, value_name = "FORMAT", conflicts_with = "dry_run")]
    output: Option<Format>,
    /// Leave the Secret with a static token out of what is printed
    #[arg(long, requires = "output")]
    without_secret: bool,
    /// Print the bundle of a Shared Export for Go kbind's konnector: no consumerID, no Orphan
    #[arg(long, requires = "output")]
    go_konnector: bool,
    /// Let the service read Secrets or ConfigMaps that no selector singles out
    #[arg(long)]
    accept_untrusted_claims: bool,
    /// Install the konnector if the cluster has none
    #[arg(long, value_name = "BOOL", default_value = "true", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true", action = clap::ArgAction::Set)]
    install_konnector: bool,
    #[command(flatten)]
    image: Image,
    /// The konnector's namespace; by default where it is found, else kbind
    #[arg(long, value_name = "NAMESPACE", value_parser = options::namespace)]
    konnector_namespace: Option<String>,
    /// Wait until the binding is Ready
    #[arg(long, value_name = "BOOL", default_value = "true", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true", action = clap::ArgAction::Set)]
    wait: bool,
    #[command(flatten)]
    consent: Consent,
}

impl Bind {
    pub async fn run(self, global: &Global) -> Result<()> {
        let gateway = account::session(global)?;
        let detail = gateway.export(&self.name).await?;
        let offered = Terms::offered(&detail, self.namespace.as_deref());
        self.refuse_untrusted(&offered)?;
        match self.output {
            Some(format) => self.print(&gateway, &detail, &offered, format).await,
            None => self.bind(&gateway, &detail, &offered, global).await,
        }
    }

    async fn print(
        &self,
        gateway: &Gateway,
        detail: &ExportDetail,
        offered: &Terms,
        format: Format,
    ) -> Result<()> {
        if offered.isolated && self.consumer_id.is_none() {
            return Err(Failure::new("a printed bundle needs a name for its cluster, or a rebuilt cluster would start empty")
                .next("Pass one, as in --consumer-id prod-eu."));
        }
        if offered.isolated && self.go_konnector {
            return Err(Failure::new(format!(
                "{} isolates its tenants, which Go kbind's konnector cannot do",
                self.name
            ))
            .next("Leave out --go-konnector, and install this konnector."));
        }
        let me = gateway.get(paths::ME).await?;
        let tenant = Tenant::new(self, gateway, &me, self.consumer_id.clone()).await?;
        let home = self
            .konnector_namespace
            .as_deref()
            .unwrap_or(DEFAULT_NAMESPACE);
        let (bundle, _) = self.fetch(gateway, &tenant, home, false).await?;
        review(detail, &bundle.terms(), None).say();
        let bundle = shared::for_file(bundle, self);
        if bundle.connection().gateway.is_some() {
            screen::note(&format!(
                "The bundle holds no credential. Approve each cluster that applies it: kbind clusters approve {} KEY",
                bundle.name()
            ));
            return screen::manifest(format, &bundle.objects());
        }
        if !self.without_secret {
            screen::warn("The bundle holds a token: keep it out of Git, or pass --without-secret");
            return screen::manifest(format, &bundle.objects());
        }
        screen::note(&format!(
            "The Secret {} is left out. Without --without-secret it comes first",
            bundle.name()
        ));
        screen::manifest(format, &bundle.without_secret().objects())
    }

    async fn bind(
        &self,
        gateway: &Gateway,
        detail: &ExportDetail,
        offered: &Terms,
        global: &Global,
    ) -> Result<()> {
        let cluster = Cluster::connect(global).await?;
        let setup = Setup::read(&cluster, None).await?;
        let (home, install) = self.konnector(&cluster, gateway, &setup).await?;
        self.check_namespaces(&cluster, &home).await?;
        self.check_apis(&cluster, offered).await?;
        let tenant = Tenant::choose(self, offered, gateway, &cluster, &setup).await?;
        let agreed = tenant
            .connection
            .as_deref()
            .and_then(|name| self.agreed(&setup, name));

        self.introduce(detail, gateway, &cluster, &tenant, install.as_ref());
        let go_on = if agreed.as_ref() == Some(offered)
            && install.is_none()
            && self.audience.describe().is_empty()
        {
            Page::talk()
                .gap()
                .item(
                    "",
                    Tone::Dim,
                    "Already bound, and its permissions have not changed",
                )
                .say();
            !stop_if_dry(self.consent.dry_run)
        } else {
            review(detail, offered, agreed.as_ref()).say();
            self.consent
                .ask(&format!("Bind {} to {}?", self.name, cluster.context))?
        };
        if !go_on {
            return Ok(());
        }

        // A konnector that has yet to start enrols its own key, by the bundle's code.
        let key = tolerate(&[403], keys::published(&cluster, &home).await)?.flatten();
        let (bundle, answer) = self.fetch(gateway, &tenant, &home, key.is_none()).await?;
        screen::done(&format!("Got the credentials {}", bundle.name()));
        if bundle.terms() != *offered && Some(bundle.terms()) != agreed {
            screen::warn("The bundle's permissions differ from the catalog's");
            self.check_apis(&cluster, &bundle.terms()).await?;
            review(detail, &bundle.terms(), Some(offered)).say();
            self.consent.ask("Bind it with these?")?;
        }
        if let Some(install) = install {
            install.apply(&cluster, global.timeout).await?;
        }
        let bundle = shared::for_cluster(bundle, &tenant, &cluster, &setup).await?;
        let neighbours = apply::neighbours(&setup, bundle.name());
        let earlier = rbac::bound_apis(&cluster, &setup, &bundle).await?;
        let bundle = bundle.beside(neighbours).replacing(earlier);
        apply::check(&cluster, &setup, &bundle, &answer).await?;
        // The gateway chooses the bundle's name, and nothing proves which API server it stands for.
        let earlier = setup.connection(bundle.name());
        if let (Some(None), Some(new)) = (
            earlier.map(|it| &it.spec.gateway),
            &bundle.connection().gateway,
        ) {
            let name = bundle.name();
            self.consent.ask(&format!(
                "Replace the token of the Connection {name} with those of {}?",
                new.url
            ))?;
        }
        if let Some(key) = key.filter(|_| bundle.connection().gateway.is_some()) {
            keys::enrol(gateway, bundle.name(), &key).await?;
        }
        let binding = apply::bundle(&cluster, &setup, &bundle).await?;
        if self.wait {
            apply::until_ready(&cluster, &binding, global.timeout).await?;
            screen::done(&format!("{} is ready", self.name));
            super::services::warn_without_agent(&cluster, &bundle.terms()).await;
            if !setup.bindings.iter().any(|earlier| earlier.at == binding) {
                invite(detail, self.namespace.as_deref(), global)?;
            }
        }
        Ok(())
    }

    fn introduce(
        &self,
        detail: &ExportDetail,
        gateway: &Gateway,
        cluster: &Cluster,
        tenant: &Tenant,
        install: Option<&Install>,
    ) {
        let mut page = Page::talk();
        page.line(&[
            (Tone::Strong, &detail.export.title),
            (Tone::Dim, &format!(" from {}", gateway.address)),
        ]);
        page.fields(
            "  ",
            &[
                (
                    "Cluster",
                    format!("{} ({})", cluster.context, cluster.server),
                ),
                ("Known as", tenant.consumer_id.clone().unwrap_or_default()),
                ("Team", tenant.group.clone().unwrap_or_default()),
                ("Used by", self.audience.describe()),
                (
                    "Installs",
                    install
                        .map(|i| format!("the konnector, {}", i.image))
                        .unwrap_or_default(),
                ),
            ],
        );
        page.say();
    }

    async fn check_namespaces(&self, cluster: &Cluster, home: &str) -> Result<()> {
        ensure_may_write(
            cluster,
            &SecretKeyRef {
                namespace: home.to_owned(),
                ..SecretKeyRef::default()
            },
        )
        .await?;
        if let Some(namespace) = &self.namespace
            && let Some(None) =
                tolerate(&[403], cluster.get_as::<Namespace>(None, namespace).await)?
        {
            return Err(Failure::new(format!(
                "the context {} has no namespace {namespace}",
                cluster.context
            ))
            .next(format!(
                "Create it with `kubectl create namespace {namespace}`."
            )));
        }
        Ok(())
    }

    /// The konnector's namespace, and what to install if it is missing.
    async fn konnector(
        &self,
        cluster: &Cluster,
        gateway: &Gateway,
        setup: &Setup,
    ) -> Result<(String, Option<Install>)> {
        let excused: &[u16] = if self.install_konnector { &[] } else { &[403] };
        let found = tolerate(excused, Konnector::find(cluster).await).map_err(|failure| {
            failure.next("If the cluster has a konnector, pass --install-konnector=false.")
        })?;
        // Go kbind's konnector, or one run by hand, shows only in its work.
        let working = setup
            .connections
            .iter()
            .find(|connection| super::Readiness::connection(connection).ready);
        let seen = found
            .as_ref()
            .and_then(Konnector::workload)
            .map(Workload::namespace);
        let seen = seen.or_else(|| Some(working?.spec.kubeconfig_secret_ref.namespace.clone()));
        let home = self
            .konnector_namespace
            .clone()
            .or(seen)
            .unwrap_or_else(|| DEFAULT_NAMESPACE.into());
        if !matches!(found, Some(Konnector::Missing)) || working.is_some() {
            return Ok((home, None));
        }
        if let Ok(Some(_)) = cluster.crd(Grant::crd_name()).await {
            screen::warn(&format!(
                "The context {} is a provider, and has no konnector. If you mean another cluster, choose it with --context",
                cluster.context
            ));
        }
        if self.install_konnector && home == DEFAULT_NAMESPACE {
            return Ok((home, Some(self.image.resolve(Some(gateway)).await?)));
        }
        if cluster.crd("connections.core.kbind.io").await?.is_none() {
            return Err(Failure::new(format!("the context {} has no konnector", cluster.context))
                .next("Install it with `kbind connect` or its Helm chart, or choose another cluster with --context."));
        }
        Ok((home, None))
    }

    /// The terms of the binding that this command would replace.
    fn agreed(&self, setup: &Setup, name: &str) -> Option<Terms> {
        let binding = setup
            .bindings_of(name)
            .find(|b| b.at.name() == name && b.at.namespace() == self.namespace.as_deref())?;
        Some(Terms {
            apis: binding
                .spec
                .apis
                .iter()
                .map(|api| api.name.clone())
                .collect(),
            related: binding.spec.related_resources.clone(),
            services: binding.spec.services.clone(),
            isolated: setup.connection(name)?.spec.namespace_mapping == NamespaceMapping::Claimed,
            adopts: binding.spec.conflict_policy == ConflictPolicy::Adopt,
            namespace: self.namespace.clone(),
        })
    }

    /// The bundle, and the answer that says where it leads.
    async fn fetch(
        &self,
        gateway: &Gateway,
        tenant: &Tenant,
        home: &str,
        wants_code: bool,
    ) -> Result<(Bundle, BindResponse)> {
        let _step = Step::begin("Asking for credentials");
        let request = BindRequest {
            export: self.name.clone(),
            consumer_id: tenant.consumer_id.clone(),
            group: tenant.group.clone(),
            // With no cluster to look at, only the gateway knows the Connection's other namespaces.
            namespace: self.output.and(self.namespace.clone()),
        };
        let answer = gateway.post(paths::BIND, &request).await?;
        let bundle = gateway.pick_up(&answer, wants_code).await?;
        let bundle = bundle
            .in_namespace(self.namespace.as_deref())
            .for_konnector_in(home)
            .with_roles((!self.without_rbac && !self.go_konnector).then(|| self.audience.people()));
        self.refuse_untrusted(&bundle.terms())?;
        Ok((bundle, answer))
    }

    async fn check_apis(&self, cluster: &Cluster, terms: &Terms) -> Result<()> {
        match rbac::refusal(cluster, &terms.apis).await? {
            Some(why) if !self.without_rbac => {
                Err(Failure::new(format!("{} gets no roles: {why}", self.name))
                    .next(rbac::OWN_ROLES)
                    .next("Then pass --without-rbac."))
            }
            _ => Ok(()),
        }
    }

    fn refuse_untrusted(&self, terms: &Terms) -> Result<()> {
        let Some(rule) = terms
            .untrusted()
            .next()
            .filter(|_| !self.accept_untrusted_claims)
        else {
            return Ok(());
        };
        let (name, kind) = (&self.name, rule.resource.kind());
        Err(Failure::new(format!("{name} asks to read your {kind}s with no selector that singles any out"))
            .next("Ask the provider for a narrower rule. If you trust it with them all, pass --accept-untrusted-claims."))
    }
}
