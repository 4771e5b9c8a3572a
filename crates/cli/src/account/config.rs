//! The saved logins: `kbind/config.json` in the user's config folder, shared with Go kbind's CLI.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::failure::{Failure, Result};
use crate::gateway::Address;
use crate::input;

#[derive(Default, Serialize, Deserialize)]
pub struct Config {
    /// The gateway of the last login.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    /// By gateway URL. Go writes an empty map as null.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    tokens: Option<BTreeMap<String, String>>,
    /// The private CA of a login as PEM, by gateway URL.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    authorities: BTreeMap<String, String>,
    /// What another version wrote, kept as it is.
    #[serde(flatten)]
    other: Map<String, Value>,
}

impl Config {
    pub fn load() -> Result<Self> {
        Self::read(&path()?)
    }

    /// Changes the file. A damaged one is reported and left as it is.
    pub fn edit<T>(change: impl FnOnce(&mut Self) -> T) -> Result<T> {
        Self::edit_at(&path()?, change)
    }

    pub fn token(&self, gateway: &Address) -> Option<&str> {
        let mut tokens = self.tokens.iter().flatten();
        tokens
            .find(|(url, _)| gateway.is(url))
            .map(|(_, token)| token.as_str())
    }

    pub fn authority(&self, gateway: &Address) -> Option<&String> {
        self.authorities.get(&gateway.to_string())
    }

    /// Keeps the login, and makes its gateway the default.
    pub fn remember(&mut self, gateway: &Address, token: &str, authority: Option<&str>) {
        self.forget(gateway);
        self.authorities
            .extend(authority.map(|pem| (gateway.to_string(), pem.to_owned())));
        self.tokens
            .get_or_insert_default()
            .insert(gateway.to_string(), token.to_owned());
        self.server = Some(gateway.to_string());
    }

    /// Whether there was a token to forget.
    pub fn forget(&mut self, gateway: &Address) -> bool {
        let known = self.token(gateway).is_some();
        self.authorities.remove(&gateway.to_string());
        self.tokens
            .get_or_insert_default()
            .retain(|url, _| !gateway.is(url));
        known
    }

    fn read(path: &Path) -> Result<Self> {
        if let Ok(false) = path.try_exists() {
            return Ok(Self::default());
        }
        let damaged = |why: String| {
            Failure::new(format!(
                "the config file {} is damaged: {why}",
                path.display()
            ))
            .next("It was left as it is. Correct it, or move it away and run `kbind login URL`.")
        };
        let bytes = input::bytes(path)?;
        let text = kbind_text::yaml::text(&bytes).map_err(|e| damaged(e.to_string()))?;
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        serde_json::from_str(&text).map_err(|e| {
            // serde quotes a misplaced value, which may be a token.
            let shape = r#"it is not of the form {"server": URL, "tokens": {URL: TOKEN}}"#;
            damaged(if e.is_data() {
                format!("{shape} at line {}", e.line())
            } else {
                e.to_string()
            })
        })
    }

    fn edit_at<T>(path: &Path, change: impl FnOnce(&mut Self) -> T) -> Result<T> {
        // Writes through a link, as dotfile managers make them.
        let path = &fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        let folder = path
            .parent()
            .filter(|folder| *folder != "")
            .unwrap_or(Path::new("."));
        let unwritable = |e: io::Error| {
            Failure::new(format!("cannot write {}: {e}", path.display())).next(
                "Set KBIND_CONFIG to a file that you may write, or use KBIND_TOKEN with --server.",
            )
        };
        fs::create_dir_all(folder).map_err(unwritable)?;
        // Keeps two logins at once from losing a token, where the system can lock a folder.
        let _lock = File::open(folder).and_then(|folder| folder.lock().map(|()| folder));
        let mut config = Self::read(path)?;
        let outcome = change(&mut config);
        config.replace(folder, path).map_err(unwritable)?;
        Ok(outcome)
    }

    fn replace(&self, folder: &Path, path: &Path) -> io::Result<()> {
        // A temporary file has mode 0600 from its creation.
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        writeln!(file, "{}", serde_json::to_string_pretty(self)?)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(())
    }
}

fn path() -> Result<PathBuf> {
    let given = std::env::var_os("KBIND_CONFIG").filter(|path| !path.is_empty());
    let usual = || Some(dirs::config_dir()?.join("kbind").join("config.json"));
    given.map(PathBuf::from).or_else(usual).ok_or_else(|| {
        Failure::new("cannot find your config folder").next("Set KBIND_CONFIG to a file.")
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn file(content: impl AsRef<[u8]>) -> (tempfile::TempDir, PathBuf) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("config.json");
        fs::write(&path, content).unwrap();
        (folder, path)
    }

    fn gateway() -> Address {
        Address::parse("a.example.com").unwrap()
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let text = "{\r\n\t\"tokens\": {\"https://A.example.com:443/\": \"t\"}\r\n}";
        let utf16 = format!("\u{feff}{text}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        for content in [text.into(), format!("\u{feff}{text}").into_bytes(), utf16] {
            let (_folder, path) = file(content);
            assert_eq!(Config::read(&path).unwrap().token(&gateway()), Some("t"));
        }
        for empty in ["", "\n", "{}", r#"{"server": "", "tokens": null}"#] {
            let (_folder, path) = file(empty);
            assert_eq!(Config::read(&path).unwrap().token(&gateway()), None);
        }
    }

    #[test]
    fn an_edit_keeps_other_logins_and_unknown_fields() {
        let tokens = json!({"https://a.example.com/": "old", "https://b": "b"});
        let (_folder, path) = file(json!({"tokens": tokens, "later": 1}).to_string());
        Config::edit_at(&path, |config| config.remember(&gateway(), "new", None)).unwrap();
        let saved: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        let tokens = json!({"https://a.example.com": "new", "https://b": "b"});
        assert_eq!(
            saved,
            json!({"server": "https://a.example.com", "tokens": tokens, "later": 1})
        );
    }

    #[test]
    fn a_damaged_file_is_kept_and_its_tokens_are_not_shown() {
        for content in [
            r#"{"tokens": {"a": "s3cret""#,
            r#"{"tokens": "s3cret"}"#,
            r#""s3cret""#,
        ] {
            let (_folder, path) = file(content);
            let failure = Config::edit_at(&path, |_| ()).unwrap_err();
            assert!(failure.cause.contains("is damaged") && !failure.cause.contains("s3cret"));
            assert_eq!(fs::read_to_string(&path).unwrap(), content);
        }
    }
}
