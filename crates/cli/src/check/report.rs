//! The findings of a check, by section.

use serde::Serialize;

use crate::failure::{Failure, Result};
use crate::screen::{Page, Tone};

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Grade {
    Pass,
    Warn,
    Fail,
}

#[derive(Serialize)]
pub struct Finding {
    section: String,
    pub result: Grade,
    message: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    next: Vec<String>,
}

#[derive(Default)]
pub struct Report {
    section: String,
    pub findings: Vec<Finding>,
}

impl Report {
    pub fn begin(&mut self, section: impl Into<String>) {
        self.section = section.into();
    }

    pub fn add(&mut self, result: Grade, Failure { cause, next, .. }: Failure) {
        self.findings.push(Finding {
            section: self.section.clone(),
            result,
            message: cause,
            next,
        });
    }

    pub fn pass(&mut self, message: impl Into<String>) {
        self.add(Grade::Pass, Failure::new(message));
    }

    pub fn warn(&mut self, message: impl Into<String>, next: impl Into<String>) {
        self.add(Grade::Warn, Failure::new(message).next(next));
    }

    pub fn fail(&mut self, message: impl Into<String>, next: impl Into<String>) {
        self.add(Grade::Fail, Failure::new(message).next(next));
    }

    /// Records a check that could not be finished. One that the user may not make is only a warning.
    pub fn attempt<T>(&mut self, outcome: Result<T>) -> Option<T> {
        outcome
            .map_err(|failure| {
                self.add(
                    if failure.is(403) {
                        Grade::Warn
                    } else {
                        Grade::Fail
                    },
                    failure,
                );
            })
            .ok()
    }

    pub fn print(&self) -> Result<()> {
        let mut page = Page::data();
        for section in self.findings.chunk_by(|a, b| a.section == b.section) {
            page.heading(&section[0].section);
            for finding in section {
                let tone = match finding.result {
                    Grade::Pass => Tone::Good,
                    Grade::Warn => Tone::Warn,
                    Grade::Fail => Tone::Bad,
                };
                page.item("  ", tone, &finding.message)
                    .text("    ", &finding.next.join("\n"));
            }
        }
        page.gap().print()
    }
}
