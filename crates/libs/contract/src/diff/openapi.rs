//! The changes between two OpenAPI documents, down to a parameter, a request body or a response.
//! A `$ref` is compared as text.

use std::collections::BTreeMap;

use kbind_api::contracts::plain;
use serde_json::Value;

use super::change::{Change, Class, Kind, fields, pairs};

const METHODS: [&str; 8] = [
    "get", "put", "post", "delete", "options", "head", "patch", "trace",
];

pub fn compare(old: &Value, new: &Value) -> Vec<Change> {
    let (mut changes, [were, are]) = (Vec::new(), [old, new].map(|it| fields(&it["paths"])));
    for (route, was, is) in pairs(&were, &are) {
        let path = format!("openapi.paths[{route}]");
        let (Some(was), Some(is)) = (was, is) else {
            changes.extend(offered(&path, "API path", route, was, is));
            continue;
        };
        for method in METHODS {
            let upper = method.to_uppercase();
            let (path, name) = (
                format!("{path}.methods[{upper}]"),
                format!("{upper} {route}"),
            );
            match (was.get(method), is.get(method)) {
                (Some(_), Some(_)) => {
                    compare_operation(&path, &name, method, [was, is], &mut changes);
                }
                (was, is) => changes.extend(offered(&path, "operation", &name, was, is)),
            }
        }
    }
    changes
}

fn compare_operation(
    path: &str,
    name: &str,
    method: &str,
    routes: [&Value; 2],
    changes: &mut Vec<Change>,
) {
    let [were, are] = routes.map(|route| parameters(route, method));
    for (key, was, is) in pairs(&were, &are) {
        changes.extend(Kind::of(was, is).map(|kind| {
            let class = if kind == Kind::Removed {
                Class::Breaking
            } else {
                Class::PotentialBreaking
            };
            Change::new(
                &format!("{path}.parameters[{key}]"),
                &format!("parameter {key} of {name}"),
                kind,
                class,
            )
            .naming(key)
        }));
    }
    let [was, is] = routes.map(|route| route[method].get("requestBody"));
    changes.extend(Kind::of(was, is).map(|kind| {
        Change::new(
            &format!("{path}.request-body"),
            &format!("request body of {name}"),
            kind,
            Class::PotentialBreaking,
        )
        .naming(name)
    }));
    let [were, are] = routes.map(|route| fields(&route[method]["responses"]));
    for (code, was, is) in pairs(&were, &are) {
        changes.extend(offered(
            &format!("{path}.responses[{code}]"),
            "response",
            &format!("{code} of {name}"),
            was,
            is,
        ));
    }
}

/// Those of the route count for each of its methods, unless the method has one of the same name.
fn parameters<'a>(route: &'a Value, method: &str) -> BTreeMap<String, &'a Value> {
    let all = [route, &route[method]]
        .into_iter()
        .filter_map(|it| it["parameters"].as_array())
        .flatten();
    let key = |it: &Value| {
        it.get("$ref").map_or_else(
            || format!("{}:{}", plain(&it["name"]), plain(&it["in"])),
            plain,
        )
    };
    all.map(|parameter| (key(parameter), parameter)).collect()
}

/// The change of something that clients may rely on, and need not use.
fn offered(
    path: &str,
    what: &str,
    name: &str,
    old: Option<&Value>,
    new: Option<&Value>,
) -> Option<Change> {
    let kind = Kind::of(old, new)?;
    let class = match kind {
        Kind::Added => Class::NonBreaking,
        Kind::Modified => Class::PotentialBreaking,
        Kind::Removed => Class::Breaking,
    };
    Some(Change::new(path, &format!("{what} {name}"), kind, class).naming(name))
}
