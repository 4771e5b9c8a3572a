//! What the path of a call names.

use http::{StatusCode, Uri};
use kbind_api::names::MAX_NAME;
use kbind_api::templates::data_plane::term;
use kbind_api::tunnel::DATA_PLANE;
use percent_encoding::percent_decode_str;

use crate::server::refusal::Refused;

#[derive(Debug, PartialEq)]
pub struct Address {
    /// An Instance has none.
    pub namespace: Option<String>,
    /// A plural, or the whole name of a CRD.
    pub resource: String,
    pub name: String,
    pub component: Option<String>,
    pub verb: String,
    /// What follows the verb, as it was sent. It is empty or begins with a `/`.
    rest: String,
    query: Option<String>,
}

pub fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.len() <= MAX_NAME
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
}

/// Whether any server could read a step of `path` as the way up. No path is rightly encoded four times.
fn climbs(path: &str) -> bool {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let decoded = decode(&decode(&decode(path)));
    let mut steps = decoded
        .split(['/', '\\'])
        .filter_map(|it| it.split([';', '?', '#', '\0']).next());
    steps.any(|it| it.trim() == "..") || decode(&decoded) != decoded
}

impl Address {
    pub fn parse(uri: &Uri) -> Result<Self, Refused> {
        let bad = |message: String| Refused::new(StatusCode::BAD_REQUEST, message);
        let malformed = || {
            bad(format!(
                "the path must be {DATA_PLANE}/namespaces/NAMESPACE/RESOURCE/NAME[/components/COMPONENT]/VERB, or {DATA_PLANE}/instances/NAME and the same"
            ))
        };
        let path = uri
            .path()
            .strip_prefix(DATA_PLANE)
            .and_then(|it| it.strip_prefix('/'));
        let path = path.filter(|it| it.len() <= 4096).ok_or_else(malformed)?;
        if climbs(path) {
            return Err(bad("a path may not have .. in it".to_owned()));
        }
        let steps: Vec<_> = path.split('/').collect();
        let (namespace, resource, name, steps) = match steps[..] {
            ["namespaces", namespace, resource, name, ref steps @ ..] => {
                (Some(namespace), resource, name, steps)
            }
            [resource, name, ref steps @ ..] if resource != "namespaces" => {
                (None, resource, name, steps)
            }
            _ => return Err(malformed()),
        };
        let (component, verb, rest) = match *steps {
            ["components", component, verb, ref rest @ ..] => (Some(component), verb, rest),
            [verb, ref rest @ ..] if verb != "components" => (None, verb, rest),
            _ => return Err(malformed()),
        };
        if ![resource, name, verb]
            .into_iter()
            .chain(namespace)
            .chain(component)
            .all(is_name)
        {
            return Err(malformed());
        }
        Ok(Self {
            namespace: namespace.map(str::to_owned),
            resource: resource.to_owned(),
            name: name.to_owned(),
            component: component.map(str::to_owned),
            verb: verb.to_owned(),
            rest: rest.iter().flat_map(|step| ["/", step]).collect(),
            query: uri.query().map(str::to_owned),
        })
    }

    /// The verb as a Grant names it.
    pub fn term(&self) -> String {
        term(self.component.as_deref(), &self.verb)
    }

    /// The path and the query at the instance, for an endpoint's `upstreamPath`.
    pub fn upstream(&self, base: &str) -> String {
        let base = if self.rest.is_empty() {
            base
        } else {
            base.trim_end_matches('/')
        };
        let query = self.query.as_ref().map(|it| format!("?{it}"));
        let path = format!("{base}{}", self.rest);
        format!(
            "/{}{}",
            path.trim_start_matches('/'),
            query.unwrap_or_default()
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(rest: &str) -> Option<Address> {
        Address::parse(
            &format!("/dataplane/namespaces/n/apps/a{rest}")
                .parse()
                .unwrap(),
        )
        .ok()
    }

    #[test]
    fn the_rest_and_the_query_follow_the_upstream_path() {
        for (rest, base, upstream) in [
            ("/proxy", "", "/"),
            ("/proxy", "/app/", "/app/"),
            ("/proxy/", "/app", "/app/"),
            ("/proxy/a%2Fb/c..d?x=..", "app/", "/app/a%2Fb/c..d?x=.."),
            ("/components/web/proxy/a", "/", "/a"),
            ("/proxy//host/a", "/", "/host/a"),
        ] {
            assert_eq!(parse(rest).unwrap().upstream(base), upstream);
        }
    }

    #[test]
    fn no_spelling_of_the_way_up_passes() {
        for step in [
            "..",
            "%2e%2E",
            ".%2e",
            "%252e%252e",
            "a%2f..",
            "..%5ca",
            "..;a",
            "..%00",
            "..%20",
        ] {
            assert_eq!(parse(&format!("/log/{step}/env")), None, "{step}");
        }
        for malformed in ["", "/", "/components/web", "//log", "/l%6fg"] {
            assert_eq!(parse(malformed), None, "{malformed}");
        }
    }
}
