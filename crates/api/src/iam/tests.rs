use serde_json::{Value, json};

use super::*;
use crate::catalog::{Approval, Export};
use crate::core::RelatedKind;

fn export(extra: &Value) -> Export {
    let mut spec = json!({"title": "T", "apis": [{"name": "a.x.io"}], "isolation": "Tenant"});
    spec.as_object_mut()
        .unwrap()
        .extend(extra.as_object().unwrap().clone());
    Export::new("db", serde_json::from_value(spec).unwrap())
}

fn identity(subject: &str, groups: &[&str]) -> Identity {
    let groups = groups.iter().map(|&group| group.to_owned()).collect();
    Identity {
        subject: subject.to_owned(),
        display_name: None,
        groups,
    }
}

fn grant(export: &Export) -> Grant {
    Grant::new(
        "g",
        GrantSpec::resolve(export, identity("alice", &[]), None),
    )
}

fn secrets(direction: &str) -> Value {
    json!({"defaults": {"relatedResources": [{"resource": "secrets", "direction": direction}]}})
}

#[test]
fn only_new_rights_make_terms_wider() {
    let limit = |n: u32| json!({"limits": {"namespaces": n}});
    let narrow_then_wide = [
        (
            json!({}),
            json!({"apis": [{"name": "a.x.io"}, {"name": "b.x.io"}]}),
        ),
        (json!({}), secrets("FromProvider")),
        (json!({}), secrets("FromConsumer")),
        (
            json!({}),
            json!({"endpoints": [{"api": "a.x.io", "service": "s"}]}),
        ),
        (
            json!({}),
            json!({"services": [{"api": "a.x.io", "name": "s"}]}),
        ),
        (
            json!({}),
            json!({"logs": [{"api": "a.x.io", "selector": "a=b"}]}),
        ),
        (limit(1), limit(2)),
        (limit(1), json!({})),
        (
            json!({"limits": {"objectsPerNamespace": 0}}),
            json!({"limits": {}}),
        ),
    ];
    for (narrow, wide) in narrow_then_wide {
        let (a, b) = (export(&narrow).terms(), export(&wide).terms());
        assert!(b.is_wider_than(&a), "{wide} over {narrow}");
        assert!(!a.is_wider_than(&b), "{narrow} over {wide}");
        assert!(!b.is_wider_than(&b));
        assert_eq!(a.differences(&b).len(), 1);
    }
    let [down, up] = ["FromProvider", "FromConsumer"].map(|way| export(&secrets(way)).terms());
    assert!(down.is_wider_than(&up) && up.is_wider_than(&down));
}

#[test]
fn under_manual_approval_wider_terms_wait_while_the_old_ones_stay() {
    let mut grant = grant(&export(&json!({"approval": "Manual"})));
    assert!(!grant.spec.is_approved());
    grant.spec.approve();
    let mut wider = export(&secrets("FromConsumer"));
    wider.spec.approval = Approval::Manual;
    grant.refresh(&wider, identity("alice", &[]));
    assert!(grant.spec.is_approved() && grant.spec.awaits_approval());
    assert_eq!(grant.spec.terms().reach(RelatedKind::Secrets), Reach::None);
    grant.spec.approve();
    assert_eq!(grant.spec.terms(), wider.terms());
    assert!(!grant.spec.awaits_approval());
}

#[test]
fn binding_again_neither_approves_nor_crosses_isolations() {
    let mut grant = grant(&export(&json!({"isolation": "Shared"})));
    grant.spec.approved = Some(false);
    let before = grant.clone();
    grant.refresh(&export(&secrets("FromConsumer")), identity("alice", &[]));
    assert_eq!(grant, before);
}

#[test]
fn access_goes_by_group_team_or_whole_subject() {
    let some = export(&json!({"access": {"groups": ["db#ops"], "subjects": ["i#bob"]}}));
    assert!(some.admits(&identity("i#alice", &["db#ops"])));
    assert!(some.admits(&identity("group:i#db#ops", &[])));
    assert!(some.admits(&identity("i#bob", &[])));
    assert!(!some.admits(&identity("other#bob", &["ops"])));
    assert!(!some.admits(&identity("i#db#ops", &[])));
    assert!(export(&json!({})).admits(&identity("anyone", &[])));
    assert!(!export(&json!({"access": {}})).admits(&identity("anyone", &["ops"])));
}

#[test]
fn the_rotation_count_never_goes_down() {
    let mut grant = grant(&export(&json!({})));
    grant.status = Some(GrantStatus {
        rotation_count: Some(3),
        ..GrantStatus::default()
    });
    assert_eq!(grant.rotation_count(), 3);
    grant.rotate(60);
    assert_eq!(grant.rotation_count(), 4);
}
