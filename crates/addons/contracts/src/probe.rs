//! One HTTP request to an endpoint of a target Service.
//!
//! It goes to an address that the API server gives for the Service, and never to a name: DNS could
//! still hold the `ExternalName` that the Service was a moment ago.

use std::fmt;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use k8s_openapi::api::discovery::v1::EndpointSlice;
use kbind_api::contracts::Probed;
use kbind_api::names::manager::CONTRACTS;
use kbind_client::failure::causes;
use kbind_client::{Api, Key};
use reqwest::header::HOST;
use reqwest::{Client, redirect};
use url::Url;

use crate::caches::OBSERVATION_FAILED;
use crate::observed::Address;

const TIMEOUT: Duration = Duration::from_secs(5);
pub const CONNECTION_FAILED: &str = "ConnectionFailed";

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Probe {
    pub service: Key,
    pub address: Address,
    pub port: i32,
    /// It begins with a slash.
    pub path: String,
    /// A metrics endpoint must answer 200 with a body. For health, 200 to 399 will do.
    pub needs_body: bool,
    /// The Service's version and the workload's ready replicas. A change makes a new question.
    pub epoch: (String, i32),
}

/// A probe that has not passed.
#[derive(Clone)]
pub struct Miss {
    pub reason: &'static str,
    pub probed: Probed,
}

impl Probe {
    fn host(&self) -> String {
        format!(
            "{}.{}.svc:{}",
            self.service.name, self.service.namespace, self.port
        )
    }

    /// Its failure before any answer.
    pub fn miss(&self, reason: &'static str, error: impl Into<String>) -> Miss {
        Miss {
            reason,
            probed: Probed {
                url: self.to_string(),
                error: error.into(),
                ..Probed::default()
            },
        }
    }
}

impl fmt::Display for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "http://{}{}", self.host(), self.path)
    }
}

pub struct Prober {
    client: Client,
    slices: Api,
}

impl Prober {
    pub fn new(cluster: &kube::Client) -> reqwest::Result<Self> {
        let client = Client::builder()
            .user_agent(CONTRACTS)
            .no_proxy()
            .redirect(redirect::Policy::none())
            .pool_max_idle_per_host(0)
            .timeout(TIMEOUT);
        Ok(Self {
            client: client.build()?,
            slices: Api::of::<EndpointSlice>(cluster, CONTRACTS),
        })
    }

    pub async fn run(&self, probe: &Probe) -> Result<Probed, Miss> {
        let ip = match probe.address {
            Address::ClusterIp(ip) => ip,
            _ => self.ready_pod(probe).await?,
        };
        let failed = |error: reqwest::Error| match error {
            _ if error.is_timeout() => {
                probe.miss(CONNECTION_FAILED, format!("no answer within {TIMEOUT:?}"))
            }
            _ => probe.miss(CONNECTION_FAILED, causes(&error.without_url())),
        };
        let url = Url::parse(&probe.to_string())
            .ok()
            .and_then(|mut url| url.set_ip_host(ip).ok().map(|()| url));
        let url = url.ok_or_else(|| probe.miss(CONNECTION_FAILED, "the path makes no URL"))?;
        let began = Instant::now();
        let mut response = self
            .client
            .get(url)
            .header(HOST, probe.host())
            .send()
            .await
            .map_err(failed)?;
        let code = response.status().as_u16();
        let (reason, error) = match (probe.needs_body, code) {
            // The first piece of the body is all that is read.
            (true, 200) if response.chunk().await.map_err(failed)?.is_none() => {
                ("EmptyResponse", "the answer has no body".into())
            }
            (true, 200) | (false, 200..=399) => ("", String::new()),
            _ => (
                "InvalidStatusCode",
                format!("the answer is {}", response.status()),
            ),
        };
        let probed = Probed {
            url: probe.to_string(),
            reachable: true,
            status_code: Some(code.into()),
            latency_ms: began.elapsed().as_millis().try_into().ok(),
            error,
        };
        if reason.is_empty() {
            Ok(probed)
        } else {
            Err(Miss { reason, probed })
        }
    }

    /// One of the addresses that the name of a headless Service leads to.
    async fn ready_pod(&self, probe: &Probe) -> Result<IpAddr, Miss> {
        let Key { namespace, name } = &probe.service;
        let query = self
            .slices
            .query(namespace)
            .labels(format!("kubernetes.io/service-name={name}"));
        let slices = self.slices.list::<EndpointSlice>(&query).await;
        let slices =
            slices.map_err(|failure| probe.miss(OBSERVATION_FAILED, failure.to_string()))?;
        // Only these types are validated, so that no address is on loopback or link-local.
        let slices = slices
            .into_iter()
            .filter(|it| matches!(it.address_type.as_str(), "IPv4" | "IPv6"));
        let mut endpoints = slices
            .flat_map(|it| it.endpoints)
            .filter(|it| it.conditions.as_ref().and_then(|it| it.ready) != Some(false));
        let found = endpoints.find_map(|it| it.addresses.first()?.parse().ok());
        found.ok_or_else(|| probe.miss(CONNECTION_FAILED, "the Service has no ready pod"))
    }
}
