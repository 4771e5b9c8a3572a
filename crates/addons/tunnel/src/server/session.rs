//! One link at the server: each stream's request is checked, and then served in a task of its own.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use kbind_api::tunnel::{ObjectRef, Request};
use kbind_controller::lock;
use kbind_link::websocket::{self, Transport};
use kbind_link::{Event, Incoming, Pipe};
use kbind_service::{Service, panics};
use tokio::io::AsyncReadExt;
use tokio::net::{TcpStream, ToSocketAddrs};
use tokio::sync::{OwnedSemaphorePermit, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::access::{Access, Caller};
use super::data_plane::{self, Templates};
use super::limits::{Tenant, Tenants};
use super::logs::Logs;
use super::policy::Target;
use super::view::{View, Views};
use crate::claims::Claims;
use crate::metrics::{self, Cause, Counted};

const DIAL_DEADLINE: Duration = Duration::from_secs(5);

/// What all links share.
pub struct Shared {
    pub service: Service,
    pub access: Arc<Access>,
    pub views: Arc<Views>,
    /// There are none if the provider has no Templates.
    pub templates: Option<Templates>,
    pub tenants: Tenants,
    /// The host and port of the API server, if that is carried.
    pub api_server: Option<String>,
    pub sessions: TaskTracker,
    /// Cancelled at the end of the grace period.
    pub out_of_time: CancellationToken,
}

pub struct Session {
    server: Arc<Shared>,
    claims: Claims,
    tenant: Arc<Tenant>,
    /// By namespace. They stay while the link does, so only a first connection waits for a list.
    views: Mutex<HashMap<String, Arc<View>>>,
    _place: OwnedSemaphorePermit,
}

type Failed = (Cause, String);

impl Session {
    /// It fails if the tenant has too many links.
    pub fn new(server: &Arc<Shared>, caller: &Caller) -> Result<Arc<Self>, String> {
        let tenant = server.tenants.get(&caller.claims.tenant);
        Ok(Arc::new(Self {
            server: server.clone(),
            claims: caller.claims.clone(),
            _place: tenant.links.take()?,
            tenant,
            views: Mutex::default(),
        }))
    }

    pub async fn run(self: Arc<Self>, transport: Box<dyn Transport>, caller: Caller) {
        let (link, driver) = websocket::accept(transport, self.tenant.budget.clone()).await;
        let ((renewals, renewed), _counted) = (
            watch::channel(String::new()),
            Counted::new(&metrics::LINKS, 1),
        );
        let session = self.clone();
        let mut listener = move |event: Event<'_>| match event {
            Event::Opened(incoming, request) => session.open(incoming, request),
            Event::Token(token) => drop(renewals.send_replace(token.to_owned())),
            other => metrics::on_event(&other),
        };
        // The driver is polled for every message, so nothing else shares its task.
        let mut driver = tokio::spawn(panics::contain(
            async move { driver.run(&mut listener).await },
        ));
        let server = &self.server;
        let stopping = async {
            server.service.shutdown.cancelled().await;
            link.drain();
            server.out_of_time.cancelled().await;
        };
        tokio::select! {
            ended = &mut driver => {
                let reason = ended.unwrap_or_default();
                return tracing::debug!(grant = self.claims.grant, ?reason, "a link has ended");
            }
            reason = server.access.until_ended(caller, renewed) => {
                metrics::failed(Cause::Token, &format!("Grant {}: {reason}", self.claims.grant));
                link.close(reason);
            }
            () = stopping => link.close("the tunnel server has stopped"),
        }
        let _ = driver.await;
    }

    fn open(self: &Arc<Self>, incoming: Incoming, request: &str) {
        let Ok(request) = serde_json::from_str::<Request>(request) else {
            let message = "the tunnel server does not know this request";
            return refuse(incoming, (Cause::Refused, message.to_owned()));
        };
        let limit = match request {
            Request::Connect { .. } | Request::ApiServer => &self.tenant.connections,
            Request::Services { .. } => &self.tenant.watches,
            Request::Logs { .. } => &self.tenant.logs,
            Request::DataPlane => &self.tenant.calls,
        };
        let place = match limit.take() {
            Ok(place) => place,
            Err(message) => return refuse(incoming, (Cause::Limit, message)),
        };
        let session = self.clone();
        // What is boxed here would otherwise add to the size of every idle connection.
        tokio::spawn(panics::contain(async move {
            match request {
                Request::Connect {
                    object,
                    service,
                    port,
                } => {
                    session
                        .connect(
                            incoming,
                            Target {
                                object,
                                service,
                                port,
                            },
                        )
                        .await;
                }
                Request::ApiServer => Box::pin(session.api_server(incoming)).await,
                Request::DataPlane => {
                    let pipe = Pipe::new(|socket| incoming.accept(socket));
                    Box::pin(data_plane::serve_stream(
                        &session.server,
                        &session.claims,
                        pipe,
                    ))
                    .await;
                }
                Request::Services { namespace } => {
                    Box::pin(session.services(incoming, &namespace)).await;
                }
                Request::Logs {
                    object,
                    lines,
                    follow,
                } => {
                    Box::pin(session.logs(incoming, &object, lines, follow)).await;
                }
            }
            drop(place);
        }));
    }

    fn view(&self, namespace: &str) -> Result<Arc<View>, String> {
        self.server.access.grant_in(&self.claims, namespace)?;
        let mut views = lock(&self.views);
        let start = || self.server.views.get(&self.claims.grant, namespace);
        Ok(views
            .entry(namespace.to_owned())
            .or_insert_with(start)
            .clone())
    }

    async fn connect(&self, incoming: Incoming, target: Target) {
        let reach = async {
            let refused = |message| (Cause::Refused, message);
            let view = self.view(&target.object.namespace).map_err(refused)?;
            let address = view.table().await.and_then(|table| table.address(&target));
            let address = address.map_err(refused)?;
            let socket = dial(address).await;
            let failure = socket.as_ref().err().map(|(_, why)| why.clone());
            view.note_dial(&target.service, failure);
            Ok((socket?, view))
        };
        let (socket, view) = match Box::pin(reach).await {
            Ok(reached) => reached,
            Err(failed) => return refuse(incoming, failed),
        };
        let (mut stream, _counted) = (incoming.accept(socket), Counted::connection());
        tokio::select! {
            outcome = &mut stream => metrics::ended(outcome),
            reason = view.until_refused(&target) => {
                metrics::failed(Cause::Refused, &reason);
                stream.reset(&reason);
            }
        }
    }

    async fn api_server(&self, incoming: Incoming) {
        let Some(address) = &self.server.api_server else {
            let message = "this tunnel does not carry the API server";
            return refuse(incoming, (Cause::Refused, message.to_owned()));
        };
        match dial(address).await {
            Ok(socket) => {
                let _counted = Counted::connection();
                // A Kubernetes client ends its connections by closing them, which is no failure.
                let _ = incoming.accept(socket).await;
            }
            Err(failed) => refuse(incoming, failed),
        }
    }

    async fn services(&self, incoming: Incoming, namespace: &str) {
        match self.view(namespace) {
            Ok(view) => answer(incoming, async |pipe| view.write_offers(pipe).await).await,
            Err(message) => incoming.refuse(&message),
        }
    }

    async fn logs(&self, incoming: Incoming, object: &ObjectRef, lines: u32, follow: bool) {
        let server = &self.server;
        let logs = Logs {
            service: &server.service,
            access: &server.access,
            apis: &server.views.apis,
            claims: &self.claims,
            object,
        };
        answer(incoming, async |pipe| logs.write(pipe, lines, follow).await).await;
    }
}

/// Runs `write` until it ends or the client leaves.
async fn answer(
    incoming: Incoming,
    write: impl AsyncFnOnce(&mut tokio::io::WriteHalf<Pipe>) -> Result<(), String>,
) {
    let (mut reader, mut writer) = tokio::io::split(Pipe::new(|socket| incoming.accept(socket)));
    let outcome = tokio::select! {
        outcome = write(&mut writer) => outcome,
        _ = reader.read_u8() => return,
    };
    match outcome {
        Ok(()) => reader.unsplit(writer).finish().await,
        Err(message) => reader.unsplit(writer).reset(&message),
    }
}

pub async fn dial(address: impl ToSocketAddrs) -> Result<TcpStream, Failed> {
    let socket = timeout(DIAL_DEADLINE, TcpStream::connect(address)).await;
    let socket = socket.unwrap_or_else(|elapsed| Err(elapsed.into()));
    let socket = socket.and_then(|socket| kbind_link::prepare(&socket).map(|()| socket));
    socket.map_err(|error| {
        (
            Cause::Dial,
            format!("the tunnel server cannot connect to it: {}", error.kind()),
        )
    })
}

fn refuse(incoming: Incoming, (cause, message): Failed) {
    metrics::failed(cause, &message);
    incoming.refuse(&message);
}
