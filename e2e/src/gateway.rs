//! A caller of the gateway's HTTP API.

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::{Answer, eventually, http_client};

/// Reads a response, whose body is a string if it is not JSON.
pub async fn answer(response: reqwest::Response) -> Result<Answer> {
    let (code, body) = (response.status().as_u16(), response.text().await?);
    Ok(Answer {
        code,
        body: serde_json::from_str(&body).unwrap_or(body.into()),
    })
}

pub struct Client {
    url: String,
    token: Option<String>,
}

impl Client {
    pub fn new(url: &str, token: Option<&str>) -> Self {
        Self {
            url: url.to_owned(),
            token: token.map(str::to_owned),
        }
    }

    pub fn request(&self, method: &str, path: &str) -> Result<reqwest::RequestBuilder> {
        let request = http_client()?.request(method.parse()?, format!("{}{path}", self.url));
        Ok(self
            .token
            .iter()
            .fold(request, reqwest::RequestBuilder::bearer_auth))
    }

    pub async fn call(&self, method: &str, path: &str, body: &Value) -> Result<Answer> {
        let request = self
            .request(method, path)?
            .header("accept", "application/json");
        answer(
            if body.is_null() {
                request
            } else {
                request.json(body)
            }
            .send()
            .await?,
        )
        .await
    }

    pub async fn get(&self, path: &str) -> Result<Answer> {
        self.call("GET", path, &Value::Null).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Result<Answer> {
        self.call("POST", path, &body).await
    }

    pub async fn bind(&self, request: Value) -> Result<Value> {
        let answer = self.post("/api/bind", request).await?;
        ensure!(answer.code == 200, "bind: {answer:?}");
        Ok(answer.body)
    }

    /// Polls a route until it answers 200 with a body that passes `check`.
    pub async fn until(&self, path: &str, check: impl Fn(&Value) -> bool) -> Result<Value> {
        eventually(path, async || {
            let answer = self.get(path).await?;
            ensure!(answer.code == 200 && check(&answer.body), "{answer:?}");
            Ok(answer.body)
        })
        .await
    }
}
