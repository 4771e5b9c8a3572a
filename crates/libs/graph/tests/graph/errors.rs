//! An invalid Template is refused with the path of its error.

use serde_json::{Value, json};

use crate::{compile, graph, map};

#[test]
fn an_error_in_a_graph_is_told_with_its_path() {
    let with = |field: &str, value: Value| {
        let mut resource = map("a", &json!({}));
        *resource.pointer_mut(field).unwrap() = value;
        graph(&[resource])
    };
    let plus = |key: &str, value: Value| {
        let mut resource = map("a", &json!({}));
        resource[key] = value;
        graph(&[resource, map("b", &json!({}))])
    };
    let uses = |id, other: &str| map(id, &json!({"v": format!("${{{other}.metadata.name}}")}));
    let route = json!({"apiVersion": "gateway.networking.k8s.io/v1", "kind": "HTTPRoute", "metadata": {"name": "r"}});
    let mut optional = with("/template", route.clone());
    optional["exposure"] = "optional".into();
    let mut closed = graph(&[uses("a", "schema.spec.sise")]);
    closed["schema"] = json!({"type": "object", "properties": {"size": {"type": "string"}}});
    let own = json!({"apiVersion": "infrastructure.faros.sh/v1", "kind": "Thing", "metadata": {"name": "t"}});
    for (changes, expected) in [
        (
            graph(&[uses("z", "a"), uses("a", "b"), uses("b", "a")]),
            "resources[1]: the references form a cycle: a -> b -> a",
        ),
        (
            graph(&[uses("a", "a")]),
            "resources[0]: the references form a cycle: a -> a",
        ),
        (
            graph(&[uses("a", "b")]),
            "resources[0].template.data.v: there is no resource with the id b",
        ),
        (
            graph(&[uses("a", "schema"), uses("a", "schema")]),
            "resources[1].id: a is the id of an earlier",
        ),
        (graph(&[]), "resources: must list 1 to 200"),
        (
            with("/id", json!("my-map")),
            "resources[0].id: \"my-map\" is not a name",
        ),
        (
            with("/id", json!("each")),
            "resources[0].id: each is a reserved word",
        ),
        (
            with("/template/kind", json!("${schema.spec.kind}")),
            "template.kind: must be given, as plain text",
        ),
        (
            with("/template/kind", json!("Namespace")),
            "template.kind: a Namespace is in no namespace",
        ),
        (
            with(
                "/template/metadata",
                json!({"name": "a", "namespace": "kube-system"}),
            ),
            "metadata.namespace: must be left out",
        ),
        (
            with("/template/data", json!({"${schema.spec.k}": "v"})),
            "a key cannot hold an expression",
        ),
        (
            with("/template", route),
            "resources[0]: an HTTPRoute needs spec.exposure",
        ),
        (optional, "resources[0]: under spec.exposure: optional"),
        (with("/template", own), "cannot create its own kind"),
        (
            plus("readywhen", json!([])),
            "resources[0].readywhen: is not one of",
        ),
        (
            plus("readyWhen", json!(["${b.data.x == 'y'}"])),
            "readyWhen[0]: readyWhen can read a and schema, but not b",
        ),
        (
            plus("includeWhen", json!(["yes"])),
            "includeWhen[0]: must be exactly one",
        ),
        (
            plus("forEach", json!([{"b": "${[1]}"}])),
            "forEach[0].b: the name b is taken",
        ),
        (
            plus("externalRef", json!({})),
            "needs either template or externalRef",
        ),
        (closed, "declares no schema.spec.sise; did you mean size?"),
    ] {
        let error = compile(&changes).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn an_error_in_a_schema_or_a_backend_is_told_with_its_path() {
    let field = |schema: Value| json!({"schema": {"type": "object", "properties": {"x": schema}}});
    for (changes, expected) in [
        (
            field(json!({"type": "text"})),
            "spec.schema.properties.x.type: must be one of",
        ),
        (
            field(json!({"type": "string", "maxlength": 3})),
            "x.maxlength: is not a keyword",
        ),
        (
            field(json!({"type": "integer", "default": "3"})),
            "x.default: must be of type integer",
        ),
        (
            json!({"backend": "terraform"}),
            "spec.backend: there is no backend terraform",
        ),
    ] {
        let error = compile(&changes).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
