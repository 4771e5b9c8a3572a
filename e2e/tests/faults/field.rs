//! Outages of the kinds that users of other syncing tools have reported.

use std::time::{Duration, Instant};

use futures::future::try_join_all;
use kbind_e2e::{
    Result, condition, ensure, is_ready, json,
    relay::{Action, Request},
};

use crate::{
    cases::{Case, case, until},
    consumer::Consumer,
    site::{Clusters, Site, await_object},
    supervised::{await_count, count},
};

pub fn cases(clusters: &Clusters) -> Vec<Case<'_>> {
    let mut cases = vec![
        case("swallowed bytes", swallowed_bytes(clusters)),
        case("a black hole shows and heals", black_hole(clusters)),
        case("ten APIs with twenty cuts", twenty_cuts(clusters)),
        case("410 and then 429", throttled_relist(clusters)),
        case(
            "a dead Connection and a forbidden API",
            bystanders(clusters),
        ),
    ];
    // With errors for everything the konnector gets no further than asking who the cluster is.
    let reaches: [(_, Reach); 2] = [
        ("everything", |_| true),
        ("objects alone", |request| {
            request.namespace != "kbind" && ["widgets", "secrets"].contains(&&*request.resource)
        }),
    ];
    for (side, name) in ["consumer", "provider"].into_iter().enumerate() {
        for (what, reach) in reaches {
            let name = format!("403, 503, 404 and silence from the {name} for {what}");
            cases.push(case(name, errors_and_restarts(clusters, side, reach)));
        }
    }
    cases
}

type Reach = fn(&Request) -> bool;

fn status(code: u16, reason: &str, message: &str) -> Action {
    let status = json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "reason": reason, "message": message});
    Action::Answer(code, status.to_string())
}

async fn errors_and_restarts(clusters: &Clusters, side: usize, reach: Reach) -> Result<()> {
    let consumer = Consumer::in_use(clusters).await?;
    let case = async {
        let (before, relay) = (consumer.state().await?, consumer.relays()[side]);
        let denial = r#"it is forbidden: User "konnector" cannot get this resource"#;
        // The konnector takes four failures in a row for an outage.
        for (action, requests) in [
            (status(403, "Forbidden", denial), 5),
            (status(503, "ServiceUnavailable", "it is shutting down"), 5),
            (Action::Answer(404, "404 page not found".into()), 5),
            (Action::Ignore, 1),
        ] {
            relay.rule(move |request| {
                if reach(request) {
                    action.clone()
                } else {
                    Action::Pass
                }
            });
            let meet = async || {
                let since = Instant::now();
                until("the fault to be met", async || {
                    let mut met = relay.exchanges();
                    met.retain(|exchange| exchange.arrived > since && reach(&exchange.request));
                    let repeats = |request: &Request| {
                        let same = met
                            .iter()
                            .filter(|e| e.request.collection() == request.collection());
                        same.count()
                    };
                    ensure!(met.iter().any(|e| repeats(&e.request) >= requests));
                    Ok(())
                })
                .await
            };
            relay.cut();
            meet().await?;
            consumer.konnector.restart()?;
            meet().await?;
        }
        relay.lift_rule();
        relay.cut();
        until("all to be as before", async || {
            consumer.state().await?.equals(&before)
        })
        .await?;
        consumer.round_trip("widgets", "w", 2).await?;
        consumer.await_quiet().await?;
        consumer.state().await?.continues(&before)?;
        consumer.has_sent_no_delete()
    };
    consumer.explain(case).await
}

/// As when a NAT forgets its connections: they stay open and carry nothing, but new ones work.
async fn swallowed_bytes(clusters: &Clusters) -> Result<()> {
    let consumer = Consumer::in_use(clusters).await?;
    let case = async {
        let before = consumer.state().await?;
        // First the watches of one side fall silent. Then a request goes into the other.
        for (edit, relay) in (2..).zip(consumer.relays()) {
            relay.swallow();
            relay.reopen();
            consumer.round_trip("widgets", "w", edit).await?;
        }
        consumer.state().await?.continues(&before)?;
        consumer.has_sent_no_delete()
    };
    consumer.explain(case).await
}

async fn black_hole(clusters: &Clusters) -> Result<()> {
    let consumer = Consumer::in_use(clusters).await?;
    let case = async {
        let before = consumer.state().await?;
        consumer.remote.swallow();
        consumer.set_spec("widgets", "w", 2).await?;
        await_object(&consumer.connection(), |connection| {
            condition(connection, "Connected")["status"] == "False"
        })
        .await?;
        consumer.remote.reopen();
        consumer.round_trip("widgets", "w", 2).await?;
        await_object(&consumer.connection(), is_ready).await?;
        consumer.state().await?.continues(&before)?;
        consumer.has_sent_no_delete()
    };
    consumer.explain(case).await
}

async fn twenty_cuts(clusters: &Clusters) -> Result<()> {
    /// A watch that breaks sooner than this after it began backs off further each time.
    const PACE: Duration = Duration::from_millis(2100);
    let plurals: Vec<_> = (0..10).map(|index| format!("kind{index}s")).collect();
    let plurals: Vec<_> = plurals.iter().map(String::as_str).collect();
    let site = Site::issued(&clusters.provider, &plurals, &[]).await?;
    let consumer = Consumer::start(&site, &clusters.consumers[1], "prod", &[]).await?;
    let case = async {
        consumer.bind(&plurals).await?;
        let round = async |edit| {
            let trips = plurals.iter();
            try_join_all(trips.map(|plural| consumer.round_trip(plural, "w", edit))).await
        };
        let uids = async || {
            let copies = plurals.iter();
            try_join_all(copies.map(async |plural| consumer.copy(plural, "w").uid().await)).await
        };
        round(0).await?;
        let before = uids().await?;
        for edit in 1..=20 {
            consumer.relays().iter().for_each(|relay| relay.cut());
            tokio::join!(round(edit), tokio::time::sleep(PACE)).0?;
        }
        consumer.await_quiet().await?;
        ensure!(uids().await? == before, "a copy was replaced");
        for relay in consumer.relays() {
            let open = relay.connections();
            ensure!(open <= 16, "the watches are spread over {open} connections");
        }
        consumer.has_sent_no_delete()
    };
    consumer.explain(case).await
}

async fn throttled_relist(clusters: &Clusters) -> Result<()> {
    const RETRY_AFTER: u64 = 3;
    let consumer = Consumer::in_use(clusters).await?;
    let case = async {
        let (before, relay) = (consumer.state().await?, &consumer.remote);
        // The claim says which Secrets there are.
        let relists =
            |request: &Request| request.is_list() && request.resource == "namespaceclaims";
        let earlier = count(relay, relists);
        relay.deafen(|request| request.resource == "namespaceclaims");
        relay.rule(|request| match &*request.resource {
            "namespaceclaims" | "secrets" => Action::Throttle(RETRY_AFTER),
            _ => Action::Pass,
        });
        consumer.secret_there("w-login").delete().await?;
        relay.expire_watches(None);
        relay.hear();
        await_count(relay, earlier + 3, relists).await?;
        consumer.has_sent_no_delete()?;

        relay.lift_rule();
        await_object(&consumer.binding(), |binding| {
            condition(binding, "Synced")["reason"] == "RelatedMissing"
        })
        .await?;
        let mut lists = relay.exchanges();
        lists.retain(|exchange| relists(&exchange.request));
        for pair in lists[earlier..]
            .windows(2)
            .filter(|pair| pair[0].answer.is_none())
        {
            let wait = pair[1].arrived - pair[0].arrived;
            ensure!(
                wait.as_secs() >= RETRY_AFTER,
                "it listed again after {wait:?}"
            );
        }
        consumer.secret_there("input").get().await?;
        consumer.state().await?.continues(&before)
    };
    consumer.explain(case).await
}

async fn bystanders(clusters: &Clusters) -> Result<()> {
    /// The shortest deadline that a call into the black hole has.
    const DEADLINE: Duration = Duration::from_secs(10);
    let site = Site::issued(&clusters.provider, &["widgets", "gadgets"], &["gizmos"]).await?;
    let flags = ["--max-in-flight=2".into()];
    let consumer = Consumer::start(&site, &clusters.consumers[1], "prod", &flags).await?;
    let case = async {
        let (dead, name) = (
            site.relay(&site.provider).await?,
            format!("{}-dead", site.tag),
        );
        consumer.bind(&["widgets", "gizmos"]).await?;
        consumer
            .bind_through(&dead, &name, &["gadgets"], json!([]))
            .await?;
        let names = ["a", "b", "c", "d"];
        try_join_all(names.map(|name| consumer.round_trip("gadgets", name, 1))).await?;
        let brisk = async |first: u64| {
            let mut times = Vec::new();
            for edit in first..first + 5 {
                let began = Instant::now();
                consumer.round_trip("widgets", "w", edit).await?;
                times.push(began.elapsed());
            }
            times.sort();
            ensure!(times[2] < DEADLINE, "round trips took {times:?}");
            Ok(())
        };

        // Both have more objects waiting than may be in flight.
        dead.rule(|request| match &*request.resource {
            "gadgets" if request.is_write() => Action::Ignore,
            _ => Action::Pass,
        });
        for name in names {
            consumer.set_spec("gadgets", name, 2).await?;
            consumer.set_spec("gizmos", name, 2).await?;
        }
        brisk(0).await?;
        dead.swallow();
        consumer.konnector.restart()?;
        brisk(5).await?;
        await_object(&consumer.binding(), |binding| {
            let denied = condition(binding, "PermissionDenied");
            denied["status"] == "True" && denied["message"].to_string().contains("gizmos")
        })
        .await?;

        dead.lift_rule();
        dead.cut();
        try_join_all(names.map(|name| consumer.round_trip("gadgets", name, 2))).await?;
        consumer.has_sent_no_delete()
    };
    consumer.explain(case).await
}
