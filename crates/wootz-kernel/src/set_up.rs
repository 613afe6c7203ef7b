//! Values that are made on first use, in a process that may fork at any time.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::time::Duration;

use once_cell::race::OnceBox;

/// No process has this id.
const NOBODY: u32 = 0;
/// How often a thread looks whether another has finished. It polls, as a lock could be left held by a fork.
const PERIOD: Duration = Duration::from_micros(100);

/// As [`OnceLock`](std::sync::OnceLock), but a forked child never waits for one of its parent's threads.
///
/// Nor does the fork wait for the value: drivers fork and install fork handlers while they start.
pub struct SetUp<T> {
    value: OnceBox<T>,
    /// The process in which a thread is making the value, or has made it.
    maker: AtomicU32,
}

impl<T> SetUp<T> {
    /// It has no value yet.
    pub const fn new() -> Self {
        SetUp { value: OnceBox::new(), maker: AtomicU32::new(NOBODY) }
    }

    /// The value, if it has been made.
    #[inline]
    pub fn get(&self) -> Option<&T> {
        self.value.get()
    }

    /// The value, which the first caller makes while the others wait. A child that was forked meanwhile starts again.
    #[inline]
    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        self.get().or_else(|| self.take_turn(true, make)).expect("it starts again rather than give up")
    }

    /// The same for work that cannot start again, such as a driver's: in such a child there is never a value.
    #[inline]
    pub fn get_unless_cut_short(&self, make: impl FnOnce() -> T) -> Option<&T> {
        self.get().or_else(|| self.take_turn(false, make))
    }

    #[cold]
    fn take_turn(&self, starts_again: bool, make: impl FnOnce() -> T) -> Option<&T> {
        let process = std::process::id();
        let may_start = |maker: u32| maker == NOBODY || (starts_again && maker != process);
        while let Err(maker) =
            self.maker.fetch_update(AcqRel, Acquire, |maker| may_start(maker).then_some(process))
        {
            if maker != process || self.get().is_some() {
                return self.get();
            }
            std::thread::sleep(PERIOD);
        }
        let _turn = Turn(self);
        Some(self.value.get_or_init(|| Box::new(make())))
    }
}

impl<T> Default for SetUp<T> {
    fn default() -> Self {
        Self::new()
    }
}

/// Lets another thread try if the maker panics.
struct Turn<'a, T>(&'a SetUp<T>);

impl<T> Drop for Turn<'_, T> {
    fn drop(&mut self) {
        if self.0.get().is_none() {
            self.0.maker.store(NOBODY, Release);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_thread_makes_the_value_and_the_others_wait() {
        let (cell, calls) = (SetUp::new(), AtomicU32::new(0));
        let make = || {
            std::thread::sleep(100 * PERIOD);
            calls.fetch_add(1, AcqRel)
        };
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| assert_eq!(cell.get_or_init(make), &0));
                scope.spawn(|| assert_eq!(cell.get_unless_cut_short(make), Some(&0)));
            }
        });
        assert_eq!(calls.into_inner(), 1);
    }

    #[test]
    fn what_another_process_began_is_made_again_or_given_up() {
        let inherited = SetUp { value: OnceBox::new(), maker: (std::process::id() + 1).into() };
        assert_eq!(inherited.get_unless_cut_short(|| 1), None);
        assert_eq!(inherited.get_or_init(|| 2), &2);
    }

    #[test]
    fn a_panic_leaves_the_turn_to_the_next_caller() {
        let cell = SetUp::new();
        std::thread::scope(|scope| assert!(scope.spawn(|| cell.get_or_init(|| panic!())).join().is_err()));
        assert_eq!(cell.get_unless_cut_short(|| 3), Some(&3));
    }
}
