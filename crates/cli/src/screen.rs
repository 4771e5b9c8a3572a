//! All that is printed or asked. Data goes to standard output, talk to standard error.
//!
//! Much of the text comes from a gateway or a cluster, so every path to the screen passes
//! [`text::clean`] before any style is added.

mod page;
pub mod text;

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use clap::ValueEnum;
use console::{Style, Term};
use indicatif::{ProgressBar, ProgressStyle};
pub use page::Page;
use serde::Serialize;
use serde_json::{Value, json};

use crate::failure::{Failure, Result};

/// How data is printed for programs.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Yaml,
    Json,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Strong,
    Dim,
    Good,
    Warn,
    Bad,
}

impl Tone {
    fn style(self) -> Style {
        match self {
            Self::Plain => Style::new(),
            Self::Strong => Style::new().bold(),
            Self::Dim => Style::new().dim(),
            Self::Good => Style::new().green(),
            Self::Warn => Style::new().yellow(),
            Self::Bad => Style::new().red(),
        }
    }

    /// A sign that says the same without colour.
    pub fn mark(self) -> &'static str {
        match self {
            Self::Good => "✓ ",
            Self::Warn => "! ",
            Self::Bad => "✗ ",
            _ => "• ",
        }
    }
}

fn say(tone: Tone, text: &str) {
    Page::talk().item("", tone, text).say();
}

pub fn done(text: &str) {
    say(Tone::Good, text);
}

pub fn note(text: &str) {
    say(Tone::Dim, text);
}

pub fn warn(text: &str) {
    say(Tone::Warn, text);
}

/// What to try next, for a person who is looking at the output.
pub fn tip(text: &str) {
    if io::stdout().is_terminal() {
        Page::talk().gap().item("", Tone::Dim, text).say();
    }
}

/// Reports the end of a command that the user calls `program`.
pub fn failure(failure: &Failure, program: &str) {
    let mut page = Page::talk();
    page.item("", Tone::Bad, &failure.cause);
    for step in &failure.next {
        page.text("  ", &step.replace("`kbind ", &format!("`{program} ")));
    }
    page.say();
}

/// Writes text of our own making to standard output.
pub fn print(text: &str) -> Result<()> {
    print_on(text).map(drop)
}

/// The same, and whether anybody still reads.
pub fn print_on(text: &str) -> Result<bool> {
    write(io::stdout(), text.as_bytes())
}

/// Passes on what an instance has written: unchanged to a program, and harmless to a terminal.
pub fn relay(out: impl Write + IsTerminal, bytes: &[u8]) -> Result<bool> {
    if out.is_terminal() {
        return write(out, text::lines(&String::from_utf8_lossy(bytes)).as_bytes());
    }
    write(out, bytes)
}

fn write(mut out: impl Write, bytes: &[u8]) -> Result<bool> {
    match out.write_all(bytes).and_then(|()| out.flush()) {
        // `| head` has seen enough.
        Err(e) if e.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::new(format!("cannot write the output: {e}")))
        }
        outcome => Ok(outcome.is_ok()),
    }
}

pub fn data(format: Format, value: &impl Serialize) -> Result<()> {
    match format {
        Format::Yaml => print(&kbind_bundle::yaml::to_string(value)?),
        Format::Json => print(&text::json(&json!(value))),
    }
}

/// Prints a table, or says why there is none.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: Vec<[String; N]>,
    if_empty: &str,
) -> Result<()> {
    if rows.is_empty() {
        note(if_empty);
        return Ok(());
    }
    Page::data().table("", header, rows).print()
}

/// Prints objects as one file for `kubectl apply`.
pub fn manifest(format: Format, objects: &[Value]) -> Result<()> {
    print(&manifest_text(format, objects)?)
}

pub fn manifest_text(format: Format, objects: &[Value]) -> Result<String> {
    Ok(match format {
        Format::Yaml => kbind_bundle::yaml::to_documents(objects)?,
        Format::Json => text::json(&json!({"apiVersion": "v1", "kind": "List", "items": objects})),
    })
}

/// Whether someone is there to answer a question.
pub fn is_interactive() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

pub fn confirm(question: &str) -> Result<bool> {
    if !is_interactive() {
        return Err(
            Failure::new("this needs your consent, and there is no terminal to ask on")
                .next("Pass --yes to go ahead, or --dry-run to only look."),
        );
    }
    let answer = line(&format!("{question} [y/N]"))?.to_lowercase();
    Ok(answer == "y" || answer == "yes")
}

/// Asks for one line, which may be empty. The terminal's own line editing and Ctrl-C apply.
pub fn line(question: &str) -> Result<String> {
    let question = Tone::Strong
        .style()
        .for_stderr()
        .apply_to(text::clean(question));
    let mut answer = String::new();
    write!(io::stderr(), "? {question} ")
        .and_then(|()| io::stdin().read_line(&mut answer))
        .map_err(|e| Failure::new(format!("cannot read the answer: {e}")))?;
    Ok(answer.trim().to_owned())
}

/// Something under way: a spinner on a terminal, which goes when this is dropped, else plain lines.
pub struct Step {
    title: String,
    spinner: Option<ProgressBar>,
    began: Instant,
    shown: String,
}

impl Step {
    /// Without a terminal, states that pass within this time are not worth a line.
    const QUIET: Duration = Duration::from_secs(2);

    pub fn begin(title: &str) -> Self {
        let title = text::clean(title);
        let animated = Term::stderr().is_term() && !console::is_dumb();
        let spinner = animated.then(|| {
            let style = ProgressStyle::with_template("{spinner:.cyan} {wide_msg}");
            let style = style.unwrap_or_else(|_| ProgressStyle::default_spinner());
            let spinner = ProgressBar::new_spinner()
                .with_style(style)
                .with_message(title.clone());
            spinner.enable_steady_tick(Duration::from_millis(100));
            spinner
        });
        Self {
            title,
            spinner,
            began: Instant::now(),
            shown: String::new(),
        }
    }

    pub fn show(&mut self, state: &str) {
        let line = format!("{}: {}", self.title, text::clean(state));
        if let Some(spinner) = &self.spinner {
            spinner.set_message(line);
        } else if line != self.shown && self.began.elapsed() > Self::QUIET {
            note(&line);
            self.shown = line;
        }
    }
}

impl Drop for Step {
    fn drop(&mut self) {
        if let Some(spinner) = &self.spinner {
            spinner.finish_and_clear();
        }
    }
}
