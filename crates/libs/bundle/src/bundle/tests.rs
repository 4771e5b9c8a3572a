use super::*;

fn bundle(isolation: &str) -> Bundle {
    let grant = serde_json::from_value(json!({
        "metadata": {"name": "pg-0123456789"},
        "spec": {
            "identity": {"subject": "kubernetes#alice"},
            "exportName": "pg",
            "consumerID": "prod",
            "apis": [{"name": "dbs.example.com"}],
        },
        "status": {"namespace": "kbind-0123456789", "isolation": isolation},
    }));
    let credentials = Credentials {
        server: "https://provider.example.com".into(),
        ca: b"ca".into(),
        tls_server_name: None,
        proxy_url: None,
        token: "s3cret".into(),
    };
    Bundle::new(&grant.unwrap(), &credentials).unwrap()
}

#[test]
fn a_tenant_bundle_is_claimed_compatible_and_safe_to_prune() {
    let bundle = bundle("Tenant");
    let [secret, connection, binding, _, _, _, _] = bundle.objects().try_into().unwrap();
    assert_eq!(
        secret["metadata"],
        json!({"name": "pg-0123456789", "namespace": "kbind"})
    );
    assert_eq!(connection["spec"]["namespaceMapping"], "Claimed");
    assert_eq!(connection["spec"]["schema"]["updatePolicy"], "Compatible");
    assert_eq!(connection["spec"]["consumerID"], "prod");
    assert_eq!(binding["kind"], "ClusterBinding");
    assert_eq!(binding["spec"]["deletionPolicy"], "Orphan");

    let kubeconfig = secret_text(&secret, "kubeconfig").unwrap();
    let kubeconfig: Value = serde_saphyr::from_str(&kubeconfig).unwrap();
    let context = json!({"cluster": "provider", "user": "kbind", "namespace": "kbind-0123456789"});
    assert_eq!(
        kubeconfig["contexts"],
        json!([{"name": "provider", "context": context}])
    );
    assert_eq!(kubeconfig["users"][0]["user"], json!({"token": "s3cret"}));
    assert_eq!(
        kubeconfig["clusters"][0]["cluster"]["certificate-authority-data"],
        "Y2E="
    );
    assert!(!format!("{bundle:?}").contains("s3cret"));
}

#[test]
fn a_shared_bundle_has_only_fields_that_go_kbind_knows() {
    let objects = bundle("Shared").objects();
    let keys = |at: usize| {
        objects[at]["spec"]
            .as_object()
            .unwrap()
            .keys()
            .collect::<Vec<_>>()
    };
    assert_eq!(keys(1), ["kubeconfigSecretRef"]);
    assert_eq!(keys(2), ["apis", "conflictPolicy", "connectionRef"]);
}

#[test]
fn the_options_move_the_binding_and_drop_the_token() {
    let bundle = bundle("Tenant")
        .in_namespace(Some("no"))
        .for_konnector_in("sync");
    let [connection, binding, role, holder] = bundle.without_secret().objects().try_into().unwrap();
    assert_eq!(connection["spec"]["allowedNamespaces"], json!(["no"]));
    assert_eq!(
        (&role["kind"], &role["metadata"]["namespace"]),
        (&json!("Role"), &json!("no"))
    );
    assert_eq!(holder["subjects"][0]["namespace"], "sync");
    assert_eq!(
        connection["spec"]["kubeconfigSecretRef"]["namespace"],
        "sync"
    );
    assert_eq!(binding["kind"], "Binding");
    assert_eq!(binding["metadata"]["namespace"], "no");
}

#[test]
fn a_received_bundle_keeps_nothing_that_the_review_does_not_show() {
    let honest = bundle("Tenant").objects();
    let mut sent = honest.clone();
    sent[0]["type"] = "kubernetes.io/service-account-token".into();
    sent[0]["metadata"] = json!({"name": "other", "namespace": "kube-system"});
    sent[1]["spec"]["autoBind"] = true.into();
    sent[1]["spec"]["schema"]["pullPolicy"] = "All".into();
    sent[1]["spec"]["kubeconfigSecretRef"]["name"] = "other".into();
    sent[2]["metadata"]["annotations"] = json!({"core.kbind.io/stranded": "Delete"});
    sent[2]["spec"]["connectionRef"]["name"] = "other".into();
    sent[2]["spec"]["acceptedSchemas"] = json!(["abc"]);
    sent[3]["rules"] = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
    sent[4]["roleRef"]["name"] = "cluster-admin".into();
    assert_eq!(Bundle::from_objects(&sent).unwrap().objects(), honest);
}

#[test]
fn a_received_bundle_with_other_or_missing_objects_is_refused() {
    let honest = bundle("Tenant").objects();
    let refusal = |objects: &[Value]| Bundle::from_objects(objects).unwrap_err().to_string();
    let with = |extra: Value| [honest.clone(), vec![extra]].concat();
    assert!(refusal(&with(json!({"apiVersion": "v1", "kind": "Pod"}))).contains("\"Pod\""));
    assert!(refusal(&with(honest[0].clone())).contains("second Secret"));
    assert!(refusal(&honest[1..]).contains("lacks"));
    for api in [
        "*.example.com",
        "dbs.*",
        "secrets",
        "deployments.apps",
        "roles.rbac.authorization.k8s.io",
    ] {
        let mut greedy = honest.clone();
        greedy[2]["spec"]["apis"] = json!([{"name": api}]);
        assert!(refusal(&greedy).contains("never given"), "{api}");
    }
    let mut renamed = honest.clone();
    renamed[1]["metadata"]["name"] = "../secrets/x".into();
    assert!(refusal(&renamed).contains("invalid name"));
}
