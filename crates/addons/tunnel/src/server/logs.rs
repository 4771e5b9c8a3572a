//! The logs of the pods that a Grant's rules select for one object. Each line begins with its pod
//! and its container.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Duration;

use futures::TryStreamExt;
use http_body_util::BodyExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use kbind_api::core::LogRule;
use kbind_api::tunnel::{MAX_LOG_LINES, ObjectRef};
use kbind_client::{Api, Failure, Key, Object, rest};
use kbind_jsonpath::Template;
use kbind_service::Service;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::io::StreamReader;

use super::access::Access;
use crate::claims::Claims;
use crate::sources::Apis;

/// A longer line loses its end.
const MAX_LINE: u64 = 16 << 10;
const MAX_CONTAINERS: usize = 32;
/// How often new pods and restarted containers are looked for.
const RELIST: Duration = Duration::from_secs(2);

pub struct Logs<'a> {
    pub service: &'a Service,
    pub access: &'a Access,
    pub apis: &'a Apis,
    pub claims: &'a Claims,
    pub object: &'a ObjectRef,
}

/// One run of a container. A restart makes another.
struct Container {
    pod: Key,
    name: String,
    is_running: bool,
}

impl Logs<'_> {
    pub async fn write(
        &self,
        pipe: &mut (impl AsyncWrite + Unpin),
        lines: u32,
        follow: bool,
    ) -> Result<(), String> {
        let (sender, mut receiver) = mpsc::channel::<String>(16);
        let forward = async {
            while let Some(line) = receiver.recv().await {
                pipe.write_all(line.as_bytes())
                    .await
                    .map_err(|error| error.to_string())?;
            }
            Ok(())
        };
        let read = Box::pin(self.read(sender, lines.min(MAX_LOG_LINES), follow));
        tokio::try_join!(read, forward).map(drop)
    }

    fn rules(&self) -> Result<Vec<LogRule>, String> {
        let ObjectRef { namespace, api, .. } = self.object;
        let spec = &self.access.grant_in(self.claims, namespace)?.spec;
        let is_granted = spec.apis.iter().any(|it| it.name == *api);
        let rules = spec
            .logs
            .iter()
            .filter(|rule| is_granted && rule.api == *api);
        match rules.cloned().collect::<Vec<_>>() {
            rules if rules.is_empty() => Err(format!(
                "your Grant has no rule for the logs of {api:.253}; if its Export has one now, bind again"
            )),
            rules => Ok(rules),
        }
    }

    async fn selectors(&self, rules: &[LogRule]) -> Result<Vec<String>, String> {
        let ObjectRef {
            namespace,
            api,
            name,
        } = self.object;
        let missing = || format!("the provider has no {api:.253} named {name:.253}");
        let resource = self.apis.resource(api).ok_or_else(missing)?;
        let objects = Api::new(&self.service.client, &resource, "");
        let object = objects.get::<Object>(&Key::new(namespace, name)).await;
        let object = object.map_err(|it| cannot("read the object", &it))?;
        let value = object.ok_or_else(missing)?.to_value();
        let selectors = rules
            .iter()
            .filter_map(|rule| Template::parse(&rule.selector).ok()?.render(&value).ok());
        // An empty selector would select every pod.
        Ok(selectors
            .map(|it| it.trim().to_owned())
            .filter(|it| !it.is_empty())
            .collect())
    }

    /// By the ID of each run.
    async fn containers(
        &self,
        pods: &Api,
        selectors: &[String],
    ) -> Result<BTreeMap<(Key, String), Container>, String> {
        let mut all = BTreeMap::new();
        for selector in selectors {
            let query = pods.query(&self.object.namespace).labels(selector);
            let listed = pods.list_page::<Object>(&query, MAX_CONTAINERS, "").await;
            for pod in listed.map_err(|it| cannot("list the pods", &it))?.0 {
                let status: PodStatus = pod.parse_status().unwrap_or_default();
                let statuses = [status.init_container_statuses, status.container_statuses];
                all.extend(statuses.into_iter().flatten().flatten().filter_map(|it| {
                    let container = Container {
                        pod: pod.key.clone(),
                        name: it.name,
                        is_running: it.state.is_some_and(|state| state.running.is_some()),
                    };
                    Some(((pod.key.clone(), it.container_id?), container))
                }));
            }
        }
        Ok(all.into_iter().take(MAX_CONTAINERS).collect())
    }

    async fn read(
        &self,
        sender: mpsc::Sender<String>,
        lines: u32,
        follow: bool,
    ) -> Result<(), String> {
        let rules = self.rules()?;
        let selectors = self.selectors(&rules).await?;
        let client = self
            .service
            .separate_client()
            .map_err(|it| it.to_string())?;
        // A reader that has stalled would hold up the lists on its own connection.
        let (pods, logs) = (
            Api::of::<Pod>(&self.service.client, ""),
            Api::of::<Pod>(&client, ""),
        );
        let mut containers = self.containers(&pods, &selectors).await?;
        if containers.is_empty() && !follow {
            return Err("it has no pod that has started".to_owned());
        }
        let (mut readers, mut reading) = (JoinSet::new(), BTreeSet::new());
        // The time of the last line of each run whose log has ended.
        let (mut read_until, mut tail) = (BTreeMap::new(), lines);
        loop {
            read_until.retain(|id, _| containers.contains_key(id));
            for (id, container) in containers {
                let after = read_until.get(&id).copied();
                if (after.is_some() && !container.is_running) || !reading.insert(id.clone()) {
                    continue;
                }
                let copy = container.copy(logs.clone(), (tail, after), follow, sender.clone());
                if follow {
                    readers.spawn(async move { (id, copy.await) });
                } else {
                    copy.await;
                }
            }
            if !follow {
                return Ok(());
            }
            tokio::time::sleep(RELIST).await;
            while let Some(Ok((id, last))) = readers.try_join_next() {
                reading.remove(&id);
                read_until.insert(id, last);
            }
            if self.rules()? != rules {
                return Err("your Grant's rules for logs have changed".to_owned());
            }
            (containers, tail) = (self.containers(&pods, &selectors).await?, MAX_LOG_LINES);
        }
    }
}

impl Container {
    /// Sends the last `tail` lines, or those `after` a time, and gives the time that it has reached.
    /// A log that cannot be read gets a line that says so, and costs no other container its own.
    async fn copy(
        self,
        pods: Api,
        (tail, after): (u32, Option<Timestamp>),
        follow: bool,
        sender: mpsc::Sender<String>,
    ) -> Timestamp {
        let (prefix, began) = (
            format!("[{}/{}]", self.pod.name, self.name),
            Timestamp::now(),
        );
        let since = after.map(|time| format!("&sinceTime={time:.0}"));
        let path = format!(
            "{}/log?container={}&timestamps=true&tailLines={tail}&follow={follow}{}",
            pods.path(&self.pod),
            rest::escape(&self.name),
            since.unwrap_or_default()
        );
        let mut last = after;
        let read = async {
            let answer = rest::open(pods.client(), &path, "*/*")
                .await
                .map_err(io::Error::other)?;
            let mut body = StreamReader::new(
                answer
                    .into_body()
                    .into_data_stream()
                    .map_err(io::Error::other),
            );
            while let Some(line) = next_line(&mut body).await? {
                let stamped = line.split_once(' ');
                let stamped =
                    stamped.and_then(|(time, text)| Some((Some(time.parse().ok()?), text)));
                let (time, text) = stamped.unwrap_or((None, &line));
                if time.is_none() || time > after {
                    last = last.max(time);
                    // A failure means that this task is being ended.
                    let _ = sender.send(format!("{prefix} {text}\n")).await;
                }
            }
            io::Result::Ok(())
        };
        let outcome = read.await;
        if let (Err(error), None) = (&outcome, after) {
            let _ = sender
                .send(format!(
                    "{prefix} the tunnel server cannot read this log to its end: {error}\n"
                ))
                .await;
        }
        last.unwrap_or(began)
    }
}

async fn next_line(body: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Option<String>> {
    let (mut line, mut rest) = (Vec::new(), Vec::new());
    let mut read = async |into: &mut Vec<u8>| {
        let count = body.take(MAX_LINE).read_until(b'\n', into).await;
        count.map(|count| count > 0 && !into.ends_with(b"\n"))
    };
    let mut goes_on = read(&mut line).await?;
    while goes_on {
        rest.clear();
        goes_on = read(&mut rest).await?;
    }
    let text = String::from_utf8_lossy(&line);
    Ok((!line.is_empty()).then(|| text.trim_end_matches(['\r', '\n']).to_owned()))
}

fn cannot(what: &str, failure: &Failure) -> String {
    format!("the tunnel server cannot {what}: {failure}")
}
