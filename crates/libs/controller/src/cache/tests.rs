use kbind_client::Object;
use kbind_client::watch::Event;
use serde_json::json;

use super::builder::deliver;
use super::*;

/// A cache whose events come from the test, with a line for each change that it tells.
struct Fed {
    cache: Cache<Object>,
    told: Arc<Mutex<Vec<String>>>,
}

fn object(key: &str, version: u64, owner: &str) -> Object {
    let (namespace, name) = key.split_once('/').unwrap();
    let metadata = json!({"namespace": namespace, "name": name, "resourceVersion": version.to_string(), "labels": {"owner": owner}});
    Object::from_value(&json!({"metadata": metadata})).unwrap()
}

fn key(key: &str) -> Key {
    object(key, 0, "").key
}

fn denial() -> Event<Object> {
    let body = br#"{"status":"Failure","message":"User \"a\" cannot list"}"#;
    Event::Failed(Failure::answered(403, None, body))
}

impl Fed {
    fn new(scopes: &[&str]) -> Self {
        let config = kube::Config::new("http://unused.invalid".parse().unwrap());
        let client = kbind_client::connect(&config, "test").unwrap();
        let told = Arc::<Mutex<Vec<String>>>::default();
        let lines = told.clone();
        let (cache, _never_run) = Cache::<Object>::per_namespace(&client)
            .filter_project(|object| {
                (object.labels.get("owner") != Some("nobody")).then_some(object)
            })
            .index("owner", |_, object| {
                object.labels.get("owner").map(str::to_owned)
            })
            .on_change(move |change| {
                lock(&lines).push(match change {
                    Change::Object { old, new, .. } => format!("{old:?} > {new:?}"),
                    Change::Echo { object, .. } => format!("echo {object:?}"),
                    Change::Unreadable { key, .. } => format!("unreadable {key}"),
                    Change::Synced(_) => "synced".to_owned(),
                    Change::Relisted(_) => "relisted".to_owned(),
                    Change::Health(_) => "health".to_owned(),
                });
            })
            .build(|_| {});
        for scope in scopes {
            cache.watch(scope, Query::new("/api/v1/things"));
        }
        Self { cache, told }
    }

    /// A cache of all namespaces that has listed these objects at version 10.
    fn listed(objects: &[Object]) -> Self {
        let fed = Self::new(&[ALL_NAMESPACES]);
        fed.list(ALL_NAMESPACES, objects, 10);
        assert_eq!(fed.told(), ["synced"]);
        fed
    }

    fn send_to(&self, scope: &str, event: Event<Object>) {
        deliver(
            &Arc::downgrade(&self.cache.0),
            scope,
            || false,
            event,
            &|_| {},
        );
    }

    fn send(&self, event: Event<Object>) {
        self.send_to(ALL_NAMESPACES, event);
    }

    fn list(&self, scope: &str, objects: &[Object], version: u64) {
        self.send_to(scope, Event::Listing);
        for object in objects {
            self.send_to(scope, Event::Applied(object.clone()));
        }
        self.send_to(scope, Event::Listed(version.to_string()));
        self.send_to(scope, Event::Watching);
    }

    fn told(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.told))
    }

    fn get(&self, at: &str) -> String {
        match self.cache.get(&key(at)) {
            Lookup::Unknown => "unknown".to_owned(),
            Lookup::Unreadable => "unreadable".to_owned(),
            Lookup::Absent => "absent".to_owned(),
            Lookup::Present(object) => object.version.to_string(),
        }
    }
}

#[tokio::test]
async fn nothing_is_absent_before_the_first_list_has_ended() {
    let fed = Fed::new(&[ALL_NAMESPACES]);
    fed.send(Event::Listing);
    fed.send(Event::Applied(object("a/x", 1, "")));
    assert_eq!([fed.get("a/x"), fed.get("a/y")], ["unknown", "unknown"]);
    assert!(fed.cache.all().is_empty());
    fed.send(Event::Listed("1".to_owned()));
    assert_eq!([fed.get("a/x"), fed.get("a/y")], ["1", "absent"]);
    assert_eq!(fed.told(), ["synced"]);
}

#[tokio::test]
async fn a_relist_tells_each_difference_even_one_that_goes_back_in_time() {
    let fed = Fed::listed(&[
        object("a/same", 1, ""),
        object("a/undone", 9, ""),
        object("a/gone", 3, ""),
    ]);
    fed.list(
        ALL_NAMESPACES,
        &[object("a/same", 1, ""), object("a/undone", 2, "")],
        4,
    );
    assert_eq!(
        fed.told(),
        [
            "Some(a/undone@9) > Some(a/undone@2)",
            "Some(a/gone@3) > None",
            "relisted"
        ]
    );
    assert_eq!([fed.get("a/undone"), fed.get("a/gone")], ["2", "absent"]);
}

#[tokio::test]
async fn an_own_write_shows_at_once_and_a_late_event_does_not_undo_it() {
    let fed = Fed::listed(&[object("a/x", 1, "")]);
    fed.cache.observe(object("a/x", 12, ""));
    for version in [11, 12] {
        fed.send(Event::Applied(object("a/x", version, "")));
        assert_eq!(fed.get("a/x"), "12");
    }
    assert_eq!(fed.told(), ["echo a/x@11", "echo a/x@12"]);
}

#[tokio::test]
async fn a_late_answer_does_not_bring_back_what_the_watch_saw_go() {
    let fed = Fed::listed(&[]);
    fed.send(Event::Applied(object("a/x", 11, "")));
    fed.send(Event::Deleted(object("a/x", 12, "")));
    fed.cache.observe(object("a/x", 11, ""));
    assert_eq!(fed.get("a/x"), "absent");
}

#[tokio::test]
async fn an_own_delete_shows_at_once_and_spares_a_later_object_of_that_name() {
    let fed = Fed::listed(&[]);
    let first = object("a/x", 11, "");
    fed.cache.observe(first.clone());
    fed.cache.observe_delete(&Target::from(&first), None);
    fed.send(Event::Applied(first.clone()));
    assert_eq!(fed.get("a/x"), "absent");
    fed.cache.observe(object("a/x", 13, ""));
    fed.send(Event::Deleted(object("a/x", 12, "")));
    fed.cache.observe_delete(&Target::from(&first), None);
    assert_eq!(fed.get("a/x"), "13");
}

#[tokio::test]
async fn an_unreadable_object_is_not_absent_and_keeps_its_last_state_through_a_relist() {
    let fed = Fed::listed(&[object("a/x", 1, "")]);
    fed.send(Event::Listing);
    fed.send(Event::Unreadable(key("a/x")));
    fed.send(Event::Listed("11".to_owned()));
    assert_eq!(fed.get("a/x"), "unreadable");
    assert_eq!(
        (fed.cache.all().len(), fed.cache.unreadable()),
        (1, vec![key("a/x")])
    );
    fed.send(Event::UnreadableDeleted(key("a/x")));
    assert_eq!(fed.get("a/x"), "absent");
    assert_eq!(
        fed.told(),
        ["unreadable a/x", "relisted", "Some(a/x@1) > None"]
    );
}

#[tokio::test]
async fn a_lasting_denial_makes_objects_unknown_but_an_outage_does_not() {
    let fed = Fed::listed(&[object("a/x", 1, "")]);
    (0..3).for_each(|_| fed.send(denial()));
    assert_eq!((fed.get("a/x").as_str(), fed.told().len()), ("1", 0));
    fed.send(denial());
    assert_eq!([fed.get("a/x"), fed.get("a/y")], ["unknown", "unknown"]);
    assert_eq!(fed.cache.all().len(), 1);
    fed.send(Event::Failed(Failure::timed_out()));
    assert_eq!(fed.get("a/x"), "1");
    fed.send(Event::Watching);
    assert_eq!(fed.told(), ["health"; 3]);
    assert!(fed.cache.watch_error("a").is_none());
}

#[tokio::test]
async fn namespaces_have_their_own_watches_while_the_whole_cluster_is_denied() {
    let fed = Fed::new(&[ALL_NAMESPACES, "a", "b"]);
    (0..4).for_each(|_| fed.send(denial()));
    fed.list("a", &[object("a/x", 1, "")], 1);
    assert_eq!(
        [fed.get("a/x"), fed.get("b/x"), fed.get("c/x")],
        ["1", "unknown", "unknown"]
    );
    assert_eq!(fed.cache.keys(ALL_NAMESPACES), [key("a/x")]);
    fed.cache.watch_only(["b".into()], |_| unreachable!());
    assert_eq!(
        (fed.get("a/x").as_str(), fed.cache.all().len()),
        ("unknown", 0)
    );
}

#[tokio::test]
async fn an_index_follows_edits_own_writes_and_what_the_projection_drops() {
    let fed = Fed::listed(&[
        object("a/x", 1, "ann"),
        object("b/x", 2, "ann"),
        object("c/x", 3, "anna"),
    ]);
    let owned = |owner| format!("{:?}", fed.cache.by_index("owner", owner));
    assert_eq!(owned("ann"), "[a/x@1, b/x@2]");
    fed.send(Event::Applied(object("a/x", 11, "nobody")));
    fed.cache.observe(object("b/x", 12, "anna"));
    assert_eq!([owned("ann"), owned("anna")], ["[]", "[b/x@12, c/x@3]"]);
    assert_eq!(fed.told(), ["Some(a/x@1) > None"]);
}

#[tokio::test]
async fn a_relist_echoes_the_own_write_that_the_watch_never_showed() {
    let fed = Fed::listed(&[object("a/x", 1, ""), object("a/undone", 2, "")]);
    fed.cache.observe(object("a/x", 11, ""));
    fed.cache.observe(object("a/undone", 13, ""));
    fed.list(
        ALL_NAMESPACES,
        &[object("a/x", 11, ""), object("a/undone", 2, "")],
        12,
    );
    assert_eq!(
        fed.told(),
        [
            "echo a/x@11",
            "Some(a/undone@13) > Some(a/undone@2)",
            "relisted"
        ]
    );
}

#[tokio::test]
async fn a_write_during_a_relist_stays_unless_the_list_is_later() {
    let fed = Fed::listed(&[object("a/edited", 1, "")]);
    fed.send(Event::Listing);
    for (key, version) in [("a/brief", 11), ("a/edited", 21), ("a/new", 22)] {
        fed.cache.observe(object(key, version, ""));
    }
    fed.send(Event::Applied(object("a/edited", 1, "")));
    fed.send(Event::Listed("20".to_owned()));
    assert_eq!(
        [fed.get("a/brief"), fed.get("a/edited"), fed.get("a/new")],
        ["absent", "21", "22"]
    );
}

#[tokio::test]
async fn a_delete_during_the_list_after_a_restore_hides_no_later_namesake() {
    let lost = object("a/lost", 9, "");
    let fed = Fed::listed(std::slice::from_ref(&lost));
    fed.send(Event::Listing);
    fed.cache.observe_delete(&Target::from(&lost), None);
    fed.send(Event::Listed("5".to_owned()));
    fed.send(Event::Applied(object("a/lost", 6, "")));
    assert_eq!(fed.get("a/lost"), "6");
}
