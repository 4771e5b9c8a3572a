//! `port-forward`.

use std::net::Ipv4Addr;

use clap::Args;
use futures::stream::FuturesUnordered;
use futures::{StreamExt, TryStreamExt};
use kbind_api::tunnel::{Offer, Request};
use tokio::net::{TcpListener, TcpStream};

use super::session::{Session, unreachable};
use super::target::{Located, Need, Target};
use crate::account;
use crate::failure::{Failure, Result};
use crate::options::{self, Global};
use crate::screen::{self, text};

#[derive(Args)]
pub struct PortForward {
    #[command(flatten)]
    target: Target,
    /// The Service's port, if it has several. The one here is the same, unless LOCAL names another, or is 0 for any
    #[arg(value_name = "[LOCAL:]PORT", value_parser = ports)]
    ports: Option<(u16, u16)>,
    /// Which of the object's Services, if several have that port
    #[arg(long, value_name = "NAME", value_parser = options::name)]
    service: Option<String>,
}

fn ports(text: &str) -> Result<(u16, u16), &'static str> {
    let (local, remote) = text.split_once(':').unwrap_or((text, text));
    // kubectl writes any port as nothing.
    let local = if local.is_empty() {
        Some(0)
    } else {
        local.parse().ok()
    };
    local
        .zip(remote.parse().ok().filter(|port| *port > 0))
        .ok_or("give a port from 1 to 65535, as in 5432 or 15432:5432")
}

impl PortForward {
    pub async fn run(self, global: &Global) -> Result<()> {
        let gateway = account::session(global)?;
        let copy = self.target.locate(&gateway, Need::Services, global).await?;
        let session = Session::start(&gateway, &copy.grant).await?;
        let (service, port) = self.choose(&copy, &offers(&session, &copy).await?)?;
        let local = self.ports.map_or(port, |(local, _)| local);
        let unusable = |error: std::io::Error| {
            Failure::new(format!("cannot listen on 127.0.0.1:{local}: {error}"))
                .next(format!("Choose another port here, or any with 0:{port}."))
        };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, local))
            .await
            .map_err(unusable)?;
        let (address, title) = (listener.local_addr().map_err(unusable)?, copy.title());
        screen::print(
            &(text::clean(&format!(
                "Forwarding from {address} to {service}:{port}, for {title}"
            )) + "\n"),
        )?;
        let request = Request::Connect {
            object: copy.object,
            service,
            port,
        }
        .to_json();
        let serve = async {
            let mut open = FuturesUnordered::new();
            loop {
                tokio::select! {
                    accepted = listener.accept() => open.push(carry(&session, &request, accepted.map_err(unusable)?.0)),
                    Some(()) = open.next() => {}
                }
            }
        };
        session.during(global, serve).await
    }

    fn choose(&self, copy: &Located, offers: &[Offer]) -> Result<(String, u16)> {
        let (title, asked) = (copy.title(), self.ports.map(|(_, port)| port));
        let all = offers
            .iter()
            .flat_map(|offer| offer.ports.iter().map(move |it| (offer, it.port)));
        let is_meant = |(offer, port): &(&Offer, u16)| {
            asked.is_none_or(|it| it == *port)
                && self.service.iter().all(|name| *name == offer.service)
        };
        let failure = match all.filter(is_meant).collect::<Vec<_>>()[..] {
            [(offer, port)] => {
                if let Some(problem) = &offer.problem {
                    screen::warn(&format!("{}: {}", offer.service, problem.message));
                }
                return Ok((offer.service.clone(), port));
            }
            [] if offers.is_empty() => {
                Failure::new(format!("no rule of your Grant names a Service for {title}"))
                    .next("`kbind catalog` shows what a service offers.")
            }
            [] => {
                let name = self
                    .service
                    .as_ref()
                    .map(|it| format!(" {it}"))
                    .unwrap_or_default();
                let port = asked.map_or(" that can be reached".to_owned(), |it| {
                    format!(" with the port {it}")
                });
                Failure::new(format!("{title} has no Service{name}{port}"))
            }
            _ => Failure::new(format!("{title} has several Services or ports"))
                .next("Give the port, and --service if several have it."),
        };
        Err(offers.iter().fold(
            failure,
            |failure,
             Offer {
                 service,
                 ports,
                 problem,
                 ..
             }| {
                let numbers: Vec<_> = ports.iter().map(|it| it.port.to_string()).collect();
                failure.next(match problem.as_ref().filter(|_| ports.is_empty()) {
                    Some(problem) => format!("Its Service {service}: {}.", problem.message),
                    None => format!("Its Service {service} has {}.", numbers.join(", ")),
                })
            },
        ))
    }
}

async fn offers(session: &Session, copy: &Located) -> Result<Vec<Offer>> {
    let (slot, namespace) = (session.slot().await?, copy.object.namespace.clone());
    let mut lines = kbind_client::tunnel::lines(slot.link(), &Request::Services { namespace });
    let line = lines
        .try_next()
        .await
        .map_err(|error| unreachable(&error))?;
    let mut offers: Vec<Offer> =
        serde_json::from_str(&line.unwrap_or_default()).map_err(|error| unreachable(&error))?;
    offers.retain(|it| (&it.api, &it.object) == (&copy.object.api, &copy.object.name));
    Ok(offers)
}

async fn carry(session: &Session, request: &str, socket: TcpStream) {
    // This fails only if the client has gone, which the first read shows too.
    let _ = kbind_link::prepare(&socket);
    let cause = match session.slot().await {
        Ok(slot) => match slot.link().open(request.to_owned(), socket).await {
            Ok(()) | Err(kbind_link::Error::Socket(_)) => return,
            Err(error) => error.to_string(),
        },
        Err(failure) => failure.cause,
    };
    screen::warn(&format!("A connection has failed: {cause}"));
}
