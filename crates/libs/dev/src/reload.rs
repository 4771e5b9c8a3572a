//! What happens after files have changed.

use globset::{GlobBuilder, GlobMatcher};
use serde::{Deserialize, Serialize};

/// What a restart restarts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Strategy {
    #[default]
    Process,
    Container,
}

/// A command that runs when one of these paths has changed.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Rule {
    pub paths: Vec<String>,
    pub command: String,
}

fn matcher(pattern: &str) -> Result<GlobMatcher, globset::Error> {
    // Two stars mean no more than one.
    let pattern = pattern.trim_start_matches("./").replace("**", "*");
    let glob = GlobBuilder::new(&pattern).literal_separator(true).build()?;
    Ok(glob.compile_matcher())
}

impl Rule {
    pub fn check(&self) -> Result<(), String> {
        if self.paths.is_empty() || self.command.trim().is_empty() {
            return Err("needs paths and a command".to_owned());
        }
        let mut patterns = self.paths.iter();
        patterns.try_for_each(|it| matcher(it).map(drop).map_err(|error| error.to_string()))
    }

    /// A `*` does not cross a `/`, and a pattern without a `/` also matches a file's own name.
    pub fn fires_for(&self, paths: &[&str]) -> bool {
        self.paths.iter().any(|pattern| {
            matcher(pattern).is_ok_and(|glob| {
                paths.iter().any(|path| match path.rsplit_once('/') {
                    Some((_, name)) if !pattern.contains('/') => glob.is_match(name),
                    _ => glob.is_match(path),
                })
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stays_in_its_folder_and_a_bare_name_matches_anywhere() {
        for (pattern, path, fires) in [
            ("package.json", "web/package.json", true),
            ("requirements*.txt", "requirements-dev.txt", true),
            ("src/*.go", "src/main.go", true),
            ("src/*.go", "src/deep/main.go", false),
            ("src/**/*.go", "src/a/b/main.go", false),
            ("src/*.go", "other/src/main.go", false),
            ("package.json", "package.json.bak", false),
        ] {
            let rule = Rule {
                paths: vec![pattern.to_owned()],
                command: "true".to_owned(),
            };
            assert_eq!(rule.fires_for(&[path]), fires, "{pattern} {path}");
        }
    }
}
