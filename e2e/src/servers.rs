//! Loopback servers of the tests' own: an admission webhook and an HTTP proxy.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use axum::{Json, Router, routing::post};
use base64::{Engine, prelude::BASE64_STANDARD};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::{server::conn::auto::Builder, service::TowerToHyperService};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};

use crate::pki::Authority;

/// Serves a webhook that answers every review with this JSON patch. Gives its `clientConfig`.
pub async fn webhook(patch: &Value) -> Result<Value> {
    let authority = Authority::new("webhook")?;
    let tls = authority.server(&["127.0.0.1"])?.server_config()?;
    let (tls, patch) = (
        tokio_rustls::TlsAcceptor::from(Arc::new(tls)),
        BASE64_STANDARD.encode(patch.to_string()),
    );
    let review = async move |Json(review): Json<Value>| {
        let response = json!({"uid": review["request"]["uid"], "allowed": true, "patchType": "JSONPatch", "patch": patch});
        Json(
            json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}),
        )
    };
    let service = TowerToHyperService::new(Router::new().route("/", post(review)));
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("https://{}/", listener.local_addr()?);
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (tls, service) = (tls.clone(), service.clone());
            tokio::spawn(async move {
                let stream = TokioIo::new(tls.accept(stream).await.ok()?);
                Builder::new(TokioExecutor::new())
                    .serve_connection(stream, service)
                    .await
                    .ok()
            });
        }
    });
    Ok(json!({"url": url, "caBundle": BASE64_STANDARD.encode(authority.pem())}))
}

/// Serves a proxy that tunnels every CONNECT to `target`. Gives its `host:port` and its count of tunnels.
pub async fn proxy(target: &str) -> Result<(String, Arc<AtomicUsize>)> {
    let (listener, count) = (
        TcpListener::bind("127.0.0.1:0").await?,
        Arc::<AtomicUsize>::default(),
    );
    let target = target.to_owned();
    let answer = (listener.local_addr()?.to_string(), count.clone());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let target = target.clone();
            count.fetch_add(1, Ordering::Relaxed);
            tokio::spawn(async move {
                let (mut stream, mut head) = (BufReader::new(stream), String::new());
                while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head).await? > 0 {}
                stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                copy_bidirectional(&mut stream, &mut TcpStream::connect(target).await?).await
            });
        }
    });
    Ok(answer)
}
