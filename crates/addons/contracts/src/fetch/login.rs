//! The three forms of a pull secret.

use k8s_openapi::api::core::v1::Secret;
use kbind_api::contracts::Issue;
use kbind_client::{Api, Key};
use kbind_oci::{Login, Logins, Reference};

use super::SECRET_PATH;
use crate::checks::UNOBSERVED;

const TYPES: [&str; 3] = [
    "Opaque",
    "kubernetes.io/basic-auth",
    "kubernetes.io/dockerconfigjson",
];

pub async fn read(secrets: &Api, key: &Key, image: &Reference) -> Result<Login, Issue> {
    let invalid = |why: &str| {
        Issue::new(
            "INVALID_PULL_SECRET",
            SECRET_PATH,
            format!("Secret {}: {why}", key.name),
        )
    };
    match secrets.get::<Secret>(key).await {
        Ok(Some(secret)) => login(&secret, image).map_err(|why| invalid(&why)),
        Ok(None) => Err(invalid("it has just been deleted")),
        Err(failure) => Err(Issue::new(UNOBSERVED, SECRET_PATH, failure)),
    }
}

fn login(secret: &Secret, image: &Reference) -> Result<Login, String> {
    // A ServiceAccount's Secret has a key `token` too, which must never be sent to a registry.
    if !TYPES.contains(&secret.type_.as_deref().unwrap_or("Opaque")) {
        return Err(format!("its type must be one of {}", TYPES.join(", ")));
    }
    // A value that was made from a file, or by echo, ends in a line break.
    let text = |key: &str| {
        let text = kbind_text::yaml::text(&secret.data.as_ref()?.get(key)?.0).ok()?;
        Some(text.trim_end_matches(['\r', '\n']).to_owned()).filter(|it| !it.is_empty())
    };
    match [".dockerconfigjson", "token", "username", "password"].map(text) {
        [Some(config), ..] => {
            let mut logins = Logins::default();
            logins.add_docker_config(&config).map_err(|error| error.0)?;
            let login = Some(logins.of(image)).filter(|it| *it != Login::Anonymous);
            login
                .ok_or_else(|| format!("its .dockerconfigjson has no login for {}", image.registry))
        }
        [_, Some(token), ..] if token.contains(char::is_control) => {
            Err("its token has a line break in it".into())
        }
        [_, Some(token), ..] => Ok(Login::Token(token)),
        [.., Some(user), Some(password)] => Ok(Login::Basic(user, password)),
        _ => Err(
            "it needs the key token, the keys username and password, or .dockerconfigjson".into(),
        ),
    }
}
