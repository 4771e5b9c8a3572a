//! The agent's ports. Each stands for one port of one Service, and takes only the pods that may use it.

use std::convert::Infallible;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use kbind_client::Key;
use kbind_link::Socket;
use kbind_service::flags::Address;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::pods::Pods;
use super::provider::Provider;
use crate::accept;
use crate::metrics::{self, Cause, Counted};

/// Where the connections to one port go.
pub struct Route {
    pub service: Key,
    pub provider: Arc<Provider>,
    /// What the tunnel server is asked for.
    pub request: String,
    /// The namespaces besides the Service's own whose pods may connect.
    pub clients: Vec<String>,
}

impl Route {
    fn admits(&self, namespace: &str) -> bool {
        *self.service.namespace == *namespace || self.clients.iter().any(|it| it == namespace)
    }
}

/// Dropping it closes the port, and resets the connections that came through it.
pub struct Listener {
    route: watch::Sender<Arc<Route>>,
    _task: AbortOnDropHandle<Infallible>,
}

impl Listener {
    pub async fn open(
        host: Option<IpAddr>,
        port: u16,
        route: Route,
        pods: &Arc<Pods>,
    ) -> io::Result<Self> {
        let listener = Address::new(host, port).listen().await?;
        let listener = listener.ok_or(io::ErrorKind::InvalidInput)?;
        let (route, routes) = watch::channel(Arc::new(route));
        let task = tokio::spawn(serve(listener, routes, pods.clone()));
        Ok(Self {
            route,
            _task: AbortOnDropHandle::new(task),
        })
    }

    /// Open connections go on, unless the new route would refuse them or lead elsewhere.
    pub fn reroute(&self, new: Route) {
        self.route.send_if_modified(|old| {
            let differs = (&old.request, &old.clients) != (&new.request, &new.clients);
            *old = Arc::new(new);
            differs
        });
    }
}

async fn serve(
    listener: TcpListener,
    routes: watch::Receiver<Arc<Route>>,
    pods: Arc<Pods>,
) -> Infallible {
    loop {
        let (socket, source) = accept::next(&listener).await;
        tokio::spawn(carry(socket, source, routes.clone(), pods.clone()));
    }
}

async fn carry(
    socket: TcpStream,
    source: IpAddr,
    mut routes: watch::Receiver<Arc<Route>>,
    pods: Arc<Pods>,
) {
    let route = routes.borrow().clone();
    let admit = async {
        let refused = |why: &str| (Cause::Refused, why.to_owned());
        let namespace = pods.namespace_of(source).await.map_err(refused)?;
        if !route.admits(&namespace) {
            let why =
                format!("its pod is in {namespace}, which the binding's clientNamespaces lacks");
            return Err(refused(&why));
        }
        let slot = route.provider.slot().await;
        Ok((
            namespace,
            slot.map_err(|problem| (Cause::Link, problem.message))?,
        ))
    };
    // Unboxed, this would add to the size of every idle connection.
    let (namespace, slot) = match Box::pin(admit).await {
        Ok(admitted) => admitted,
        Err((cause, why)) => {
            metrics::failed(cause, &format!("from {source} to {}: {why}", route.service));
            return socket.abort();
        }
    };
    let _counted = Counted::connection();
    let stream = slot.link().open(route.request.clone(), socket);
    let is_barred = |now: &Arc<Route>| now.request != route.request || !now.admits(&namespace);
    tokio::select! {
        outcome = stream => metrics::ended(outcome),
        _ = routes.wait_for(is_barred) => {}
    }
}
