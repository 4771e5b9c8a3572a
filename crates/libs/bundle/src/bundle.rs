//! The objects that make one Grant work on a consumer cluster.

use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kbind_api::api_name::why_invalid;
use kbind_api::catalog::Isolation;
use kbind_api::core::{
    ApiRef, Binding, BindingSpec, ClusterBinding, ClusterBindingSpec, ConflictPolicy, Connection,
    ConnectionRef, ConnectionSpec, DeletionPolicy, GatewayRef, NamespaceMapping, PullPolicy,
    SchemaPolicy, SecretKeyRef, UpdatePolicy,
};
use kbind_api::iam::Grant;
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::rbac::{self, People, Roles};
use crate::review::Terms;
use crate::yaml;

const CORE: &str = "core.kbind.io/v1alpha1";

/// How a consumer reaches the provider's API server, and as whom.
#[derive(Clone, Debug)]
pub struct Credentials {
    /// The API server's URL as consumers reach it.
    pub server: String,
    /// PEM; empty where the consumer's system roots vouch for the server.
    pub ca: Vec<u8>,
    /// The name in the server's certificate, where it is not the URL's host.
    pub tls_server_name: Option<String>,
    /// The proxy or the tunnel through which the server is reached. It may hold a login.
    pub proxy_url: Option<SecretString>,
    pub token: SecretString,
}

/// Why there is no bundle.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("Grant {0} has no credentials yet")]
    NotIssued(String),
    #[error("the bundle {0}")]
    Refused(String),
    #[error(transparent)]
    Yaml(#[from] yaml::Error),
}

/// A Connection, a binding, their roles and, for a static token, a Secret. All are named after the Grant.
#[derive(Clone, Debug)]
pub struct Bundle {
    name: String,
    kubeconfig: Option<SecretString>,
    connection: ConnectionSpec,
    binding: BindingSpec,
    /// The namespace of a Binding; a ClusterBinding has none.
    namespace: Option<String>,
    /// More namespaces whose Bindings use the same Connection.
    neighbours: Vec<String>,
    /// APIs that the binding drops, whose objects have yet to lose their finalizer.
    dropped: Vec<ApiRef>,
    /// Whether it may have fields that Go kbind's konnector lacks.
    is_for_us: bool,
    /// Who gets a role besides the konnector. With `None` it has no roles at all.
    people: Option<People>,
}

/// A proxy's URL that an admin has given for bundles.
pub fn check_proxy_url(text: &str) -> Result<String, &'static str> {
    let rest = ["http://", "https://", "socks5://"]
        .into_iter()
        .find_map(|scheme| text.strip_prefix(scheme));
    let is_valid =
        rest.is_some_and(|rest| !rest.is_empty() && rest.chars().all(|c| c.is_ascii_graphic()));
    is_valid
        .then(|| text.to_owned())
        .ok_or("expected a URL that begins with http://, https:// or socks5://")
}

impl Credentials {
    /// The token and CA of a token Secret; `None` until the cluster has filled it in.
    pub fn from_secret(server: &str, secret: &Secret) -> Option<Self> {
        let data = secret.data.as_ref()?;
        let token = str::from_utf8(&data.get("token")?.0).ok()?;
        (!token.is_empty()).then(|| Self {
            server: server.to_owned(),
            ca: data
                .get("ca.crt")
                .map(|ca| ca.0.clone())
                .unwrap_or_default(),
            tls_server_name: None,
            proxy_url: None,
            token: token.into(),
        })
    }

    /// A kubeconfig whose context has this namespace.
    pub fn kubeconfig(&self, namespace: &str) -> Result<String, yaml::Error> {
        let mut cluster = json!({"server": self.server});
        if !self.ca.is_empty() {
            cluster["certificate-authority-data"] = BASE64.encode(&self.ca).into();
        }
        if let Some(name) = &self.tls_server_name {
            cluster["tls-server-name"] = name.as_str().into();
        }
        if let Some(url) = &self.proxy_url {
            cluster["proxy-url"] = url.expose_secret().into();
        }
        let context = json!({"cluster": "provider", "user": "kbind", "namespace": namespace});
        yaml::to_string(&json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "provider", "cluster": cluster}],
            "users": [{"name": "kbind", "user": {"token": self.token.expose_secret()}}],
            "contexts": [{"name": "provider", "context": context}],
            "current-context": "provider",
        }))
    }
}

impl Bundle {
    /// The bundle of an issued Grant. A `Shared` one uses no field that Go kbind lacks.
    pub fn new(grant: &Grant, credentials: &Credentials) -> Result<Self, Error> {
        let mut bundle = Self::bare(grant);
        let home = grant.status.as_ref().and_then(|it| it.namespace.as_ref());
        let home = home.ok_or_else(|| Error::NotIssued(bundle.name.clone()))?;
        bundle.kubeconfig = Some(credentials.kubeconfig(home)?.into());
        Ok(bundle)
    }

    /// The bundle of a Grant whose clusters get their tokens from this gateway.
    pub fn for_keys(
        grant: &Grant,
        url: &str,
        tunnel_url: Option<String>,
        ca: Option<String>,
    ) -> Self {
        let mut bundle = Self::bare(grant);
        bundle.connection.gateway = Some(GatewayRef {
            url: url.to_owned(),
            tunnel_url: tunnel_url.filter(|_| !grant.spec.services.is_empty()),
            ca,
            grant: bundle.name.clone(),
            code: None,
        });
        bundle
    }

    fn bare(grant: &Grant) -> Self {
        let name = grant.metadata.name.clone().unwrap_or_default();
        let mut connection = ConnectionSpec {
            kubeconfig_secret_ref: SecretKeyRef {
                name: name.clone(),
                ..SecretKeyRef::default()
            },
            ..ConnectionSpec::default()
        };
        let mut binding = BindingSpec {
            connection_ref: ConnectionRef { name: name.clone() },
            apis: grant.spec.apis.clone(),
            conflict_policy: grant.spec.conflict_policy.unwrap_or_default(),
            related_resources: grant.spec.terms().binding_rules(),
            services: grant.spec.services.clone(),
            ..BindingSpec::default()
        };
        if grant.isolation() == Some(Isolation::Tenant) {
            connection.namespace_mapping = NamespaceMapping::Claimed;
            connection.schema.update_policy = UpdatePolicy::Compatible;
            connection.consumer_id.clone_from(&grant.spec.consumer_id);
            // A GitOps prune of the bundle must cost nobody a database.
            binding.deletion_policy = DeletionPolicy::Orphan;
        }
        Self {
            name,
            kubeconfig: None,
            connection,
            binding,
            namespace: None,
            neighbours: Vec::new(),
            dropped: Vec::new(),
            is_for_us: grant.isolation() == Some(Isolation::Tenant),
            people: Some(People::default()),
        }
    }

    /// Reads what a gateway sent. The provider is not trusted with the consumer cluster, so only
    /// a bundle's own fields survive: no other kind, no metadata, no Secret type, and nothing that
    /// binds or installs more than [`Self::terms`] shows. Its roles are dropped, and made anew.
    pub fn from_objects(objects: &[Value]) -> Result<Self, Error> {
        let (mut secret, mut connection, mut binding) = (None, None, None);
        for object in objects {
            let kind = object["kind"].as_str().unwrap_or_default();
            if object["apiVersion"] == format!("{}/v1", rbac::GROUP) && rbac::KINDS.contains(&kind)
            {
                continue;
            }
            let slot = match (object["apiVersion"].as_str(), kind) {
                (Some("v1"), "Secret") => &mut secret,
                (Some(CORE), "Connection") => &mut connection,
                (Some(CORE), "ClusterBinding" | "Binding") => &mut binding,
                _ => {
                    return Err(Error::Refused(format!(
                        "holds an object of the kind {kind:?}"
                    )));
                }
            };
            if slot.replace(object).is_some() {
                return Err(Error::Refused(format!("holds a second {kind}")));
            }
        }
        let (Some(connection), Some(binding)) = (connection, binding) else {
            return Err(Error::Refused("lacks its Connection or binding".to_owned()));
        };

        let name = connection["metadata"]["name"].as_str().unwrap_or_default();
        if !is_name(name) {
            return Err(Error::Refused(format!("has the invalid name {name:?}")));
        }
        let sent: ConnectionSpec = spec(connection)?;
        let kubeconfig = secret.and_then(|it| secret_text(it, &sent.kubeconfig_secret_ref.key));
        if kubeconfig.is_some() == sent.gateway.is_some() {
            let why = "lacks a Secret with a kubeconfig and names no gateway, or has both";
            return Err(Error::Refused(why.to_owned()));
        }
        let binding: BindingSpec = spec(binding)?;
        if let Some(why) = binding.apis.iter().find_map(|api| why_invalid(&api.name)) {
            return Err(Error::Refused(format!(
                "asks for rights that are never given: {why}"
            )));
        }
        Ok(Self {
            name: name.to_owned(),
            kubeconfig: kubeconfig.map(Into::into),
            connection: ConnectionSpec {
                kubeconfig_secret_ref: SecretKeyRef {
                    name: name.to_owned(),
                    ..Default::default()
                },
                schema: SchemaPolicy {
                    pull_policy: PullPolicy::Bound,
                    ..sent.schema
                },
                namespace_mapping: sent.namespace_mapping,
                consumer_id: sent.consumer_id,
                gateway: sent.gateway,
                ..ConnectionSpec::default()
            },
            binding: BindingSpec {
                connection_ref: ConnectionRef {
                    name: name.to_owned(),
                },
                accepted_schemas: Vec::new(),
                client_namespaces: Vec::new(),
                suspend: false,
                ..binding
            },
            namespace: None,
            neighbours: sent.allowed_namespaces,
            dropped: Vec::new(),
            is_for_us: sent.namespace_mapping == NamespaceMapping::Claimed,
            people: Some(People::default()),
        })
    }

    /// With a Binding in `namespace` in place of the ClusterBinding; `None` changes nothing.
    #[must_use]
    pub fn in_namespace(mut self, namespace: Option<&str>) -> Self {
        self.namespace = namespace.map(str::to_owned).or(self.namespace);
        self
    }

    /// Keeps the Connection of a bundle for one namespace open to these too, and to no others.
    #[must_use]
    pub fn beside(mut self, namespaces: impl IntoIterator<Item = String>) -> Self {
        self.neighbours = namespaces.into_iter().collect();
        self
    }

    /// With roles that also cover these APIs, which its binding had before.
    #[must_use]
    pub fn replacing(mut self, mut apis: Vec<ApiRef>) -> Self {
        apis.retain(|api| !self.binding.apis.contains(api));
        self.dropped = apis;
        self
    }

    /// With roles for these people too, or with `None` no roles at all.
    #[must_use]
    pub fn with_roles(mut self, people: Option<People>) -> Self {
        self.people = people;
        self
    }

    /// For a konnector that runs in another namespace than `kbind`.
    #[must_use]
    pub fn for_konnector_in(mut self, namespace: &str) -> Self {
        namespace.clone_into(&mut self.connection.kubeconfig_secret_ref.namespace);
        self
    }

    /// Gives a `Shared` bundle what a `Tenant` one has and Go kbind's konnector lacks: the
    /// cluster's name, and objects that outlive a prune.
    #[must_use]
    pub fn for_our_konnector(mut self, consumer_id: Option<&str>) -> Self {
        self.is_for_us = true;
        if self.connection.namespace_mapping == NamespaceMapping::Identity {
            self.connection.consumer_id = consumer_id.map(str::to_owned);
            self.binding.deletion_policy = DeletionPolicy::Orphan;
        }
        self
    }

    /// Without the token, and so fit for Git.
    #[must_use]
    pub fn without_secret(mut self) -> Self {
        self.kubeconfig = None;
        self
    }

    /// With a code that enrols a key, if it has a gateway.
    #[must_use]
    pub fn with_code(mut self, code: Option<String>) -> Self {
        if let Some(gateway) = &mut self.connection.gateway {
            gateway.code = code;
        }
        self
    }

    pub fn connection(&self) -> &ConnectionSpec {
        &self.connection
    }

    /// The name of the Grant, and of each object.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What the Secret holds.
    pub fn kubeconfig(&self) -> Option<&SecretString> {
        self.kubeconfig.as_ref()
    }

    /// What applying it agrees to.
    pub fn terms(&self) -> Terms {
        Terms {
            apis: self
                .binding
                .apis
                .iter()
                .map(|api| api.name.clone())
                .collect(),
            related: self.binding.related_resources.clone(),
            services: self.binding.services.clone(),
            isolated: self.connection.namespace_mapping == NamespaceMapping::Claimed,
            adopts: self.binding.conflict_policy == ConflictPolicy::Adopt,
            namespace: self.namespace.clone(),
        }
    }

    /// The Secret, unless it was left out, then the Connection, the binding and the roles.
    pub fn objects(&self) -> Vec<Value> {
        let secret = self.secret(&self.connection.kubeconfig_secret_ref);
        let mut connection = Connection::new(&self.name, self.connection.clone());
        if let Some(own) = self.namespace.as_ref().filter(|_| self.is_for_us) {
            let allowed: BTreeSet<_> = self.neighbours.iter().chain([own]).cloned().collect();
            connection.spec.allowed_namespaces = allowed.into_iter().collect();
        }
        let mut covered = self.binding.clone();
        covered.apis.extend_from_slice(&self.dropped);
        let roles = self.people.as_ref().map(|people| Roles {
            name: &self.name,
            namespace: self.namespace.as_deref(),
            spec: &covered,
            konnector_namespace: &self.connection.kubeconfig_secret_ref.namespace,
            people,
        });
        let secret = secret.map(|secret| json!(secret));
        secret
            .into_iter()
            .chain([json!(connection), self.binding()])
            .chain(roles.iter().flat_map(Roles::objects))
            .collect()
    }

    /// The Binding or the ClusterBinding.
    pub fn binding(&self) -> Value {
        let spec = self.binding.clone();
        if let Some(namespace) = &self.namespace {
            let mut binding = Binding::new(&self.name, spec);
            binding.metadata.namespace = Some(namespace.clone());
            json!(binding)
        } else {
            json!(ClusterBinding::new(&self.name, ClusterBindingSpec(spec)))
        }
    }

    /// The Secret that has the kubeconfig in the place `at`, unless it was left out.
    pub fn secret(&self, at: &SecretKeyRef) -> Option<Secret> {
        let kubeconfig = ByteString(self.kubeconfig.as_ref()?.expose_secret().into());
        Some(Secret {
            metadata: ObjectMeta {
                name: Some(at.name.clone()),
                namespace: Some(at.namespace.clone()),
                ..ObjectMeta::default()
            },
            type_: Some("Opaque".to_owned()),
            data: Some([(at.key.clone(), kubeconfig)].into()),
            ..Secret::default()
        })
    }

    /// [`Self::objects`] as one file for `kubectl apply`.
    pub fn to_yaml(&self) -> Result<String, Error> {
        Ok(yaml::to_documents(&self.objects())?)
    }
}

fn spec<T: DeserializeOwned>(object: &Value) -> Result<T, Error> {
    T::deserialize(&object["spec"])
        .map_err(|e| Error::Refused(format!("has an unreadable {}: {e}", object["kind"])))
}

fn secret_text(secret: &Value, key: &str) -> Option<String> {
    match secret["stringData"][key].as_str() {
        Some(text) => Some(text.to_owned()),
        None => String::from_utf8(BASE64.decode(secret["data"][key].as_str()?).ok()?).ok(),
    }
}

fn is_name(name: &str) -> bool {
    let edge = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.starts_with(edge) && name.chars().all(|c| edge(c) || "-.".contains(c))
}

#[cfg(test)]
mod tests;
