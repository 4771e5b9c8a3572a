//! The operator behind the demo's services. It runs against the provider and knows nothing of kbind.

use std::net::Ipv4Addr;

use futures::{StreamExt, stream};
use jiff::{Timestamp, ToSpan, Zoned};
use kbind_e2e::{
    Cluster, Context, Result, Value, condition, json,
    pki::{Authority, password},
};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::{WatchStreamExt, watcher},
};
use rcgen::{CertificateParams, DnType, KeyPair};

const GROUP: &str = "platform.example.com";
const POOL: u32 = Ipv4Addr::new(10, 64, 0, 0).to_bits();
const POOL_SIZE: u32 = 1 << 20;

/// What one order yields.
struct Product {
    message: String,
    status: Value,
    /// The type and data of its Secret.
    secret: Option<(&'static str, Value)>,
}

/// Fulfils orders one at a time, so two subnets never get the same range.
pub async fn run(provider: Cluster) -> Result<()> {
    let authority = Authority::new("Demo platform authority")?;
    let watches = ["Certificate", "Counter", "Password", "SigningKey", "Subnet"].map(|kind| {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, "v1", kind));
        let api = Api::<DynamicObject>::all_with(provider.client(), &resource);
        let (provider, name) = (provider.clone(), format!("{}.{GROUP}", resource.plural));
        let changes = watcher(api, watcher::Config::default())
            .default_backoff()
            .applied_objects();
        let handle = move |meta: kube::api::ObjectMeta| {
            Some(provider.object(&name, &meta.namespace?, &meta.name?))
        };
        changes
            .map(move |change| handle(change.ok()?.metadata))
            .boxed()
    });
    let mut changes = stream::select_all(watches);
    while let Some(change) = changes.next().await {
        let Some(object) = change else { continue };
        if let Err(error) = reconcile(&provider, &authority, &object).await {
            eprintln!("operator: {error:#}");
        }
    }
    Ok(())
}

async fn reconcile(
    provider: &Cluster,
    authority: &Authority,
    object: &kbind_e2e::Object,
) -> Result<()> {
    let Some(order) = object.try_get().await? else {
        return Ok(());
    };
    let generation = &order["metadata"]["generation"];
    if condition(&order, "Ready")["observedGeneration"] == *generation {
        return Ok(());
    }
    let (mut status, ready, reason, message) = match fulfil(provider, authority, &order).await {
        Ok(product) => (product.status, "True", "Issued", product.message),
        Err(error) => (json!({}), "False", "Failed", format!("{error:#}")),
    };
    let now = Timestamp::now().strftime("%FT%TZ").to_string();
    status["conditions"] = json!([{
        "type": "Ready", "status": ready, "reason": reason, "message": message,
        "observedGeneration": generation, "lastTransitionTime": now,
    }]);
    object.set_status(status).await?;
    let event = json!({
        "apiVersion": "v1", "kind": "Event",
        "metadata": {"namespace": object.namespace(), "name": kbind_e2e::unique("order")},
        "involvedObject": reference(&order, Some(object.namespace())),
        "type": if ready == "True" { "Normal" } else { "Warning" },
        "reason": reason, "message": message, "source": {"component": "demo-operator"},
        "count": 1, "firstTimestamp": now, "lastTimestamp": now,
    });
    provider.create(&event).await.map(drop)
}

fn reference(order: &Value, namespace: Option<&str>) -> Value {
    let mut reference = json!({
        "apiVersion": order["apiVersion"], "kind": order["kind"],
        "name": order["metadata"]["name"], "uid": order["metadata"]["uid"],
    });
    if let Some(namespace) = namespace {
        reference["namespace"] = namespace.into();
    }
    reference
}

async fn fulfil(provider: &Cluster, authority: &Authority, order: &Value) -> Result<Product> {
    let spec = &order["spec"];
    let product = match order["kind"].as_str() {
        Some("Certificate") => certificate(authority, spec)?,
        Some("Counter") => {
            crate::counter::start(provider, order).await?;
            Product {
                message: "Started its server".into(),
                status: json!({}),
                secret: None,
            }
        }
        Some("SigningKey") => signing_key(spec)?,
        Some("Subnet") => subnet(
            spec,
            &provider.list(&format!("subnets.{GROUP}"), "", "").await?,
        )?,
        _ => Product {
            message: "Made a password".into(),
            status: json!({}),
            secret: Some((
                "Opaque",
                json!({"password": password(field(spec, "length")?)?}),
            )),
        },
    };
    if let Some((kind, data)) = &product.secret {
        let metadata = json!({
            "namespace": order["metadata"]["namespace"], "name": spec["secretName"],
            "ownerReferences": [reference(order, None)],
        });
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": kind, "stringData": data});
        provider.apply(&secret).await?;
    }
    Ok(product)
}

fn field<T: serde::de::DeserializeOwned>(spec: &Value, name: &str) -> Result<T> {
    T::deserialize(&spec[name]).with_context(|| format!("spec.{name}"))
}

fn certificate(authority: &Authority, spec: &Value) -> Result<Product> {
    let hosts: Vec<String> = field(spec, "dnsNames")?;
    let today = Zoned::now().in_tz("UTC")?.date();
    let end = today.checked_add(field::<i32>(spec, "days")?.days())?;
    let [not_before, not_after] = [today, end].map(|day| {
        rcgen::date_time_ymd(
            day.year().into(),
            day.month().unsigned_abs(),
            day.day().unsigned_abs(),
        )
    });
    let mut params = CertificateParams::new(hosts.clone())?;
    params
        .distinguished_name
        .push(DnType::CommonName, hosts.first().context("no host name")?);
    (params.not_before, params.not_after) = (not_before, not_after);
    let signed = authority.sign(&params)?;
    let data =
        json!({"tls.crt": signed.certificate, "tls.key": signed.key, "ca.crt": authority.pem()});
    Ok(Product {
        message: format!("Signed a certificate for {}", hosts.join(", ")),
        status: json!({"notAfter": end.to_string()}),
        secret: Some(("kubernetes.io/tls", data)),
    })
}

fn signing_key(spec: &Value) -> Result<Product> {
    let algorithm: String = field(spec, "algorithm")?;
    let key = KeyPair::generate_for(match algorithm.as_str() {
        "P256" => &rcgen::PKCS_ECDSA_P256_SHA256,
        "P384" => &rcgen::PKCS_ECDSA_P384_SHA384,
        _ => &rcgen::PKCS_ED25519,
    })?;
    let public = key.public_key_pem();
    Ok(Product {
        message: format!("Made a key pair with {algorithm}"),
        status: json!({"publicKey": public}),
        secret: Some((
            "Opaque",
            json!({"private.pem": key.serialize_pem(), "public.pem": public}),
        )),
    })
}

/// The lowest range of this size that overlaps none of `others`.
fn subnet(spec: &Value, others: &[Value]) -> Result<Product> {
    let range = |subnet: &Value| {
        let (start, prefix) = subnet["status"]["cidr"].as_str()?.split_once('/')?;
        let start = start.parse::<Ipv4Addr>().ok()?.to_bits();
        Some(start..start + (1 << (32 - prefix.parse::<u32>().ok()?)))
    };
    let taken: Vec<_> = others.iter().filter_map(range).collect();
    let prefix: u32 = field(spec, "prefixLength")?;
    let size = 1_u32 << (32 - prefix);
    let start = (POOL..POOL + POOL_SIZE)
        .step_by(size.try_into()?)
        .find(|start| {
            taken
                .iter()
                .all(|other| other.end <= *start || start + size <= other.start)
        })
        .context("the pool has no free range of this size")?;
    let cidr = format!("{}/{prefix}", Ipv4Addr::from_bits(start));
    Ok(Product {
        message: format!("Assigned {cidr}"),
        status: json!({"cidr": cidr}),
        secret: None,
    })
}
