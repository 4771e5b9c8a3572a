//! A Template whose instance is an App, with an account that may manage only what the App renders.

use std::collections::{BTreeMap, BTreeSet};

use kbind_api::packages::{Fetch, Inline, ValuesFrom, annotation};
use kbind_graph::scaffold::{self, Scaffold, Wish};
use kube::api::{ApiResource, GroupVersionKind};
use serde_json::{Value, json};

use super::offer;
use super::probe::{Objects, Probe, add_values};
use super::source::{Flags, Source};
use super::values::{self, nest};
use crate::failure::{Failure, Result};
use crate::template::file;

const FIXED: &str = "kbind/fixed.json";
const ORDER: &str = "kbind/order.json";
/// No Role can grant more than kbind-templates has, and these are all that a deploy uses.
const VERBS: [&str; 6] = ["get", "list", "watch", "create", "patch", "delete"];
const CLUSTER_SCOPED: &str = "APIService CSIDriver CustomResourceDefinition IngressClass MutatingWebhookConfiguration Namespace \
    PersistentVolume PodSecurityPolicy PriorityClass RuntimeClass StorageClass ValidatingAdmissionPolicy \
    ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration";

/// Resources by API group.
pub type Kinds = BTreeMap<String, BTreeSet<String>>;

pub async fn scaffold(
    source: &Source,
    wish: &Wish<'_>,
    flags: &Flags,
) -> Result<(Scaffold, Kinds)> {
    let earlier = flags.upgrade.as_deref().map(file::templates).transpose()?;
    let earlier = earlier.map(|all| {
        all.into_iter()
            .find(|it| it["metadata"]["name"] == wish.name)
    });
    let missing = || {
        Failure::new(format!(
            "the file of --upgrade has no Template {}",
            wish.name
        ))
    };
    let earlier = earlier
        .map(|found| found.ok_or_else(missing))
        .transpose()?
        .unwrap_or_default();
    let (mut leaves, mut remarks) = (values::leaves(&source.defaults, &source.schema), Vec::new());
    let (passwords, fields) = (&flags.password, offer::declare(&mut leaves, wish.fields));
    let fixed = offer::fixed(&leaves, wish.fixed, &mut remarks)?;
    let mut sample = wish.fixed.to_vec();
    sample.extend(
        passwords
            .iter()
            .map(|path| (path.clone(), "sample0password".to_owned())),
    );
    let sample_values = offer::fixed(&leaves, &sample, &mut Vec::new())?;
    let probe = Probe::new(source, &sample_values).await?;
    let kinds = kinds(&probe.objects, &earlier)?;
    probe.require_stable(&leaves).await?;
    let taken: Vec<_> = sample.iter().map(|(path, _)| path.as_str()).collect();
    let offered = offer::choose(&probe, &leaves, &fields, &taken, &mut remarks).await?;
    remark_on_names(&probe.objects, wish, &mut remarks);

    let name = format!("${{schema.metadata.name}}-{}", wish.name);
    let mut resources = account(&name, &kinds, &probe.objects, &mut remarks);
    let mut secrets = Vec::new();
    for (index, path) in passwords.iter().enumerate() {
        let (id, values) = (
            format!("password{index}"),
            nest([(
                &offer::path_of(&leaves, path, &mut remarks),
                json!("$(value)"),
            )]),
        );
        let spec = json!({"spec": {"secretTemplate": {"type": "Opaque", "stringData": {"values.yaml": values.to_string()}}}});
        let own_name = format!(
            "{name}-{}",
            path.to_lowercase()
                .replace(|c: char| !c.is_ascii_alphanumeric(), "-")
        );
        let mut password = object(
            &id,
            "secretgen.k14s.io/v1alpha1",
            "Password",
            &own_name,
            spec,
        );
        password["readyWhen"] = json!([succeeded(&id)]);
        resources.push(password);
        secrets.push(format!("${{{id}.metadata.name}}"));
    }
    let annotations = json!({annotation::KEEP_DATA: "", annotation::UNTRUSTED_VALUES: ORDER});
    let body = json!({"metadata": {"annotations": annotations}, "spec": app_spec(source, &fixed, &secrets)?});
    let mut app = object("app", "kappctrl.k14s.io/v1alpha1", "App", &name, body);
    app["readyWhen"] = json!([
        "${app.status.observedGeneration == app.metadata.generation}",
        succeeded("app")
    ]);
    resources.push(app);

    let backend =
        json!({"resources": resources, "status": {"state": "${app.status.friendlyDescription}"}});
    let mut template = scaffold::template(wish, &values::schema(&offered), &backend);
    template["spec"]["view"] = json!({"columns": [{"header": "State", "path": "status.state"}]});
    if let Some(version) = earlier["spec"]["version"]
        .as_str()
        .and_then(kbind_render::versions::parse)
    {
        template["spec"]["version"] = format!("{}.0.0", version.major.saturating_add(1)).into();
    }
    if !source.description.is_empty() {
        template["spec"]["description"] = source.description.as_str().into();
    }
    Ok((Scaffold { template, remarks }, kinds))
}

fn remark_on_names(objects: &Objects, wish: &Wish<'_>, remarks: &mut Vec<String>) {
    if let Some([_, kind, _, name]) = objects.keys().find(|[.., name]| !name.contains("sample")) {
        remarks.push(format!("The name of {kind} {name} does not follow the instance's, so a namespace can have only one instance."));
    }

    for secret in wish.secrets {
        let wanted = secret.replace("{.metadata.name}", "sample");
        if !objects
            .keys()
            .any(|[_, kind, _, name]| kind == "Secret" && *name == wanted)
        {
            remarks.push(format!(
                "It renders no Secret that --deliver-secret {secret} names."
            ));
        }
    }
}

fn object(id: &str, api_version: &str, kind: &str, name: &str, mut body: Value) -> Value {
    (body["apiVersion"], body["kind"], body["metadata"]["name"]) =
        (api_version.into(), kind.into(), name.into());
    json!({"id": id, "template": body})
}

/// The App's account, with its Role and RoleBinding.
fn account(name: &str, kinds: &Kinds, objects: &Objects, remarks: &mut Vec<String>) -> Vec<Value> {
    let (rbac, deployer) = ("rbac.authorization.k8s.io", format!("{name}-deployer"));
    let mut rules: Vec<_> = kinds.iter().map(|(group, resources)| json!({"apiGroups": [group], "resources": resources, "verbs": VERBS})).collect();
    // An account can make a Role only of rights that it has.
    let own = objects.iter().filter(|([_, kind, ..], _)| kind == "Role");
    let granted: Vec<_> = own
        .flat_map(|(_, role)| role["rules"].as_array().cloned().unwrap_or_default())
        .collect();
    if !granted.is_empty() {
        remarks.push("It renders a Role, so the App's account gets those rules too, and kbind-templates must hold them.".into());
    }
    for mut rule in granted {
        for name in rule
            .get_mut("resourceNames")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
        {
            *name = name
                .as_str()
                .unwrap_or_default()
                .replace("sample", "${schema.metadata.name}")
                .into();
        }
        rules.push(rule);
    }
    let binding = json!({
        "roleRef": {"apiGroup": rbac, "kind": "Role", "name": "${role.metadata.name}"},
        "subjects": [{"kind": "ServiceAccount", "name": "${account.metadata.name}"}],
    });
    vec![
        object(
            "account",
            "v1",
            "ServiceAccount",
            &deployer,
            json!({"automountServiceAccountToken": false}),
        ),
        object(
            "role",
            &format!("{rbac}/v1"),
            "Role",
            &deployer,
            json!({"rules": rules}),
        ),
        object(
            "binding",
            &format!("{rbac}/v1"),
            "RoleBinding",
            &deployer,
            binding,
        ),
    ]
}

fn succeeded(id: &str) -> String {
    format!(
        r#"${{{id}.status.conditions.exists(c, c.type == "ReconcileSucceeded" && c.status == "True")}}"#
    )
}

/// What is rendered now, and what the account of the `earlier` Template could manage.
fn kinds(objects: &Objects, earlier: &Value) -> Result<Kinds> {
    // The App's record is a ConfigMap.
    let mut kinds = Kinds::from([(String::new(), ["configmaps".to_owned()].into())]);
    for [api_version, kind, _, name] in objects.keys() {
        if kind.starts_with("ClusterRole") || CLUSTER_SCOPED.split_whitespace().any(|it| it == kind)
        {
            return Err(Failure::new(format!("it renders the {kind} {name}, and a service keeps all that it makes in its tenant's namespace"))
                .next("Switch that off with --set. Or install it once with an App, and offer its CRD with --from-crd."));
        }
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        kinds
            .entry(group.to_owned())
            .or_default()
            .insert(ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind)).plural);
        // Its claims go with the instance.
        if kind == "StatefulSet" {
            kinds
                .entry(String::new())
                .or_default()
                .insert("persistentvolumeclaims".into());
        }
    }
    let resources = earlier["spec"]["backendConfig"]["resources"]
        .as_array()
        .into_iter()
        .flatten();
    let rules = resources
        .filter(|it| it["id"] == "role")
        .filter_map(|it| it["template"]["rules"].as_array());
    for rule in rules.flatten().filter(|rule| rule["verbs"] == json!(VERBS)) {
        let names = rule["resources"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str);
        kinds
            .entry(rule["apiGroups"][0].as_str().unwrap_or_default().to_owned())
            .or_default()
            .extend(names.map(Into::into));
    }
    if objects.is_empty() {
        return Err(Failure::new("it renders no object"));
    }
    Ok(kinds)
}

fn app_spec(source: &Source, fixed: &Value, secrets: &[String]) -> Result<Value> {
    let mut spec = source.spec.clone();
    if let [only] = &mut spec.fetch[..]
        && only.path.is_empty()
    {
        only.path = ".".into();
    }
    let paths = [
        (FIXED.to_owned(), fixed.to_string()),
        (ORDER.to_owned(), String::new()),
    ]
    .into();
    spec.fetch.push(Fetch {
        inline: Some(Inline {
            paths,
            ..Inline::default()
        }),
        path: ".".into(),
        ..Fetch::default()
    });
    // What the provider sets comes last, and so wins.
    for path in [ORDER, FIXED] {
        add_values(&mut spec, ValuesFrom::file(path))?;
    }
    for kapp in spec
        .deploy
        .iter_mut()
        .filter_map(|deploy| deploy.kapp.as_mut())
    {
        kapp.raw_options
            .push("--existing-non-labeled-resources-check=false".into());
        kapp.delete
            .get_or_insert_default()
            .raw_options
            .push("--apply-ignored=true".into());
    }
    spec.sync_period = "10m".into();
    let mut escaped = json!(spec);
    escape(&mut escaped);

    let mut spec: kbind_api::packages::AppSpec = crate::cluster::decode(escaped)?;
    spec.service_account_name = "${binding.subjects[0].name}".into();
    let inline = spec
        .fetch
        .last_mut()
        .and_then(|fetch| fetch.inline.as_mut());
    inline.map(|inline| {
        inline
            .paths
            .insert(ORDER.into(), "${json.marshal(schema.spec)}".into())
    });
    for secret in secrets {
        add_values(&mut spec, ValuesFrom::secret(secret))?;
    }
    spec.template
        .iter_mut()
        .filter_map(|step| step.helm_template.as_mut())
        .for_each(|helm| helm.name = "${schema.metadata.name}".into());
    spec.deploy
        .iter_mut()
        .filter_map(|deploy| deploy.kapp.as_mut())
        .for_each(|kapp| kapp.into_ns = "${schema.metadata.namespace}".into());
    Ok(json!(spec))
}

/// Keeps a `${` in a chart's own text from being taken for an expression.
fn escape(value: &mut Value) {
    match value {
        Value::String(text) => *text = text.replace("${", r#"${"${"}"#),
        Value::Array(items) => items.iter_mut().for_each(escape),
        Value::Object(fields) => fields.values_mut().for_each(escape),
        _ => {}
    }
}
