//! Which Services may be dialled, and at which address. It has no client.
//!
//! A tenant can often shape a Service through its object. So only a cluster IP is dialled, and only
//! that of a Service with a selector, which Kubernetes points at pods of the same namespace.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use k8s_openapi::api::core::v1::ServiceSpec;
use kbind_api::conditions::Reason;
use kbind_api::tunnel::{ObjectRef, Obstacle, Offer, Port};
use kbind_client::Object;
use kbind_client::owners::Owner;

/// The most ports of one Service that are carried.
const MAX_PORTS: usize = 16;

/// What a connection asks for.
pub struct Target {
    pub object: ObjectRef,
    pub service: String,
    pub port: u16,
}

/// What is kept of a Service.
#[derive(PartialEq)]
pub struct Service {
    pub owners: Vec<Owner>,
    /// Its cluster IP and its TCP ports, or why it is never dialled.
    pub shape: Result<(IpAddr, Vec<Port>), &'static str>,
}

impl Service {
    pub fn new(service: &Object) -> Self {
        Self {
            owners: Owner::all_of(service),
            shape: shape(service.parse_field("spec").unwrap_or_default()),
        }
    }
}

fn shape(spec: ServiceSpec) -> Result<(IpAddr, Vec<Port>), &'static str> {
    if spec.type_.as_deref() == Some("ExternalName") {
        return Err("it is of the type ExternalName, which could lead anywhere");
    }
    if spec.selector.is_none_or(|selector| selector.is_empty()) {
        return Err("it has no selector, so it could lead anywhere");
    }
    let address = spec.cluster_ip.and_then(|text| text.parse().ok());
    let address = address.ok_or("it is headless, and only a cluster IP is dialled")?;
    let ports = spec.ports.into_iter().flatten();
    let ports = ports.filter(|port| port.protocol.as_deref().is_none_or(|it| it == "TCP"));
    let ports = ports.take(MAX_PORTS).filter_map(|port| {
        Some(Port {
            name: port.name.unwrap_or_default(),
            port: port.port.try_into().ok()?,
        })
    });
    match ports.collect::<Vec<_>>() {
        ports if ports.is_empty() => Err("it has no TCP port"),
        ports => Ok((address, ports)),
    }
}

/// All that one Grant names in one namespace, by API, object and Service. An entry has an address
/// if it may be dialled.
#[derive(Default, PartialEq)]
pub struct Table(BTreeMap<[String; 3], (Offer, Option<IpAddr>)>);

/// How a Service stands, as far as its owners and its pods go.
pub struct Standing {
    /// Why it is not the object's.
    pub foreign: Option<String>,
    /// Why a connection is likely to fail. It is tried all the same.
    pub unreachable: Option<String>,
}

impl Table {
    pub fn add(&mut self, [api, object, name]: [&str; 3], found: Option<(&Service, Standing)>) {
        let problem = |reason: Reason, message: &str| {
            Some(Obstacle {
                reason: reason.to_string(),
                message: message.to_owned(),
            })
        };
        let refusal = |why: &str| {
            problem(
                Reason::ServiceRefused,
                &format!("the provider does not carry it: {why}"),
            )
        };
        let (problem, reach) = match found {
            None => (
                problem(Reason::Pending, "it does not exist at the provider"),
                None,
            ),
            Some((
                _,
                Standing {
                    foreign: Some(why), ..
                },
            )) => (refusal(&why), None),
            Some((
                Service {
                    shape: Err(why), ..
                },
                _,
            )) => (refusal(why), None),
            Some((
                Service {
                    shape: Ok(reach), ..
                },
                Standing { unreachable, .. },
            )) => (
                unreachable.and_then(|why| problem(Reason::ServiceUnreachable, &why)),
                Some(reach.clone()),
            ),
        };
        let (address, ports) = reach.unzip();
        let offer = Offer {
            api: api.to_owned(),
            object: object.to_owned(),
            service: name.to_owned(),
            ports: ports.unwrap_or_default(),
            problem,
        };
        self.0
            .insert([api, object, name].map(str::to_owned), (offer, address));
    }

    pub fn offers(&self) -> impl ExactSizeIterator<Item = &Offer> {
        self.0.values().map(|(offer, _)| offer)
    }

    /// Where to dial, or why not.
    pub fn address(&self, target: &Target) -> Result<SocketAddr, String> {
        let Target {
            object,
            service,
            port,
        } = target;
        let key = [&object.api, &object.name, service].map(String::clone);
        let why = match self.0.get(&key) {
            None => "its object is gone, or no rule of your Grant names it".to_owned(),
            Some((offer, Some(address))) if offer.ports.iter().any(|it| it.port == *port) => {
                return Ok(SocketAddr::new(*address, *port));
            }
            Some((_, Some(_))) => format!("it declares no TCP port {port}"),
            Some((offer, None)) => offer.problem.iter().map(|it| &*it.message).collect(),
        };
        Err(format!("the Service {service:.63} is refused: {why}"))
    }
}
