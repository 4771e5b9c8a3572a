//! Probes of endpoints that answer well, badly and not at all.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Redirect};
use futures::{FutureExt, StreamExt};
use http::StatusCode;
use kbind_e2e::contracts::{PORT, contract, deployment, pacto, probes, service};
use kbind_e2e::sources::Web;
use kbind_e2e::{Result, Value, condition, json, merged, text};

use crate::{Site, bundle, registry};

/// A server that counts its requests.
async fn witness(address: &str) -> Result<(Web, Arc<AtomicUsize>)> {
    let count = Arc::new(AtomicUsize::new(0));
    let shared = count.clone();
    let server = Web::serve_at(address, move |_| {
        std::future::ready(Ok(shared.fetch_add(1, SeqCst).to_string().into_response()))
    });
    Ok((server.await?, count))
}

#[tokio::test]
async fn each_answer_has_its_reason_and_a_probe_goes_nowhere_else() -> Result<()> {
    let (site, (elsewhere, strays)) = (Site::new().await?, witness("127.0.0.1:0").await?);
    let (away, host) = (
        elsewhere.url(""),
        format!("web.{}.svc:{PORT}", site.namespace),
    );
    let _server = Web::serve_at(
        &site.target("web").await?.0.address().await?,
        move |request| {
            std::future::ready(Ok(match request.uri().to_string().as_str() {
                _ if request.headers()["host"] != host => {
                    StatusCode::MISDIRECTED_REQUEST.into_response()
                }
                "/up?full=1" => "up 1".into_response(),
                "/empty" => ().into_response(),
                "/away" => Redirect::temporary(&away).into_response(),
                "/endless" => Body::from_stream(futures::stream::repeat(Ok::<_, String>("up 1\n")))
                    .into_response(),
                _ => StatusCode::SERVICE_UNAVAILABLE.into_response(),
            }))
        },
    )
    .await?;
    let cases = [
        ("up?full=1", ["OK", "OK"]),
        ("/endless", ["OK", "OK"]),
        ("/empty", ["OK", "EmptyResponse"]),
        ("/away", ["OK", "InvalidStatusCode"]),
        (&format!("@{}/", elsewhere.host), ["InvalidStatusCode"; 2]),
        (&format!("//{}/", elsewhere.host), ["InvalidStatusCode"; 2]),
    ];
    for (number, (path, reasons)) in cases.into_iter().enumerate() {
        let spec = json!({"contractRef": {"inline": contract(probes(path, path)).to_string()}, "target": {"serviceName": "web"}});
        let reasons_of = |it: &Value| {
            ["HealthEndpointValid", "MetricsEndpointValid"]
                .map(|name| condition(it, name)["reason"].clone())
        };
        site.apply(pacto(&format!("case-{number}"), spec))
            .await?
            .eventually(path, |it| reasons_of(it) == reasons)
            .await?;
    }

    let (port, name) = (
        elsewhere.host.rsplit(':').next().unwrap().parse::<u16>()?,
        "external",
    );
    let spec =
        json!({"type": "ExternalName", "externalName": "localhost", "ports": [{"port": port}]});
    site.apply(merged(service(name), json!({"spec": spec})))
        .await?;
    site.apply(deployment(name)).await?;
    let external = site
        .inline(
            name,
            &contract(merged(
                probes("/", "/"),
                json!({"interfaces": [{"name": "api", "type": "http", "port": port}]}),
            )),
        )
        .await?;
    external
        .condition("HealthEndpointValid", "Unknown", "ExternalName")
        .await?;
    assert_eq!(external.complies("Unknown").await?["summary"]["failed"], 0);
    assert_eq!(strays.load(SeqCst), 0);
    Ok(())
}

#[tokio::test]
async fn a_failed_probe_is_tried_again_long_before_the_interval_and_only_at_a_port_of_the_service()
-> Result<()> {
    let site = Site::new().await?;
    let (service, _) = site.target("late").await?;
    let pacto = site.inline("late", &contract(probes("/", "/"))).await?;
    let message = pacto
        .condition("MetricsEndpointValid", "False", "ConnectionFailed")
        .await?;
    assert!(
        message.starts_with("runtime.metrics: GET http://late."),
        "{message}"
    );
    let metrics = pacto.get().await?["status"]["endpoints"]["metrics"].take();
    assert!(
        metrics["reachable"] == false && text(&metrics["error"]).contains("refused"),
        "{metrics}"
    );
    let (_server, count) = witness(&service.address().await?).await?;
    pacto.complies("Compliant").await?;

    service
        .patch(json!({"spec": {"ports": [{"port": 80}]}}))
        .await?;
    let before = count.load(SeqCst);
    assert!(
        pacto
            .condition("HealthEndpointValid", "False", "ConnectionFailed")
            .await?
            .contains("has no port")
    );
    assert_eq!(count.load(SeqCst), before);

    site.apply(merged(
        kbind_e2e::contracts::service("headless"),
        json!({"spec": {"clusterIP": "None"}}),
    ))
    .await?;
    let headless = site.inline("headless", &contract(probes("/", "/"))).await?;
    assert!(
        headless
            .condition("HealthEndpointValid", "False", "ConnectionFailed")
            .await?
            .contains("no ready pod")
    );
    Ok(())
}

#[tokio::test]
async fn a_change_that_reaches_the_proxies_late_is_still_seen() -> Result<()> {
    let site = Site::new().await?;
    let (service, _) = site.target("moved").await?;
    let count = Arc::new(AtomicUsize::new(0));
    // Both endpoints answer before the change, and once more after it.
    let answer = move |_| {
        std::future::ready(Ok(if count.fetch_add(1, SeqCst) < 4 {
            "up".into_response()
        } else {
            StatusCode::BAD_GATEWAY.into_response()
        }))
    };
    let _server = Web::serve_at(&service.address().await?, answer).await?;
    let pacto = site.inline("moved", &contract(probes("/", "/"))).await?;
    pacto.complies("Compliant").await?;
    service
        .patch(json!({"spec": {"ports": [{"port": PORT, "targetPort": 1}]}}))
        .await?;
    pacto.complies("Warning").await.map(drop)
}

#[tokio::test]
async fn servers_that_hang_are_reported_and_delay_no_other_pacto() -> Result<()> {
    let (registry, site, other) = (registry!(), Site::new().await?, Site::new().await?);
    let silent = Web::serve(|_| std::future::pending()).await?;
    let drip = || {
        futures::stream::repeat(Ok::<_, String>(" "))
            .then(|it| tokio::time::sleep(Duration::from_secs(1)).map(|()| it))
    };
    let dripping =
        Web::serve(move |_| std::future::ready(Ok(Body::from_stream(drip()).into_response())))
            .await?;
    let _server = Web::serve_at(&site.target("stuck").await?.0.address().await?, |_| {
        std::future::pending()
    })
    .await?;
    let unanswered = site
        .bundled("unanswered", &format!("{}/stuck", silent.host), json!({}))
        .await?;
    let probing = site.inline("stuck", &contract(probes("/", "/"))).await?;
    // More than are reconciled at once, and than one namespace may look up.
    let mut stuck = Vec::new();
    for number in 0..34 {
        stuck.push(
            site.bundled(
                &format!("stuck-{number}"),
                &format!("{}/stuck-{number}", dripping.host),
                json!({}),
            )
            .await?,
        );
    }
    let reference = registry
        .push("fine", &bundle(&contract(probes("/", "/")), &[])?)
        .await?;
    site.bundled("shared", &reference, json!({})).await?;
    let _answering = Web::text_at(&other.target("fine").await?.0.address().await?, "up").await?;
    other
        .bundled(
            "fine",
            &reference,
            json!({"target": {"serviceName": "fine"}}),
        )
        .await?
        .complies("Compliant")
        .await?;
    stuck[0]
        .condition("ContractValid", "Unknown", "Pending")
        .await?;

    let message = probing
        .condition("HealthEndpointValid", "False", "ConnectionFailed")
        .await?;
    assert!(message.ends_with("no answer within 5s"), "{message}");
    let message = unanswered
        .condition("ContractValid", "Unknown", "RegistryUnavailable")
        .await?;
    assert!(
        message.starts_with("REGISTRY_UNAVAILABLE at spec.contractRef.oci: "),
        "{message}"
    );
    site.cluster
        .object("namespaces", "", &site.namespace)
        .delete()
        .await
}
