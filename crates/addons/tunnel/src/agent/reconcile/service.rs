//! One wanted Service: its manifest, a port of the agent for each of its ports, and its EndpointSlice.

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;
use std::ops::Range;
use std::sync::Arc;

use kbind_api::api_name::is_label;
use kbind_api::conditions::Reason;
use kbind_api::core::Binding;
use kbind_api::tunnel::{ObjectRef, Offer, Port, Request};
use kbind_client::{Key, Object};
use kbind_controller::Problem;
use kbind_controller::apply::{Applier, ApplyError};
use serde_json::Value;

use crate::agent::caches::{BY_PORT, Caches};
use crate::agent::listeners::{Listener, Route};
use crate::agent::manifests::{self, Wanted, binding_of};
use crate::agent::pods::Pod;
use crate::agent::provider::Provider;
use crate::agent::status::{Report, problem_of};

/// The ports that Services get. The chart's NetworkPolicy opens the same.
const PORTS: Range<u16> = 10_000..20_000;
/// How many of them are tried for one port of a Service.
const TRIES: usize = 100;
/// The most ports of one Service. The provider is not trusted to keep to that.
const MAX_PORTS: usize = 16;

/// By the agent's port.
pub type Listeners = BTreeMap<u16, Listener>;

/// One reconcile of a binding's Services.
pub struct Pass<'a> {
    pub caches: &'a Caches,
    pub key: &'a Key,
    pub binding: &'a Binding,
    pub provider: &'a Arc<Provider>,
    pub listen_host: Option<IpAddr>,
    pub is_leading: bool,
    pub is_suspended: bool,
    pub agents: Vec<Arc<Pod>>,
    /// Each listener that is still needed moves from here to `listeners`.
    pub earlier: Listeners,
    pub listeners: Listeners,
}

impl Pass<'_> {
    /// Serves the Service that these objects name, for the first of them. It has no report if
    /// another binding serves it for the same object.
    pub async fn serve(
        &mut self,
        namers: &[Wanted],
        namespace: String,
        offers: Result<Arc<[Offer]>, Problem>,
    ) -> Option<Report> {
        let present = self.caches.services.writer.cache.last_read(&namers[0].key);
        let owns = |it: &&Wanted| {
            present
                .iter()
                .flat_map(|service| &service.owners)
                .any(|owner| owner.uid == it.object.uid)
        };
        let owner = namers.iter().find(owns);
        let is_ours = present.as_deref().and_then(binding_of).as_ref() == Some(self.key);
        if owner.is_some() && !is_ours {
            return None;
        }
        let wanted = owner.unwrap_or(&namers[0]);
        let offer = if is_label(&wanted.key.name) {
            offers.and_then(|offers| find(&offers, wanted))
        } else {
            Err(Problem::new(
                Reason::InvalidSpec,
                "no Service can have that name; give the object a shorter one, with no dot",
            ))
        };
        let offered = offer.as_ref().ok().map(|it| it.ports.clone());
        let present = present.filter(|_| is_ours);
        let ports = match offered
            .filter(|ports| !ports.is_empty() && self.is_leading && !self.is_suspended)
        {
            Some(ports) => ports.into_iter().take(MAX_PORTS).collect(),
            None => present
                .as_deref()
                .map(manifests::service_ports)
                .unwrap_or_default(),
        };
        let mut problem = offer.map_or_else(Some, |it| it.problem.as_ref().map(problem_of));
        if !ports.is_empty() {
            let object = ObjectRef {
                namespace,
                api: wanted.source.api.clone(),
                name: wanted.object.key.name.to_string(),
            };
            problem = self
                .expose(wanted, &object, &ports, present)
                .await
                .err()
                .or(problem);
        } else if problem.is_none() {
            problem = Some(if self.is_suspended {
                Problem::new(
                    Reason::Suspended,
                    "it is not made while its binding is suspended",
                )
            } else {
                Problem::new(Reason::Pending, "the agent that leads has not made it")
            });
        }
        if let Some(other) = namers.iter().find(|it| it.object.uid != wanted.object.uid) {
            let [first, second] = [wanted, other]
                .map(|it| format!("the {} {}", it.source.resource.kind, it.object.key.name));
            let message =
                format!("it leads to {first}, and {second} names it too; rename one of them");
            problem = problem.or(Some(Problem::new(Reason::OwnedByAnother, message)));
        }
        Some(Report {
            key: wanted.key.clone(),
            ports: ports.iter().map(|it| it.port).collect(),
            problem,
        })
    }

    async fn expose(
        &mut self,
        wanted: &Wanted,
        object: &ObjectRef,
        ports: &[Port],
        present: Option<Arc<Object>>,
    ) -> Result<(), Problem> {
        let Caches {
            services, slices, ..
        } = self.caches;
        let mut written = present
            .clone()
            .ok_or_else(|| Problem::transient("it is being made"));
        if self.is_leading {
            written = self
                .apply(services, manifests::service(wanted, self.key, ports))
                .await;
        }
        // A write that has failed must not close the ports of the Service that is there.
        let Some(service) = written.clone().ok().or(present) else {
            return written.map(drop);
        };
        let slice = slices
            .writer
            .cache
            .last_read(&manifests::slice_key(&wanted.key));
        let shown = slice
            .as_deref()
            .map(manifests::agent_ports)
            .unwrap_or_default();
        let (mut assigned, mut outcome) = (BTreeMap::new(), written.map(drop));
        for Port { name, port } in manifests::service_ports(&service) {
            let request = Request::Connect {
                object: object.clone(),
                service: wanted.key.name.to_string(),
                port,
            };
            match self
                .listen(shown.get(&name).copied(), &wanted.key, &request)
                .await
            {
                Ok(own) => drop(assigned.insert(name, own)),
                Err(error) => {
                    outcome = Err(Problem::new(
                        Reason::TunnelUnavailable,
                        format!("the agent has no port for it: {error}"),
                    ));
                }
            }
        }
        if self.is_leading {
            self.apply(
                slices,
                manifests::slice(&service, self.key, &assigned, &self.agents),
            )
            .await?;
        }
        outcome?;
        let own = assigned
            .values()
            .filter_map(|port| self.listeners.get(port));
        if Listener::see_no_pod(&own.collect::<Vec<_>>()) {
            let message = "every connection so far came from a node or an unknown address, and was refused; the network must keep the addresses of pods";
            return Err(Problem::new(Reason::ServiceUnreachable, message));
        }
        let mut replicas = self.agents.iter().filter_map(|pod| pod.agent.as_ref());
        if replicas.any(|it| it.is_ready && !it.is_terminating) {
            return Ok(());
        }
        Err(Problem::new(
            Reason::TunnelUnavailable,
            "no pod of the tunnel agent is ready",
        ))
    }

    /// Listens on the port that is `shown`. The leader chooses another if there is none, or it is taken.
    async fn listen(
        &mut self,
        shown: Option<u16>,
        service: &Key,
        request: &Request,
    ) -> io::Result<u16> {
        let route = || Route {
            service: service.clone(),
            provider: self.provider.clone(),
            request: request.to_json(),
            clients: self.binding.spec.client_namespaces.clone(),
            trigger: self.caches.trigger(self.key),
        };
        if let Some((port, listener)) = shown.and_then(|port| self.earlier.remove_entry(&port)) {
            listener.reroute(route());
            self.listeners.insert(port, listener);
            return Ok(port);
        }
        // A random port is unlikely to be one that some node still sends to an earlier Service.
        let slices = &self.caches.slices.writer.cache;
        let others = std::iter::repeat_with(|| fastrand::u16(PORTS))
            .take(TRIES * usize::from(self.is_leading));
        let others = others.filter(|port| slices.by_index(BY_PORT, &port.to_string()).is_empty());
        let mut failure = io::Error::other("its EndpointSlice names none yet");
        for port in shown.into_iter().chain(others) {
            match Listener::open(self.listen_host, port, route(), &self.caches.pods).await {
                Ok(listener) => {
                    self.listeners.insert(port, listener);
                    return Ok(port);
                }
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => failure = error,
                Err(error) => return Err(error),
            }
        }
        Err(failure)
    }

    async fn apply(&self, applier: &Applier, manifest: Value) -> Result<Arc<Object>, Problem> {
        let kind = &applier.writer.api.resource().kind;
        let is_ours = |live: &Object| binding_of(live).as_ref() == Some(self.key);
        applier.apply(manifest, is_ours, true).await.map_err(|error| match error {
            ApplyError::Taken(other) => match binding_of(&other) {
                Some(binding) => Problem::new(Reason::OwnedByAnother, format!("the binding {binding} has a {kind} of that name for another object; rename one of them")),
                None => Problem::new(Reason::ForeignObjectExists, format!("the {kind} {} exists, and kbind did not create it; remove it, or give the object another name", other.key)),
            },
            ApplyError::Terminating | ApplyError::Unreadable => Problem::new(Reason::Pending, format!("its {kind} is being deleted, or cannot be read")),
            ApplyError::Contested(_) => Problem::new(Reason::Contested, format!("something else keeps changing its {kind}")),
            ApplyError::Failed(failure) => Problem::new(Reason::Refused, format!("cannot write its {kind}: {failure}")),
        })
    }
}

fn find(offers: &[Offer], wanted: &Wanted) -> Result<Offer, Problem> {
    let is_it = |it: &&Offer| {
        (&it.api, &*it.object, &*it.service)
            == (
                &wanted.source.api,
                &*wanted.object.key.name,
                &*wanted.key.name,
            )
    };
    offers.iter().find(is_it).cloned().ok_or_else(|| {
        let message = "the provider does not list it: the object has no copy there yet, no rule of the Grant names this Service, or the namespace has over 500";
        Problem::new(Reason::Pending, message)
    })
}
