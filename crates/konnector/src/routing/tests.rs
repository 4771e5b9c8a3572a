use kbind_api::conditions::Reason;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;

pub const API: &str = "widgets.example.com";

pub fn seeded() -> ProptestConfig {
    ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

pub fn place(provider: &str) -> Place {
    Place {
        provider: provider.to_owned(),
        consumer_id: "us".to_owned(),
        ..Place::default()
    }
}

/// A binding with all that is known about it.
#[derive(Clone, Debug)]
pub struct Case {
    pub binding: Arc<Binding>,
    pub standing: Standing,
}

impl Case {
    /// A user has deleted it under `Delete`, and it may act on that.
    pub fn is_unbinding(&self) -> bool {
        let Binding { metadata, spec, .. } = &*self.binding;
        metadata.deletion_timestamp.is_some()
            && spec.deletion_policy == DeletionPolicy::Delete
            && !spec.suspend
            && lists(&self.binding, API)
            && self.standing.eligibility == Eligibility::Open
            && !self.standing.uninstalling
    }
}

fn case() -> impl Strategy<Value = Case> {
    let problem = Problem::new(Reason::Pending, "");
    let eligibility = prop_oneof![
        8 => Just(Eligibility::Open),
        1 => Just(Eligibility::Closed(problem.clone())),
        1 => Just(Eligibility::Suspended),
        1 => Just(Eligibility::Fenced(problem.clone())),
        1 => Just(Eligibility::Refused(problem)),
    ];
    let (rare, often) = (prop::bool::weighted(0.1), prop::bool::weighted(0.3));
    let flags = (often, often, often, rare, rare, rare, rare, rare);
    let namespace = prop::sample::select(vec![None, Some("a"), Some("b")]);
    (eligibility, flags, namespace, 0..3_usize, 0..3).prop_map(
        |(eligibility, flags, namespace, connection, age)| {
            let (deleted, orphan, adopt, suspend, unlisted, unheld, uninstalling, unplaced) = flags;
            let binding = json!({
                "metadata": {
                    "namespace": namespace,
                    "creationTimestamp": format!("2026-01-01T00:00:0{age}Z"),
                    "deletionTimestamp": deleted.then_some("2026-01-02T00:00:00Z"),
                    "finalizers": (!unheld).then_some([CLEANUP]),
                },
                "spec": {
                    "connectionRef": {"name": format!("c{connection}")},
                    "apis": [{"name": if unlisted { "others.example.com" } else { API }}],
                    "deletionPolicy": if orphan { "Orphan" } else { "Delete" },
                    "conflictPolicy": if adopt { "Adopt" } else { "Fail" },
                    "suspend": suspend,
                },
                "status": {"boundAPIs": [{"name": API}]},
            });
            // Two of the three Connections lead to the same place.
            let place = (!unplaced).then(|| place(["p", "p", "q"][connection]));
            Case {
                binding: Arc::new(serde_json::from_value(binding).unwrap()),
                standing: Standing {
                    eligibility,
                    place,
                    just_taken_over: false,
                    uninstalling,
                },
            }
        },
    )
}

/// Each binding's name and UID is its index.
pub fn cases() -> impl Strategy<Value = Vec<Case>> {
    prop::collection::vec(case(), 0..4).prop_map(|mut cases| {
        for (index, case) in cases.iter_mut().enumerate() {
            let metadata = &mut Arc::make_mut(&mut case.binding).metadata;
            (metadata.name, metadata.uid) = (Some(index.to_string()), Some(index.to_string()));
        }
        cases
    })
}

pub fn case_of<'a>(cases: &'a [Case], uid: &str) -> &'a Case {
    cases.iter().find(|case| case.binding.uid() == uid).unwrap()
}

pub fn routes(cases: &[Case]) -> Routes {
    let mut routes = Routes::default();
    for Case { binding, standing } in cases {
        let route = Route::new(binding, API, standing.clone());
        routes.update([(binding.key(), Some(route))]);
    }
    routes
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_order_in_which_bindings_are_seen_decides_nothing(cases in cases()) {
        let reversed: Vec<_> = cases.iter().rev().cloned().collect();
        prop_assert_eq!(routes(&cases), routes(&reversed));
    }

    #[test]
    fn routes_that_are_updated_one_by_one_equal_those_made_anew(old in cases(), new in cases()) {
        let (before, after) = (routes(&old), routes(&new));
        let mut updated = before.clone();
        updated.update(before.iter().map(|route| (route.binding.clone(), None)));
        updated.update(after.iter().map(|route| (route.binding.clone(), Some(route.clone()))));
        prop_assert_eq!(&updated, &after);
        let changed = updated.changed_since(&before);
        for namespace in ["a", "b", "c"] {
            let is_told = changed.iter().any(|it| it.is_empty() || **it == *namespace);
            prop_assert!(is_told || before.reaching(namespace).eq(after.reaching(namespace)));
        }
    }

    #[test]
    fn only_a_binding_that_a_user_deleted_under_delete_drains(cases in cases()) {
        for route in routes(&cases).iter().filter(|route| route.mode == Mode::Drain) {
            prop_assert!(case_of(&cases, &route.uid).is_unbinding());
        }
    }

    #[test]
    fn an_object_with_an_origin_goes_nowhere_else_and_is_not_drained_while_another_binding_keeps_it(cases in cases()) {
        let (routes, home) = (routes(&cases), place("p"));
        if let Assignment::Bound(route) = routes.assign("a", Some(&home)) {
            prop_assert!(route.place == Some(home.clone()) && route.reaches("a"));
            let keeps = |other: &Route| {
                other.reaches("a") && !other.leaving && other.mode != Mode::Release && other.place.as_ref().is_none_or(|place| *place == home)
            };
            prop_assert!(!(route.leaving && routes.iter().any(keeps)));
        }
    }

    #[test]
    fn a_new_object_takes_the_oldest_bindings_connection_and_stays_with_that_route(cases in cases()) {
        let routes = routes(&cases);
        let staying: Vec<_> = routes.iter().filter(|route| route.reaches("a") && !route.leaving && route.mode != Mode::Release).collect();
        if let Some(oldest) = staying.iter().min_by_key(|route| &route.seniority) {
            let chosen = routes.assign("a", None).route().unwrap();
            prop_assert_eq!(&chosen.connection, &oldest.connection);
            let has_wide = staying.iter().any(|route| route.connection == chosen.connection && route.binding.namespace.is_empty());
            prop_assert_eq!(chosen.binding.namespace.is_empty(), has_wide);
            if let Some(place) = &chosen.place {
                prop_assert_eq!(routes.assign("a", Some(place)), Assignment::Bound(chosen));
            }
        }
    }
}
