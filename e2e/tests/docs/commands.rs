//! The `kbind` command lines that the docs show are ones that the CLI takes.

use std::collections::BTreeSet;

use kbind_e2e::{Result, kbind, scratch_dir};

use crate::Page;

/// The arguments of each command line in a page's shell blocks and inline code, up to the first
/// word that only a shell would understand.
fn command_lines(page: &Page) -> Vec<Vec<&str>> {
    let mut lines = Vec::new();
    for (index, part) in page.text.split("```").enumerate() {
        if index % 2 == 0 {
            lines.extend(part.split('`').skip(1).step_by(2));
        } else if part.starts_with("sh\n") {
            lines.extend(part.lines());
        } else {
            lines.extend(part.lines().filter_map(|line| line.strip_prefix("$ ")));
        }
    }
    let is_plain = |word: &&str| !word.starts_with(['#', '|', '>', '<', '&', '[', '\\', '…']);
    let lines = lines.iter().filter_map(|line| line.strip_prefix("kbind "));
    lines
        .map(|line| line.split("$(").next().unwrap_or(line))
        .map(|line| line.split_whitespace().take_while(is_plain).collect())
        .collect()
}

#[tokio::test]
async fn every_command_and_flag_in_the_docs_exists() -> Result<()> {
    let mut pages = Page::all()?;
    pages.retain(|page| !page.path.ends_with("reference/cli.md"));
    let lines: BTreeSet<_> = pages.iter().flat_map(command_lines).collect();
    assert!(lines.len() > 20, "{lines:?}");

    let (home, mut faults) = (scratch_dir("home")?, Vec::new());
    for line in lines {
        let words = line.iter().take_while(|word| !word.starts_with('-'));
        // A placeholder such as NAME is no valid name.
        let words = words.map(|word| word.to_lowercase());
        let help = kbind(&home)?.args(words).arg("--help").output().await?;
        // An unknown command is taken for an Export, and shows the help of `bind`.
        let command = line.first().filter(|word| !word.starts_with('-'));
        let usage = format!("Usage: kbind {}", command.unwrap_or(&""));
        let flags = line.iter().filter(|word| word.starts_with("--"));
        let mut flags = flags.filter_map(|flag| flag.split('=').next());
        if !help.stdout.contains(&usage) || !flags.all(|flag| help.stdout.contains(flag)) {
            faults.push(format!("kbind {}", line.join(" ")));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
    Ok(())
}
