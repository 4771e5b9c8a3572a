use super::*;
use crate::outcome::{Requeue, Retry};

const DONE: Outcome = Ok(Requeue::OnChange);

fn add(
    state: &mut State<u32>,
    keys: impl IntoIterator<Item = u32>,
    group: &str,
    priority: Priority,
) {
    let group = group.into();
    keys.into_iter()
        .for_each(|key| state.add(key, &group, priority));
}

fn start(state: &mut State<u32>, limits: Limits) -> Vec<u32> {
    state
        .start(limits)
        .0
        .into_iter()
        .map(|(key, _)| key)
        .collect()
}

#[test]
fn an_edit_passes_a_backlog_and_a_full_group_holds_up_no_other() {
    let mut state = State::default();
    add(&mut state, 0..1000, "a", Priority::Low);
    add(&mut state, [999], "a", Priority::High);
    assert_eq!(start(&mut state, Limits::per_group(2)), [999, 0]);
    add(&mut state, [5000], "b", Priority::Low);
    assert_eq!(start(&mut state, Limits::per_group(2)), [5000]);
    state.finish(0, DONE);
    assert_eq!(start(&mut state, Limits::per_group(2)), [1]);
}

#[test]
fn groups_take_turns_at_the_places_that_they_share() {
    let mut state = State::default();
    add(&mut state, 0..1000, "a", Priority::Normal);
    add(&mut state, [5000, 5001], "b", Priority::Normal);
    for expected in [0, 5000, 1, 5001, 2, 3] {
        assert_eq!(start(&mut state, Limits::total(1)), [expected]);
        state.finish(expected, DONE);
    }
}

#[test]
fn a_key_that_is_added_while_it_runs_runs_again_afterwards_and_once() {
    let mut state = State::default();
    add(&mut state, [1], "a", Priority::Normal);
    assert_eq!(start(&mut state, Limits::total(9)), [1]);
    add(&mut state, [1], "a", Priority::Normal);
    add(&mut state, [1], "b", Priority::High);
    assert!(start(&mut state, Limits::total(9)).is_empty());
    for expected in [vec![1], vec![]] {
        state.finish(1, DONE);
        assert_eq!(start(&mut state, Limits::total(9)), expected);
    }
    assert!(state.is_idle("a") && state.is_idle("b"));
}

#[test]
fn heavy_reconciles_run_one_at_a_time_and_light_ones_beside_them() {
    let mut state = State::default();
    add(&mut state, [0, 1], "a", Priority::Normal);
    for key in start(&mut state, Limits::total(9)) {
        state.defer_as_heavy(&key);
        state.finish(key, DONE);
    }
    assert_eq!(start(&mut state, Limits::total(9)), [0]);
    add(&mut state, [1, 2], "a", Priority::Normal);
    assert_eq!(start(&mut state, Limits::total(9)), [2]);
    state.finish(0, DONE);
    assert_eq!(start(&mut state, Limits::total(9)), [1]);
}

#[test]
fn a_failing_key_backs_off_honours_retry_after_and_starts_afresh_after_a_success() {
    let (mut state, gauge) = (State::default(), IntGauge::new("retrying", "keys").unwrap());
    state.retries.backoff = Backoff::new(Duration::from_hours(1), Duration::from_hours(60));
    state.retries.gauge = Some(gauge.clone());
    let failed = |hours| {
        Err(Retry {
            cause: None,
            not_before: Some(Duration::from_hours(hours)),
        })
    };
    let later = Ok(Requeue::After(Duration::from_hours(7)));
    let seen = [failed(0), failed(0), failed(30), later, failed(0)].map(|outcome| {
        add(&mut state, [1], "a", Priority::Normal);
        let failures = state.start(Limits::total(1)).0[0].1.failures;
        state.finish(1, outcome);
        let wait = state.start(Limits::total(1)).1.unwrap() - Instant::now();
        (failures, wait.as_secs().div_ceil(3600), gauge.get())
    });
    assert_eq!(
        seen,
        [(0, 1, 1), (1, 2, 1), (2, 30, 1), (3, 7, 0), (0, 1, 1)]
    );
}

#[test]
fn a_key_that_keeps_waking_itself_waits_for_the_next_window() {
    let mut state = State::default();
    state.rate = Some(RateLimit::new(2, Duration::from_hours(1)));
    for expected in [vec![1], vec![1], vec![]] {
        add(&mut state, [1], "a", Priority::Normal);
        assert_eq!(start(&mut state, Limits::total(1)), expected);
        state.finish(1, DONE);
    }
    add(&mut state, [2], "a", Priority::Normal);
    let (started, timer) = state.start(Limits::total(1));
    assert_eq!(started[0].0, 2);
    assert!(timer.unwrap() > Instant::now() + Duration::from_mins(30));
}

#[tokio::test]
async fn a_key_comes_back_by_itself_until_it_succeeds() {
    let queue = Queue::default().with_backoff(Backoff::new(Duration::ZERO, Duration::ZERO));
    let done = Notify::new();
    queue.add(1, &"a".into(), Priority::Normal);
    let run = queue.run(Limits::total(1), async |_, attempt| {
        if attempt.failures < 3 {
            return Err(Retry::default());
        }
        done.notify_one();
        DONE
    });
    tokio::select! {
        never = run => match never {},
        outcome = tokio::time::timeout(Duration::from_secs(30), done.notified()) => outcome.unwrap(),
    }
}

#[test]
fn no_series_of_calls_loses_a_key_or_breaks_a_limit() {
    let limits = Limits {
        total: 5,
        per_group: 2,
    };
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut state, mut running, mut owed) = (
            State::default(),
            Vec::new(),
            std::collections::BTreeSet::new(),
        );
        for step in 0..400 {
            if step < 200 && random.bool() {
                let (key, group) = (random.u32(0..12), random.char('a'..='d').to_string());
                let priority = [Priority::High, Priority::Normal, Priority::Low][random.usize(..3)];
                add(&mut state, [key], &group, priority);
                owed.insert(key);
            } else if !running.is_empty() {
                let key = running.swap_remove(random.usize(..running.len()));
                if step < 200 && random.u8(..5) == 0 {
                    state.defer_as_heavy(&key);
                    owed.insert(key);
                }
                state.finish(key, DONE);
            }
            for key in start(&mut state, limits) {
                assert!(owed.remove(&key) && !running.contains(&key), "seed {seed}");
                running.push(key);
            }
            assert!(running.len() <= limits.total, "seed {seed}");
            assert_eq!(state.depth(), owed.len(), "seed {seed}");
        }
        assert!(
            owed.is_empty()
                && ["a", "b", "c", "d"]
                    .iter()
                    .all(|group| state.is_idle(group)),
            "seed {seed}"
        );
    }
}
