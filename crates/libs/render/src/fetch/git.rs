//! One commit of a Git repository.
//!
//! Over HTTP the branches and tags are read without the program, so a repository at rest costs one
//! request.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use bytes::Bytes;
use kbind_api::packages::GitSource;
use kbind_oci::{Login, Web, digest, shown};
use url::Url;

use super::{highest_tag, unpack};
use crate::program::Program;
use crate::{Error, Files, Inputs, Renderer, Result, fail};

pub struct Commit {
    pub url: String,
    /// It may be abbreviated, or be that of an annotated tag.
    pub id: String,
    /// The branch or tag that has it, if it was chosen by one.
    name: Option<String>,
    host: String,
    login: Login,
    /// A private key, and the keys of the hosts.
    ssh: Option<(String, String)>,
}

impl Commit {
    pub async fn pin(renderer: &Renderer, source: &GitSource, inputs: &Inputs) -> Result<Self> {
        let (url, secret) = (source.url.trim(), source.secret_ref.as_ref());
        let (scheme, host) = locate(url)?;
        let (mut login, mut ssh) = (Login::Anonymous, None);
        if scheme == "ssh" {
            let hosts = inputs
                .text(secret, "ssh-knownhosts")?
                .or(inputs.text(secret, "known_hosts")?);
            let needed = "an ssh URL needs a secretRef with ssh-privatekey and ssh-knownhosts; ssh-keyscan prints the second";
            ssh = Some(
                inputs
                    .text(secret, "ssh-privatekey")?
                    .zip(hosts)
                    .ok_or(Error(needed.into()))?,
            );
        } else {
            login = inputs.login(secret)?;
        }
        let wanted = source.r#ref.trim();
        let mut commit = Self {
            url: url.to_owned(),
            id: wanted.to_owned(),
            name: None,
            host,
            login,
            ssh,
        };
        let is_id = wanted.len() >= 7 && wanted.bytes().all(|byte| byte.is_ascii_hexdigit());
        if is_id && wanted.len() == 40 {
            return Ok(commit);
        }
        let refs = commit.refs(renderer).await?;
        let names = match &source.ref_selection {
            Some(selection) if wanted.is_empty() => {
                let tags = refs
                    .keys()
                    .filter_map(|name| name.strip_prefix("refs/tags/"));
                vec![format!(
                    "refs/tags/{}",
                    highest_tag(selection, tags.map(Into::into).collect())?
                )]
            }
            None if wanted.is_empty() => {
                return fail("git needs a ref, such as origin/main, or a refSelection");
            }
            _ => {
                let branch = wanted.strip_prefix("origin/").unwrap_or(wanted);
                vec![
                    format!("refs/tags/{wanted}"),
                    format!("refs/heads/{branch}"),
                    branch.to_owned(),
                ]
            }
        };
        match names.iter().find_map(|name| refs.get_key_value(name)) {
            Some((name, id)) => (commit.name, commit.id) = (Some(name.clone()), id.clone()),
            None if is_id => {}
            None => return fail(format!("{} has no branch or tag {wanted}", shown(url))),
        }
        Ok(commit)
    }

    /// The ID of each branch and tag. A line has an ID and a name, whether it comes from a smart
    /// server, a plain one or `git ls-remote`.
    async fn refs(&self, renderer: &Renderer) -> Result<BTreeMap<String, String>> {
        let listing = if self.is_http() {
            self.advertisement(renderer).await?.1
        } else {
            self.git(renderer, &self.login)
                .await?
                .run("", &["ls-remote", "--", &self.url])
                .await?
        };
        let entry = |line: &str| {
            let (id, name) = line.split('\0').next()?.split_once([' ', '\t'])?;
            let id = id.get(id.len().checked_sub(40)?..)?;
            id.bytes()
                .all(|byte| byte.is_ascii_hexdigit())
                .then(|| (name.trim().to_owned(), id.to_owned()))
        };
        Ok(String::from_utf8_lossy(&listing)
            .lines()
            .filter_map(entry)
            .collect())
    }

    fn is_http(&self) -> bool {
        self.ssh.is_none() && self.url.starts_with("http")
    }

    async fn advertisement(&self, renderer: &Renderer) -> Result<(Url, Bytes)> {
        let url = format!(
            "{}/info/refs?service=git-upload-pack",
            self.url.trim_end_matches('/')
        );
        renderer.web.locate(&url, &self.login).await
    }

    /// Where git has to go, and its login there. It follows no redirect itself, since that would
    /// take the login to an address that nobody has checked.
    async fn remote(&self, renderer: &Renderer) -> Result<(String, Login)> {
        if !self.is_http() {
            return Ok((self.url.clone(), Login::Anonymous));
        }
        let (found, _) = self.advertisement(renderer).await?;
        let is_same = Url::parse(&self.url).is_ok_and(|url| url.origin() == found.origin());
        let url = found
            .as_str()
            .rsplit_once("/info/refs")
            .map_or(&*self.url, |(base, _)| base);
        Ok((
            url.to_owned(),
            if is_same {
                self.login.clone()
            } else {
                Login::Anonymous
            },
        ))
    }

    pub async fn load(&self, renderer: &Renderer) -> Result<Files> {
        let key = digest(self.ssh.as_ref().map_or("", |(key, _)| key));
        let key = [&*self.url, &self.id, &self.login.fingerprint(), &key];
        unpack(renderer.store.get(&key, self.archive(renderer)).await?).await
    }

    async fn archive(&self, renderer: &Renderer) -> Result<Bytes> {
        let (url, login) = self.remote(renderer).await?;
        let git = self.git(renderer, &login).await?;
        git.run("repository", &["init", "--quiet", "--bare"])
            .await?;
        let fetch = [
            "-c",
            "fetch.unpackLimit=1",
            "fetch",
            "--quiet",
            "--no-tags",
            "--no-auto-gc",
        ];
        let one = [
            "--depth=1",
            "--",
            &url,
            self.name.as_ref().unwrap_or(&self.id),
        ];
        let archive = ["archive", "--format=tar", &self.id];
        if git
            .run("repository", &[&fetch[..], &one].concat())
            .await
            .is_ok()
            && let Ok(tar) = git.run("repository", &archive).await
        {
            return Ok(tar);
        }
        // Not every server sends a single commit, and none finds one by an abbreviation.
        let all = [
            "--",
            &url,
            "+refs/heads/*:refs/heads/*",
            "+refs/tags/*:refs/tags/*",
        ];
        git.run("repository", &[&fetch[..], &all].concat()).await?;
        git.run("repository", &archive).await
    }

    async fn git(&self, renderer: &Renderer, login: &Login) -> Result<Program> {
        if !self.is_http() {
            Web::check_host(&self.host).await?;
        }
        let mut files = Files::default();
        // `git archive` would otherwise leave out or rewrite files as the repository asks.
        files.insert(
            "repository/info/attributes",
            "* -export-ignore -export-subst\n",
        )?;
        if let Some((key, hosts)) = &self.ssh {
            files.insert("key", key.replace('\r', "") + "\n")?;
            files.insert("hosts", hosts.replace('\r', "") + "\n")?;
        }
        let git = Program::new("git", files, renderer.limits).await?.online();
        let (key, hosts) = (git.path("key"), git.path("hosts"));
        let _ = fs::set_permissions(&key, Permissions::from_mode(0o600));
        let ssh = format!(
            "ssh -F /dev/null -i '{}' -o UserKnownHostsFile='{}' -o StrictHostKeyChecking=yes -o IdentitiesOnly=yes -o BatchMode=yes",
            key.display(),
            hosts.display()
        );
        let header = login
            .header()
            .map(|value| format!("Authorization: {value}"));
        let settings = [
            ("http.followRedirects", "false".to_owned()),
            ("http.extraHeader", header.unwrap_or_default()),
        ];
        let mut git = git.env("GIT_CONFIG_COUNT", settings.len().to_string());
        for (index, (name, value)) in settings.into_iter().enumerate() {
            git = git
                .env(&format!("GIT_CONFIG_KEY_{index}"), name)
                .env(&format!("GIT_CONFIG_VALUE_{index}"), value);
        }
        if let Some(roots) = std::env::var_os("SSL_CERT_FILE") {
            git = git.env("GIT_SSL_CAINFO", roots);
        }
        let git = git
            .env("GIT_SSH_COMMAND", ssh)
            .env("GIT_ALLOW_PROTOCOL", "http:https:ssh:git");
        Ok(git
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env("GIT_TERMINAL_PROMPT", "0"))
    }
}

/// The scheme and the host of a URL, which may also be written as `user@host:path`.
fn locate(url: &str) -> Result<(String, String)> {
    let whole = if url.contains("://") {
        url.to_owned()
    } else {
        format!("ssh://{}", url.replacen(':', "/", 1))
    };
    let parsed = Url::parse(&whole)
        .ok()
        .filter(|_| url.contains(':') && !url.contains(['\\', ' ']));
    let parsed = parsed.filter(|url| matches!(url.scheme(), "http" | "https" | "ssh" | "git"));
    let place = parsed.and_then(|url| Some((url.scheme().to_owned(), url.host_str()?.to_owned())));
    place.ok_or_else(|| {
        Error(format!(
            "{:?} is not an https, http, ssh or git URL",
            shown(url)
        ))
    })
}
