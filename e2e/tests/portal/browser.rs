//! Real Chromium, driven through chromedriver. It can resolve no host but 127.0.0.1.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use fantoccini::{Client, ClientBuilder, Locator, elements::Element};
use hyper_util::client::legacy::connect::HttpConnector;
use kbind_e2e::{Process, eventually, free_port, http_client, scratch_dir, skip};
use serde_json::{Value, json};

/// One browser with a profile of its own. Elements are named by CSS selector, and waited for.
pub struct Browser {
    pub page: Client,
    /// The WebDriver session's URL, for Chromium's own commands.
    session: String,
    downloads: PathBuf,
    _driver: Process,
}

impl Browser {
    /// `None` after naming the test as skipped, where there is no chromedriver.
    pub async fn start() -> Result<Option<Self>> {
        if Command::new("chromedriver")
            .arg("--version")
            .output()
            .is_err()
        {
            return skip("chromedriver is not installed").map(|()| None);
        }
        let (dir, port) = (scratch_dir("browser")?, free_port()?);
        let (url, downloads) = (format!("http://127.0.0.1:{port}"), dir.join("downloads"));
        let mut command = Command::new("chromedriver");
        command
            .arg(format!("--port={port}"))
            .env("TMPDIR", &dir)
            .env("HOME", &dir);
        let mut driver = Process::spawn(&command, dir.join("log"))?;
        let status = async || Ok(http_client()?.get(format!("{url}/status")).send().await?);
        driver.until("chromedriver", status).await?;

        let capabilities = json!({
            "goog:loggingPrefs": {"browser": "ALL", "performance": "ALL"},
            "goog:chromeOptions": {
                "args": [
                    "--headless", "--disable-gpu", "--disable-dev-shm-usage", "--no-proxy-server", "--window-size=1280,900",
                    // Its sandbox does not start as root or in a container, and it loads only our pages.
                    "--no-sandbox",
                    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
                ],
                "prefs": {"download.default_directory": downloads},
            },
        });
        let page = ClientBuilder::new(HttpConnector::new())
            .capabilities(serde_json::from_value(capabilities)?)
            .connect(&url)
            .await?;
        let session = format!(
            "{url}/session/{}",
            page.session_id().await?.context("no session")?
        );
        Ok(Some(Self {
            page,
            session,
            downloads,
            _driver: driver,
        }))
    }

    async fn command(&self, path: &str, body: Value) -> Result<Value> {
        let response = http_client()?
            .post(format!("{}/{path}", self.session))
            .json(&body)
            .send()
            .await?;
        Ok(response.error_for_status()?.json::<Value>().await?["value"].take())
    }

    async fn devtools(&self, method: &str, params: Value) -> Result<Value> {
        self.command("goog/cdp/execute", json!({"cmd": method, "params": params}))
            .await
    }

    pub async fn open(&self, url: &str) -> Result<()> {
        Ok(self.page.goto(url).await?)
    }

    pub async fn script(&self, body: &str) -> Result<Value> {
        Ok(self.page.execute(body, Vec::new()).await?)
    }

    /// Tries `act` on an element until it works: pages load parts and replace them.
    async fn on<T>(&self, selector: &str, act: impl AsyncFn(Element) -> Result<T>) -> Result<T> {
        let outcome = eventually(selector, async || {
            act(self.page.find(Locator::Css(selector)).await?).await
        })
        .await;
        match outcome {
            Ok(value) => Ok(value),
            Err(error) => Err(error.context(format!(
                "the page says: {:.3000}",
                self.script("return document.body.innerText")
                    .await?
                    .to_string()
            ))),
        }
    }

    pub async fn click(&self, selector: &str) -> Result<()> {
        self.on(selector, async |element| Ok(element.click().await?))
            .await
    }

    /// Replaces a control's text by typing.
    pub async fn fill(&self, selector: &str, text: &str) -> Result<()> {
        self.on(selector, async |element| {
            element.clear().await?;
            Ok(element.send_keys(text).await?)
        })
        .await
    }

    /// Waits until the element shows these words, and returns all that it shows.
    pub async fn sees(&self, selector: &str, words: &str) -> Result<String> {
        self.on(selector, async |element| {
            let text = element.text().await?;
            ensure!(text.contains(words), "no {words:?} in {text:.2000}");
            Ok(text)
        })
        .await
    }

    /// Waits for a file to be downloaded.
    pub async fn downloaded(&self, name: &str) -> Result<PathBuf> {
        let path = self.downloads.join(name);
        eventually(&format!("the download {name}"), async || {
            ensure!(path.metadata()?.len() > 0, "it is empty");
            Ok(path.clone())
        })
        .await
    }

    /// Sets the window's size in CSS pixels and the system's colour scheme.
    pub async fn emulate(&self, width: u64, height: u64, scheme: &str) -> Result<()> {
        let size =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", size)
            .await?;
        let media = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.devtools("Emulation.setEmulatedMedia", media)
            .await
            .map(drop)
    }

    pub async fn screenshot(&self, path: &Path) -> Result<()> {
        Ok(std::fs::write(path, self.page.screenshot().await?)?)
    }

    /// What has gone wrong since the last call: warnings and errors in the console, and requests
    /// to any other origin than these.
    pub async fn complaints(&self, origins: &[&str]) -> Result<Vec<String>> {
        let log = async |kind| {
            Ok::<Vec<Value>, anyhow::Error>(serde_json::from_value(
                self.command("se/log", json!({"type": kind})).await?,
            )?)
        };
        let console = log("browser")
            .await?
            .into_iter()
            .filter(|line| line["level"] == "SEVERE" || line["level"] == "WARNING");
        let mut complaints: Vec<_> = console.map(|line| line["message"].to_string()).collect();
        let mut requests = 0;
        for line in log("performance").await? {
            let event: Value = serde_json::from_str(line["message"].as_str().unwrap_or_default())?;
            let url = event["message"]["params"]["request"]["url"]
                .as_str()
                .unwrap_or_default();
            if url.starts_with("http") {
                requests += 1;
                if !origins
                    .iter()
                    .any(|origin| url.starts_with(&format!("{origin}/")))
                {
                    complaints.push(format!("a request to {url}"));
                }
            }
        }
        ensure!(requests > 0, "the browser reported no request at all");
        Ok(complaints)
    }
}
