//! What an App takes from its cluster: Secrets, ConfigMaps and facts.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use kbind_api::packages::{
    AppSpec, DownwardApi, GivenApis, GivenVersion, Inline, KAPP_CONTROLLER_VERSION, LocalRef,
    TemplateStep,
};
use kbind_oci::{Login, Logins, Reference};
use kbind_text::yaml;
use serde_json::{Value, json};

use crate::{Error, Files, Result, fail, one_field, within};

/// A shorter value is not hidden in messages, since it would match ordinary words.
const SHORTEST_HIDDEN: usize = 8;

/// The keys of a Secret or a ConfigMap.
pub type Data = BTreeMap<String, Bytes>;

/// What a spec refers to.
#[derive(Default)]
pub struct Needs {
    pub secrets: BTreeSet<String>,
    pub config_maps: BTreeSet<String>,
    pub kubernetes_version: bool,
    pub kubernetes_apis: bool,
}

impl Needs {
    pub fn of(spec: &AppSpec) -> Self {
        let mut needs = Self::default();
        needs.add(&json!([spec.fetch, spec.template]));
        needs
    }

    fn add(&mut self, value: &Value) {
        value
            .as_array()
            .into_iter()
            .flatten()
            .for_each(|item| self.add(item));
        let fields = value.as_object().into_iter().flatten();
        for (field, inner) in fields.filter(|(_, inner)| !inner.is_string()) {
            let name = || inner["name"].as_str().unwrap_or_default().to_owned();
            match field.as_str() {
                "secretRef" | "privateKeysSecretRef" => drop(self.secrets.insert(name())),
                "configMapRef" => drop(self.config_maps.insert(name())),
                "kubernetesVersion" => self.kubernetes_version = true,
                "kubernetesAPIs" => self.kubernetes_apis = true,
                _ => self.add(inner),
            }
        }
    }
}

#[derive(Clone, Default)]
pub struct Inputs {
    /// The App's `metadata`.
    pub metadata: Value,
    pub secrets: BTreeMap<String, Data>,
    pub config_maps: BTreeMap<String, Data>,
    pub kubernetes_version: String,
    pub kubernetes_apis: Vec<String>,
}

impl Inputs {
    /// It changes whenever these steps might give another output for the same files.
    pub fn digest(&self, steps: &[TemplateStep]) -> String {
        let objects = [&self.secrets, &self.config_maps].map(|objects| {
            let keys = objects
                .iter()
                .flat_map(|(name, data)| data.iter().map(move |key| (name, key)));
            keys.map(|(name, (key, content))| (name, key, kbind_oci::digest(content)))
                .collect::<Vec<_>>()
        });
        let mut downward = Vec::new();
        for step in &mut steps.to_vec() {
            let sources = step.values_from().into_iter().flatten();
            downward.extend(sources.filter_map(|it| self.downward(it.downward_api.as_ref()?).ok()));
        }
        let facts = (
            &self.kubernetes_version,
            &self.kubernetes_apis,
            &self.metadata["name"],
        );
        kbind_oci::digest(json!([steps, objects, downward, facts]).to_string())
    }

    pub(crate) fn secret(&self, name: &str) -> Result<&Data> {
        self.secrets
            .get(name)
            .ok_or_else(|| Error(format!("Secret {name} cannot be read")))
    }

    pub(crate) fn config_map(&self, name: &str) -> Result<&Data> {
        self.config_maps
            .get(name)
            .ok_or_else(|| Error(format!("ConfigMap {name} cannot be read")))
    }

    /// The text of one key of an optional Secret, without the line end that an editor adds.
    pub(crate) fn text(&self, secret: Option<&LocalRef>, key: &str) -> Result<Option<String>> {
        let Some(LocalRef { name }) = secret else {
            return Ok(None);
        };
        let text = self
            .secret(name)?
            .get(key)
            .map(|bytes| yaml::text(bytes))
            .transpose();
        let text = text.map_err(|error| Error(format!("{key} of Secret {name}: {error}")))?;
        Ok(text.map(|text| text.trim_end_matches(['\r', '\n']).to_owned()))
    }

    /// The login of a Secret that has `username` and `password`, or `token`.
    pub(crate) fn login(&self, secret: Option<&LocalRef>) -> Result<Login> {
        let [user, password, token] =
            ["username", "password", "token"].map(|key| self.text(secret, key));
        match (user?, token?, secret) {
            (Some(user), ..) => Ok(Login::Basic(user, password?.unwrap_or_default())),
            (None, Some(token), _) => Ok(Login::Token(token)),
            (None, None, Some(LocalRef { name })) => {
                fail(format!("Secret {name} has no key username"))
            }
            (None, None, None) => Ok(Login::Anonymous),
        }
    }

    /// Adds what a Secret gives for pulling `image`.
    pub(crate) fn add_logins(
        &self,
        logins: &mut Logins,
        secret: Option<&LocalRef>,
        image: &Reference,
    ) -> Result<()> {
        match (secret, self.text(secret, ".dockerconfigjson")?) {
            (Some(LocalRef { name }), Some(json)) => {
                return logins
                    .add_docker_config(&json)
                    .map_err(within(format!("Secret {name}")));
            }
            (Some(_), None) => logins.add(&image.registry, self.login(secret)?),
            (None, _) => {}
        }
        Ok(())
    }

    pub(crate) fn inline(&self, inline: &Inline) -> Result<Files> {
        let mut files = Files::default();
        for (path, text) in &inline.paths {
            files.insert(path, text.clone())?;
        }
        for source in &inline.paths_from {
            let (data, folder) = match (&source.secret_ref, &source.config_map_ref) {
                (Some(secret), None) => (self.secret(&secret.name)?, &secret.directory_path),
                (None, Some(map)) => (self.config_map(&map.name)?, &map.directory_path),
                _ => {
                    return fail(
                        "each of pathsFrom must set exactly one of secretRef and configMapRef",
                    );
                }
            };
            for (key, content) in data {
                files.insert(&format!("./{folder}/{key}"), content.clone())?;
            }
        }
        Ok(files)
    }

    pub(crate) fn version(&self, given: &GivenVersion) -> String {
        or(&given.version, &self.kubernetes_version).to_owned()
    }

    pub(crate) fn apis<'a>(&'a self, given: &'a GivenApis) -> &'a [String] {
        if given.group_versions.is_empty() {
            &self.kubernetes_apis
        } else {
            &given.group_versions
        }
    }

    pub(crate) fn downward(&self, api: &DownwardApi) -> Result<Value> {
        let mut values = json!({});
        for item in &api.items {
            let choices = "fieldPath, kubernetesVersion, kubernetesAPIs and kappControllerVersion";
            one_field(item, &["name"], choices)
                .map_err(within(format!("downwardAPI item {}", item.name)))?;
            let value = if let Some(given) = &item.kubernetes_version {
                json!(self.version(given))
            } else if let Some(given) = &item.kubernetes_apis {
                json!(self.apis(given))
            } else if let Some(given) = &item.kapp_controller_version {
                json!(or(&given.version, KAPP_CONTROLLER_VERSION))
            } else {
                self.field(&item.field_path)?
            };
            let mut place = &mut values;
            for part in item
                .name
                .replace("\\.", "\0")
                .split('.')
                .take(yaml::MAX_DEPTH)
            {
                if !place.is_object() {
                    *place = json!({});
                }
                place = &mut place[part.replace('\0', ".")];
            }
            *place = value;
        }
        Ok(values)
    }

    fn field(&self, path: &str) -> Result<Value> {
        let field = path.strip_prefix("metadata.").unwrap_or_default();
        let (field, key) = field
            .split_once('[')
            .map_or((field, None), |(field, key)| (field, Some(key)));
        let key = key.map(|key| key.trim_matches(['\'', '"', ']']).replace("\\.", "."));
        let value = match (field, key) {
            ("name" | "namespace" | "uid", None) => self.metadata.get(field).cloned(),
            ("labels" | "annotations", None) => {
                Some(self.metadata.get(field).cloned().unwrap_or(json!({})))
            }
            ("labels" | "annotations", Some(key)) => self.metadata[field].get(key).cloned(),
            _ => None,
        };
        value.ok_or_else(|| Error(format!("downwardAPI: the App has no field {path}")))
    }

    pub fn secret_values(&self) -> SecretValues {
        let contents = self.secrets.values().flat_map(BTreeMap::values);
        let mut values: Vec<_> = contents
            .flat_map(|bytes| yaml::documents(bytes).unwrap_or_default())
            .collect();
        let mut lines = Vec::new();
        while let Some(value) = values.pop() {
            match value {
                Value::Array(items) => values.extend(items),
                Value::Object(fields) => values.extend(fields.into_values()),
                Value::String(text) => lines.extend(text.lines().map(str::to_owned)),
                other => lines.push(other.to_string()),
            }
        }
        lines.retain(|line| line.len() >= SHORTEST_HIDDEN);
        SecretValues(lines)
    }
}

/// What an App's Secrets hold. A program or the API server may quote that when it fails.
#[derive(Default)]
pub struct SecretValues(Vec<String>);

impl SecretValues {
    pub fn hide(&self, message: &str) -> String {
        self.0.iter().fold(message.to_owned(), |message, value| {
            message.replace(value, "[hidden]")
        })
    }
}

/// `given`, unless it is empty.
pub(crate) fn or<'a>(given: &'a str, otherwise: &'a str) -> &'a str {
    if given.is_empty() { otherwise } else { given }
}
