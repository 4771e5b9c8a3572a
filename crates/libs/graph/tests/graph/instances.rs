//! What an instance's values may be, and what they may decide.

use kbind_api::templates::Template;
use kbind_graph::values::{self, Strictness};
use kbind_graph::{Run, Step, publish};
use serde_json::{Value, json};

use crate::{compile, graph, instance, map, spec, step};

#[test]
fn no_value_places_anything_outside_the_namespace() {
    let binding = json!({"id": "a", "template": {
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding",
        "metadata": {"name": "${schema.spec.name}", "namespace": "${schema.spec.home}", "ownerReferences": "${[1]}"},
        "subjects": "${schema.spec.subjects}",
    }});
    let render = |name: &str, home: &str, subject: &str| {
        let subjects = json!([{"kind": "ServiceAccount", "name": "s", "namespace": subject}]);
        let values = json!({"name": name, "home": home, "subjects": subjects});
        step(binding.clone(), &values).unwrap()
    };
    let Step::Go(manifests) = render("b", "tenant", "default") else {
        panic!("it is refused");
    };
    assert_eq!(
        manifests[0]["metadata"],
        json!({"name": "b", "namespace": "tenant"})
    );
    assert_eq!(manifests[0]["subjects"][0]["namespace"], "tenant");
    for (name, home, subject) in [
        ("b", "other", "default"),
        ("b", "default", "other"),
        ("../../other/rolebindings/b", "default", "default"),
        ("..", "default", "default"),
        ("", "default", "default"),
    ] {
        assert!(
            matches!(render(name, home, subject), Step::Failed(_)),
            "{name} {home} {subject}"
        );
    }
}

#[test]
fn for_each_crosses_its_lists_up_to_a_thousand_distinct_items() {
    let mut resource = map("a", &json!({}));
    resource["forEach"] =
        json!([{"x": "${schema.spec.xs}"}, {"y": "${lists.range(schema.spec.n)}"}]);
    resource["template"]["metadata"]["name"] = "${x}${string(y)}".into();
    let names =
        |xs: Value, n: u32| match step(resource.clone(), &json!({"xs": xs, "n": n})).unwrap() {
            Step::Go(all) => Ok(all
                .iter()
                .map(|one| one["metadata"]["name"].clone())
                .collect::<Vec<_>>()),
            other => Err(format!("{other:?}")),
        };
    assert_eq!(
        names(json!(["a", "b"]), 2).unwrap(),
        ["a0", "a1", "b0", "b1"]
    );
    assert_eq!(names(json!(["a", "b"]), 500).unwrap().len(), 1000);
    assert_eq!(names(json!([]), 2), Ok(Vec::new()));
    assert!(
        names(json!(["a", "b"]), 501)
            .unwrap_err()
            .contains("at most 1000")
    );
    assert!(
        names(json!(["a", "a"]), 1)
            .unwrap_err()
            .contains("two items have the name")
    );
}

#[test]
fn the_provider_alone_chooses_the_host_and_the_reserved_values() {
    let data = json!({"host": "${schema.spec.expose.fqdn}", "mode": "${schema.spec.farosMode}", "more": "${schema.spec.farosOther}"});
    let mut changes = graph(&[map("a", &data)]);
    changes["schema"] = json!({"type": "object", "properties": {
        "name": {"type": "string"},
        "expose": {"type": "object", "properties": {"hostnamePrefix": {"type": "string"}, "fqdn": {"type": "string"}}},
    }});
    changes["view"] =
        json!({"columns": [{"header": "URL", "value": "https://${spec.expose.fqdn}"}]});
    let blueprint = compile(&changes).unwrap();
    for (values, label) in [
        (json!({}), "one"),
        (
            json!({"name": "shop", "expose": {"fqdn": "bank.example.com"}}),
            "shop",
        ),
        (
            json!({"name": "shop", "expose": {"hostnamePrefix": "a.b"}}),
            "a-b",
        ),
    ] {
        let mut run = Run::new(&blueprint, &instance(&values));
        let host = format!(
            "{label}-{}.apps.example.com",
            kbind_api::names::digest("tenant", 10)
        );
        let Step::Go(manifests) = run.step(&blueprint.resources()[0]) else {
            panic!("{values} is refused");
        };
        assert_eq!(
            manifests[0]["data"],
            json!({"host": host, "mode": "production", "more": ""})
        );
        assert_eq!(run.status().0["fqdn"], host);
    }
    let crd = publish::crd(&blueprint, &Template::new("thing", spec(&changes)));
    assert_eq!(
        crd["spec"]["versions"][0]["additionalPrinterColumns"][0]["jsonPath"],
        ".status.fqdn"
    );
}

#[test]
fn values_are_judged_by_their_schema() {
    let schema = json!({
        "type": "object",
        "required": ["name"],
        "x-kubernetes-validations": [{"rule": "self.size.min <= 5", "message": "too large"}],
        "properties": {
            "name": {"type": "string", "pattern": "^[a-z]+$", "maxLength": 5},
            "tier": {"type": "string", "enum": ["a", "b"]},
            "size": {"type": "object", "default": {}, "properties": {"min": {"type": "integer", "default": 1, "minimum": 1}}},
        },
    });
    for (given, expected) in [
        (json!({"name": "ok", "tier": null}), ""),
        (json!({}), "spec.name: is required"),
        (json!({"name": 1}), "spec.name: must be of type string"),
        (json!({"name": "A"}), "spec.name: must match ^[a-z]+$"),
        (
            json!({"name": "abcdef"}),
            "spec.name: must be at most 5 characters long",
        ),
        (
            json!({"name": "a", "tier": "c"}),
            r#"spec.tier: must be one of "a", "b""#,
        ),
        (
            json!({"name": "a", "size": {"min": 0}}),
            "spec.size.min: must be at least 1",
        ),
        (json!({"name": "a", "size": {"min": 6}}), "spec: too large"),
        (
            json!({"name": "a", "teir": "a"}),
            "spec.teir: there is no such field; did you mean tier?",
        ),
    ] {
        let filled = values::with_defaults(&schema, &given);
        let error = values::check(&schema, &filled, "spec", Strictness::Full).err();
        assert_eq!(error.map(|m| m.to_string()).unwrap_or_default(), expected);
    }
}
