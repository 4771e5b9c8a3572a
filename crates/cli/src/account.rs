//! `login`, `logout` and `whoami`.

mod browser;
mod config;
mod device;

use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use clap::Args;
use config::Config;
use jiff::Timestamp;
use kbind_api::gateway::{AUTH_OIDC, Me, Provider, paths};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use crate::failure::{Failure, Result};
use crate::gateway::{Address, Gateway};
use crate::input;
use crate::options::{Global, Output};
use crate::screen::{self, Page, text};

const TOKEN_VARIABLE: &str = "KBIND_TOKEN";

#[derive(Args)]
pub struct Login {
    /// The provider's gateway; by default the one of the last login
    #[arg(value_name = "URL")]
    url: Option<String>,
    /// Print the login link, and do not open a browser
    #[arg(long, group = "method")]
    no_browser: bool,
    /// Show a code to enter on another device, as over SSH
    #[arg(long, group = "method")]
    device: bool,
    /// Use a token of the provider's cluster, or - to read it from standard input
    #[arg(long, group = "method")]
    token: Option<String>,
}

impl Login {
    pub async fn run(self, global: &Global) -> Result<()> {
        // A damaged file is reported before anyone types a password.
        let config = Config::load()?;
        let address = match &self.url {
            Some(url) => Address::parse(url)?,
            None => address(global)?,
        };
        if address.is_exposed() {
            screen::warn(&format!(
                "{address} is plain HTTP: others on the network can read your token"
            ));
        }
        let gateway = Gateway::new(address.clone(), config.authority(&address), global)?;
        let provider: Provider = gateway.get(paths::PROVIDER).await?;
        let token = match self.token {
            Some(token) if token == "-" => input::bytes(Path::new("-"))?,
            Some(token) => token.into_bytes(),
            None if !provider
                .auth_methods
                .iter()
                .any(|method| method == AUTH_OIDC) =>
            {
                return Err(Failure::new(format!("{} has no browser login", provider.name)).next(format!(
                    "Log in with a token of the provider's cluster: `kbind login {} --token TOKEN`.",
                    gateway.address
                )));
            }
            None if self.device => device::login(&gateway, global.timeout).await?.into_bytes(),
            None => browser::login(&gateway, !self.no_browser, global.timeout)
                .await?
                .into_bytes(),
        };
        let token = bearer(&token)?;
        let gateway = gateway.with_token(
            token.clone(),
            "Check the token: it may have expired, or be for another cluster.",
        );
        let me: Me = gateway.get(paths::ME).await?;
        let authority = gateway.authority.as_deref();
        Config::edit(|config| config.remember(&address, token.expose_secret(), authority))?;
        let who = me.display_name.unwrap_or(me.subject);
        screen::done(&format!("Logged in to {} as {who}", provider.name));
        if variable_token().is_some() {
            screen::warn(&format!(
                "{TOKEN_VARIABLE} is set, and is used in place of this login"
            ));
        }
        screen::note("See what it offers with `kbind catalog`");
        Ok(())
    }
}

/// Ends the saved login at the gateway. A failure keeps it saved, so that it can be tried again.
async fn end_login(address: &Address, token: SecretString, global: &Global) -> Result<()> {
    let gateway = Gateway::new(address.clone(), Config::load()?.authority(address), global)?;
    let gateway = gateway.with_token(token, "");
    match gateway.delete(paths::SESSION).await {
        Err(failure) if failure.is(404) || failure.is(405) || failure.is(409) => {
            screen::note(
                "The gateway cannot end this token, so a copy of it works until it expires",
            );
            Ok(())
        }
        Err(failure) if !failure.is(401) && !failure.is(403) => {
            Err(failure.next("To forget the login without ending it, pass --local."))
        }
        _ => Ok(()),
    }
}

pub async fn logout(is_local: bool, global: &Global) -> Result<()> {
    let address = address(global)?;
    let saved = Config::load()?.token(&address).map(bearer);
    let was_saved = saved.is_some();
    if let Some(Ok(token)) = saved.filter(|_| !is_local) {
        end_login(&address, token, global).await?;
    }
    if was_saved && Config::edit(|config| config.forget(&address))? {
        screen::done(&format!(
            "Logged out of {address}. Bound services keep syncing"
        ));
    } else {
        screen::note(&format!("You were not logged in to {address}"));
    }
    if variable_token().is_some() {
        screen::warn(&format!("{TOKEN_VARIABLE} is still set"));
    }
    Ok(())
}

pub async fn whoami(output: &Output, global: &Global) -> Result<()> {
    let gateway = session(global)?;
    let me: Me = gateway.get(paths::ME).await?;
    if let Some(format) = output.format {
        let mut me = json!(me);
        me["server"] = gateway.address.to_string().into();
        return screen::data(format, &me);
    }
    let left = gateway.token().and_then(seconds_left);
    Page::data()
        .fields(
            "",
            &[
                ("Gateway", gateway.address.to_string()),
                ("Name", me.display_name.unwrap_or_default()),
                ("Subject", me.subject),
                ("Groups", me.groups.join(", ")),
                (
                    "Role",
                    if me.admin {
                        "admin".into()
                    } else {
                        String::new()
                    },
                ),
                (
                    "Expires",
                    left.map(|left| format!("in {}", text::span(left)))
                        .unwrap_or_default(),
                ),
            ],
        )
        .print()
}

/// The gateway that the user means, with their token.
pub fn session(global: &Global) -> Result<Gateway> {
    let address = address(global)?;
    if let Some(token) = variable_token() {
        let gateway = Gateway::new(address, None, global)?;
        let next =
            format!("Put a fresh token into {TOKEN_VARIABLE}, or unset it to use your login.");
        return Ok(gateway.with_token(bearer(&token)?, &next));
    }
    let config = Config::load()?;
    let gateway = Gateway::new(address.clone(), config.authority(&address), global)?;
    let login = format!("`kbind login {address}`");
    match config.token(&gateway.address) {
        Some(token) => {
            Ok(gateway.with_token(bearer(token)?, &format!("Log in again with {login}.")))
        }
        None => Err(
            Failure::new(format!("you are not logged in to {}", gateway.address))
                .next(format!("Run {login}.")),
        ),
    }
}

/// Whether the user has named a gateway, now or by logging in.
pub fn has_gateway(global: &Global) -> Result<bool> {
    Ok(server(global)?.is_some())
}

fn server(global: &Global) -> Result<Option<String>> {
    match global.server.clone().filter(|server| !server.is_empty()) {
        Some(server) => Ok(Some(server)),
        None => Ok(Config::load()?.server.filter(|server| !server.is_empty())),
    }
}

fn address(global: &Global) -> Result<Address> {
    let Some(server) = server(global)? else {
        return Err(Failure::new("you are not logged in")
            .next("Run `kbind login URL` with the URL of your provider's gateway."));
    };
    Address::parse(&server)
}

fn variable_token() -> Option<String> {
    std::env::var(TOKEN_VARIABLE)
        .ok()
        .filter(|token| !token.is_empty())
}

/// A token as people paste it, made fit for a header.
fn bearer(token: impl AsRef<[u8]>) -> Result<SecretString> {
    let token = kbind_text::yaml::text(token.as_ref()).unwrap_or_default();
    let token = token.trim();
    let token = token.strip_prefix("Bearer ").unwrap_or(token);
    if token.is_empty() || !token.chars().all(|c| c.is_ascii_graphic()) {
        return Err(
            Failure::new("the token is empty, or has spaces or line breaks in it")
                .next("Give the token alone, as `kubectl create token` prints it."),
        );
    }
    Ok(token.into())
}

/// How long a token says that it lasts. Nothing is verified.
pub fn seconds_left(token: &SecretString) -> Option<i64> {
    let claims = BASE64_URL_SAFE_NO_PAD
        .decode(token.expose_secret().split('.').nth(1)?)
        .ok()?;
    let expiry = serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_i64()?;
    Some(expiry.saturating_sub(Timestamp::now().as_second()))
}
