//! `rewriteHosts`: in what comes from the provider, a carried Service's full names become its bare
//! name. That resolves in the consumer's namespace, and is still in the server's certificate.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use kbind_api::core::RelatedKind;
use kbind_api::names::annotation;
use kbind_client::Object;
use kbind_client::object::Json;
use serde_json::json;
use serde_json::value::RawValue;

use super::reconcile::{Interruption, Reconcile};
use super::rule::any;
use super::state::Related;

impl Related {
    /// Whether an edit or a status can change which Services have their hosts rewritten there.
    pub(super) fn has_changing_hosts(&self, namespace: &str) -> bool {
        let bindings = self.bindings.borrow();
        let mut hosts = bindings.applying_in(namespace).flat_map(|it| &it.hosts);
        hosts.any(|it| it.reads_status() || it.template.may_read("spec"))
    }
}

impl Reconcile<'_> {
    /// Rewrites what was read at the provider, unless a consumer has sent it there. It fails while
    /// the objects that name Services are not known.
    pub fn rewrite_hosts(&self, source: &mut Object) -> Result<(), Interruption> {
        let hosts = || {
            let bindings = self.bindings.iter().filter(|it| !it.drained);
            bindings.flat_map(|binding| binding.hosts.iter().map(move |host| (binding, host)))
        };
        if hosts().next().is_none() || source.annotations.get(annotation::CONSUMER).is_some() {
            return Ok(());
        }
        let is_carried = |service: &str| {
            any(hosts().map(|(binding, host)| {
                let (syncer, key) = (
                    self.related.syncers.get(&host.api)?,
                    self.key.key.with_name(service),
                );
                Some(!syncer.naming(&host.text, &key, &binding.place)?.is_empty())
            }))
        };
        rewrite_data(source, self.key.kind, &is_carried).ok_or_else(Interruption::default)
    }
}

type IsCarried<'a> = &'a dyn Fn(&str) -> Option<bool>;

fn rewrite_data(source: &mut Object, kind: RelatedKind, is_carried: IsCarried<'_>) -> Option<()> {
    let namespace = source.key.namespace.clone();
    let data = match kind {
        RelatedKind::Secrets => {
            let mut data: BTreeMap<String, ByteString> =
                source.parse_field("data").unwrap_or_default();
            for ByteString(value) in data.values_mut() {
                // What is not text, such as a key store, stays as it is.
                if let Ok(text) = str::from_utf8(value) {
                    *value = rewrite(text, &namespace, is_carried)?.into();
                }
            }
            json!(data)
        }
        RelatedKind::ConfigMaps => {
            let mut data: BTreeMap<String, String> = source.parse_field("data").unwrap_or_default();
            for value in data.values_mut() {
                *value = rewrite(value, &namespace, is_carried)?;
            }
            json!(data)
        }
    };
    // A source and its copy are compared by their bytes, so this is spelled as the API server would.
    let text = ['<', '>', '&', '\u{2028}', '\u{2029}']
        .into_iter()
        .fold(data.to_string(), |text, c| {
            text.replace(c, &format!("\\u{:04x}", u32::from(c)))
        });
    if let Some((_, field)) = source.body.iter_mut().find(|(name, _)| &**name == "data") {
        *field = Json::new(&RawValue::from_string(text).ok()?);
    }
    Some(())
}

/// Shortens `<service>.<namespace>`, with or without `.svc` and a cluster's domain.
fn rewrite(text: &str, namespace: &str, is_carried: IsCarried<'_>) -> Option<String> {
    let is_separator = |c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '.';
    let mut rewritten = String::with_capacity(text.len());
    for piece in text.split_inclusive(is_separator) {
        let host = piece.trim_end_matches(is_separator);
        let (service, rest) = host.split_once('.').unwrap_or_default();
        let is_full_name = rest
            .strip_prefix(namespace)
            .is_some_and(|domain| matches!(domain, "" | ".svc") || domain.starts_with(".svc."));
        rewritten += if is_full_name && is_carried(service)? {
            service
        } else {
            host
        };
        rewritten += &piece[host.len()..];
    }
    Some(rewritten)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_full_names_of_a_carried_service_are_shortened() {
        let shortened = |text| rewrite(text, "ns", &|service| Some(service == "db")).unwrap();
        for (text, expected) in [
            ("db.ns", "db"),
            (
                "postgres://u:p@db.ns.svc:5432/app?a=b",
                "postgres://u:p@db:5432/app?a=b",
            ),
            (
                "db.ns.svc.cluster.local.:1,db.ns.svc.corp.example\né",
                "db:1,db\né",
            ),
        ] {
            assert_eq!(shortened(text), expected);
        }
        for other in [
            "db",
            "mydb.ns",
            "db.ns2",
            "db.other.svc",
            "db-0.db.ns.svc",
            "db.ns.example.com",
            "db.ns.svcs",
        ] {
            assert_eq!(shortened(other), other);
        }
        assert_eq!(rewrite("db.ns", "ns", &|_| None), None);
    }

    #[test]
    fn a_rewritten_config_map_has_the_bytes_that_its_copy_will_have() {
        let text =
            r#"{"metadata":{"namespace":"ns","name":"a"},"data":{"uri":"x://db.ns?a\u0026b"}}"#;
        let mut map: Object = serde_json::from_str(text).unwrap();
        rewrite_data(&mut map, RelatedKind::ConfigMaps, &|_| Some(true)).unwrap();
        assert_eq!(map.field("data"), Some(r#"{"uri":"x://db?a\u0026b"}"#));
    }
}
