//! Regular expressions in Go's dialect.
//!
//! The library compiles a pattern, but the search is here, so that each of its steps is paid for:
//! the library's own cannot be stopped, and finding all matches can take quadratic time.

use std::ops::Range;
use std::sync::Arc;

use regex_automata::nfa::thompson::{self, NFA, State, WhichCaptures};
use regex_automata::util::primitives::StateID;
use regex_automata::util::syntax;

use super::{Answer, Budget, Fault, Refusal, Value as V, at_most};

pub const NAMES: &str = "matches find findAll";

const MAX_COMPILED: usize = 2 << 20;
const MAX_REPEAT: usize = 1000;
const STATES_PER_STEP: usize = 4;

pub fn call(name: &str, operands: &[V], budget: &mut Budget) -> Answer {
    let (text, pattern, wanted) = match (name, operands) {
        ("findAll", [V::String(text), V::String(pattern), rest @ ..]) => {
            (text, pattern, at_most(rest)?)
        }
        (_, [V::String(text), V::String(pattern)]) => (text, pattern, 1),
        _ => return Err(Refusal::Types),
    };
    let nfa = compile(pattern, budget)?;
    budget.steps(nfa.states().len() / 256)?;
    let mut search = Search {
        visited: vec![0; nfa.states().len()],
        nfa: &nfa,
        text,
        round: 0,
        pending: Vec::new(),
        work: 0,
    };
    let (mut found, mut from, mut last_end) = (Vec::new(), 0, None);
    while found.len() < wanted
        && from <= text.len()
        && let Some(span) = search.first(from, budget)?
    {
        from = span.end + usize::from(span.is_empty());
        // An empty match right after another does not count.
        if last_end.replace(span.end) != Some(span.end) {
            found.push(text.get(span).unwrap_or_default());
        }
    }
    Ok(match name {
        "matches" => V::Bool(!found.is_empty()),
        "find" => budget.text(found.first().unwrap_or(&""))?,
        _ => budget.texts(found)?,
    })
}

fn compile(pattern: &Arc<str>, budget: &mut Budget) -> Result<NFA, Refusal> {
    const INVALID: Refusal = Refusal::Because("the regular expression is invalid or too large");
    if let Some(nfa) = budget.patterns.get(pattern) {
        return Ok(nfa.clone());
    }
    budget.steps(200 + pattern.len() * 32)?;
    let translated = translate(pattern).ok_or(INVALID)?;
    // A Unicode class is slow to build, and any class can be slow to close under case.
    let mut classes = translated.matches(r"\p").count() + translated.matches(r"\P").count();
    let mut groups = pattern.split("(?").skip(1);
    if groups.any(|flags| {
        flags
            .trim_start_matches(['m', 's', 'U', 'R', 'u', 'x'])
            .starts_with('i')
    }) {
        classes += translated.matches('[').count();
    }
    budget.steps(classes * 10_000)?;
    let config = thompson::Config::new()
        .nfa_size_limit(Some(MAX_COMPILED))
        .which_captures(WhichCaptures::None);
    let built = NFA::compiler()
        .syntax(syntax::Config::new().octal(true))
        .configure(config)
        .build(&translated);
    budget.spend(built.as_ref().map_or(MAX_COMPILED, NFA::memory_usage))?;
    let nfa = built.or(Err(INVALID))?;
    budget.patterns.insert(pattern.clone(), nfa.clone());
    Ok(nfa)
}

/// Go's dialect in the library's: `\d`, `\s`, `\w` and `\b` know only ASCII, classes do not nest,
/// and a brace that begins no count is itself.
fn translate(pattern: &str) -> Option<String> {
    let (mut result, mut rest) = (String::new(), pattern);
    // Where the items of the class that is open begin in `result`.
    let mut class = None;
    // How many operators of repetition came last. One `?` may follow another operator.
    let mut repeats = 0;
    while let Some(next) = rest.chars().next() {
        rest = &rest[next.len_utf8()..];
        let before = std::mem::take(&mut repeats);
        match (next, class) {
            ('\\', _) => result.push_str(&escape(&mut rest)?),
            ('[', None) => {
                let negated = rest.strip_prefix('^');
                result.push_str(if negated.is_some() { "[^" } else { "[" });
                rest = negated.unwrap_or(rest);
                class = Some(result.len());
            }
            ('[', Some(_)) if rest.starts_with(':') && rest.contains(":]") => {
                let (name, after) = rest.split_once(":]")?;
                result.extend(["[", name, ":]"]);
                rest = after;
            }
            (']', Some(start)) if result.len() > start => {
                result.push(']');
                class = None;
            }
            ('-', Some(start)) if result.len() == start || result.ends_with(['-', ']']) => {
                result.push_str(r"\x2d");
            }
            ('[' | ']' | '&' | '~', Some(_)) => result.extend(['\\', next]),
            ('{', None) if counts(rest).is_none() => result.push_str(r"\{"),
            ('*' | '+' | '?' | '{', None) => {
                if before > usize::from(next == '?') {
                    return None;
                }
                repeats = before + 1;
                result.push(next);
                if next == '{' {
                    let (length, _) = counts(rest).filter(|(_, most)| *most <= MAX_REPEAT)?;
                    result.push_str(&rest[..length]);
                    rest = &rest[length..];
                }
            }
            _ => result.push(next),
        }
    }
    Some(result)
}

/// The length of the `2,5}` that begins `rest`, and its largest count.
fn counts(rest: &str) -> Option<(usize, usize)> {
    let after = rest.trim_start_matches(|c: char| c.is_ascii_digit() || c == ',');
    let inner = &rest[..rest.len() - after.len()];
    let most = match inner.split_once(',') {
        None => inner.parse().ok()?,
        Some((least, "")) => least.parse().ok()?,
        Some((least, most)) => usize::max(least.parse().ok()?, most.parse().ok()?),
    };
    after.starts_with('}').then_some((inner.len() + 1, most))
}

/// Translates what follows a backslash.
fn escape(rest: &mut &str) -> Option<String> {
    let next = rest.chars().next()?;
    *rest = &rest[next.len_utf8()..];
    let not = if next.is_ascii_uppercase() { "^" } else { "" };
    Some(match next {
        'd' | 'D' => format!("[{not}0-9]"),
        's' | 'S' => format!(r"[{not}\t\n\f\r ]"),
        'w' | 'W' => format!("[{not}0-9A-Za-z_]"),
        'b' | 'B' => format!(r"(?-u:\{next})"),
        '<' | '>' => next.to_string(),
        'Q' => {
            let (literal, after) = rest.split_once(r"\E").unwrap_or((rest, ""));
            *rest = after;
            regex::escape(literal)
        }
        'p' | 'P' | 'x' if rest.starts_with('{') => {
            let (name, after) = rest.split_once('}')?;
            *rest = after;
            format!(r"\{next}{name}}}")
        }
        // Go has no back references.
        '1'..='7' if !rest.starts_with(|c: char| c.is_digit(8)) => return None,
        _ => format!(r"\{next}"),
    })
}

/// A state that waits for the next byte, and where its match began.
type Thread = (StateID, usize);

struct Search<'a> {
    nfa: &'a NFA,
    text: &'a str,
    /// For each state, the last round that reached it.
    visited: Vec<u32>,
    round: u32,
    pending: Vec<StateID>,
    /// The states that were visited and are not paid for yet.
    work: usize,
}

impl Search<'_> {
    /// The leftmost match at or after `from`. All threads move in step, in order of preference.
    fn first(&mut self, from: usize, budget: &mut Budget) -> Result<Option<Range<usize>>, Fault> {
        budget.steps(2)?;
        let (mut threads, mut moved, mut found) = (Vec::new(), Vec::new(), None);
        self.round += 1;
        for at in from..=self.text.len() {
            let may_start = at == 0 || !self.nfa.is_always_start_anchored();
            if found.is_none() && may_start {
                if self.text.is_char_boundary(at) {
                    self.follow((self.nfa.start_anchored(), at), at, &mut threads);
                }
            } else if threads.is_empty() {
                break;
            }
            self.round += 1;
            let byte = self.text.as_bytes().get(at).copied();
            for (state, start) in threads.drain(..) {
                let next = match (self.nfa.state(state), byte) {
                    (State::Match { .. }, _) => {
                        found = Some(start..at);
                        break;
                    }
                    (State::ByteRange { trans }, Some(byte)) => {
                        trans.matches_byte(byte).then_some(trans.next)
                    }
                    (State::Sparse(ranges), Some(byte)) => ranges.matches_byte(byte),
                    (State::Dense(table), Some(byte)) => table.matches_byte(byte),
                    _ => None,
                };
                if let Some(next) = next {
                    self.follow((next, start), at + 1, &mut moved);
                }
            }
            std::mem::swap(&mut threads, &mut moved);
            budget.steps(self.work / STATES_PER_STEP)?;
            self.work %= STATES_PER_STEP;
        }
        Ok(found)
    }

    /// Adds the threads that one leads to without reading a byte.
    fn follow(&mut self, (state, start): Thread, at: usize, threads: &mut Vec<Thread>) {
        self.pending.push(state);
        while let Some(state) = self.pending.pop() {
            self.work += 1;
            if std::mem::replace(&mut self.visited[state.as_usize()], self.round) == self.round {
                continue;
            }
            match self.nfa.state(state) {
                State::Union { alternates } => self.pending.extend(alternates.iter().rev()),
                State::BinaryUnion { alt1, alt2 } => self.pending.extend([alt2, alt1]),
                State::Look { look, next } => {
                    let looker = self.nfa.look_matcher();
                    let holds = looker.matches(*look, self.text.as_bytes(), at);
                    self.pending.extend(holds.then_some(next));
                }
                _ => threads.push((state, start)),
            }
        }
    }
}
