//! `data.packaging.carvel.dev`, as an aggregated API over the stored Packages.
//!
//! Only the API server may connect, which [`trust`] checks. It names the user, who must then be
//! allowed the request. [`read`] merges the global Packages into each namespace, and [`write`]
//! checks what it stores.

mod discovery;
mod read;
mod translate;
mod trust;
mod write;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::{Method, Request, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use kbind_service::{Service, panics};
use kube::Client;
use tokio::net::{TcpListener, TcpStream};

use self::translate::{Call, Refusal};
use self::trust::{Proxy, Trust};

const HANDSHAKE: Duration = Duration::from_secs(10);

struct Server {
    client: Client,
    global_namespace: String,
    trust: Trust,
}

/// Serves until it cannot, and then says why.
pub async fn run(service: &Service, listener: TcpListener, global_namespace: &str) -> String {
    // A watch that is read slowly must not hold up the controllers.
    let client = match service.separate_client() {
        Ok(client) => client,
        Err(error) => return error.to_string(),
    };
    let trust = Trust::start(&service.client, &service.namespace);
    let server = Arc::new(Server {
        client,
        global_namespace: global_namespace.to_owned(),
        trust,
    });
    let accept = async {
        loop {
            match listener.accept().await {
                Ok((socket, _)) => drop(tokio::spawn(server.clone().serve(socket))),
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    };
    tokio::select! {
        never = server.trust.keep() => match never {},
        never = accept => never,
    }
}

impl Server {
    async fn serve(self: Arc<Self>, socket: TcpStream) {
        let _ = socket.set_nodelay(true);
        let Ok(Some((stream, proxy))) =
            tokio::time::timeout(HANDSHAKE, self.trust.accept(socket)).await
        else {
            return;
        };
        let answer = hyper::service::service_fn(move |request: Request<hyper::body::Incoming>| {
            let (server, proxy) = (self.clone(), proxy.clone());
            async move {
                let answer =
                    panics::contain(server.answer(request.map(Body::new), proxy.as_deref()));
                Ok::<_, Infallible>(answer.await.into_response())
            }
        });
        let _ = auto::Builder::new(TokioExecutor::new())
            .serve_connection(TokioIo::new(stream), answer)
            .await;
    }

    async fn answer(
        &self,
        request: Request<Body>,
        proxy: Option<&Proxy>,
    ) -> Result<Response, Refusal> {
        let Some(user) = proxy.and_then(|proxy| proxy.user(request.headers())) else {
            return Err(Refusal::new(
                StatusCode::UNAUTHORIZED,
                "only the API server may call this",
            ));
        };
        let Some(call) = Call::of(&request) else {
            return discovery::answer(&self.client, request.uri().path()).await;
        };
        call.authorize(&self.client, &user, call.verb).await?;
        match (request.method(), call.verb) {
            (_, "watch") => read::watch(self, call).await,
            (_, "list") => read::list(self, &call).await,
            (&Method::GET, _) => read::get(self, &call).await,
            _ => write::answer(self, &call, &user, request).await,
        }
    }
}
