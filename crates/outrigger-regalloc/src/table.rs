//! Vectors whose memory stays with their thread, from one function to the next.

use std::any::Any;
use std::cell::RefCell;
use std::ops::{Deref, DerefMut};

/// A larger table is freed, so that one huge function does not leave its memory with the thread.
const MAX_KEPT_BYTES: usize = 1 << 20;

thread_local! {
    /// For each type of entry, a `Vec<Vec<T>>` of empty tables.
    static SPARE: RefCell<Vec<Box<dyn Any>>> = const { RefCell::new(Vec::new()) };
}

fn with_spare<T: 'static, R>(work: impl FnOnce(&mut Vec<Vec<T>>) -> R) -> R {
    SPARE.with_borrow_mut(|lists| {
        let position = lists.iter().position(|list| list.is::<Vec<Vec<T>>>()).unwrap_or_else(|| {
            lists.push(Box::new(Vec::<Vec<T>>::new()));
            lists.len() - 1
        });
        work(lists[position].downcast_mut().expect("it was found by its type"))
    })
}

pub(crate) struct Table<T: 'static>(Vec<T>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(with_spare(Vec::pop).unwrap_or_default())
    }
}

impl<T: Clone> Table<T> {
    pub(crate) fn filled(entry: T, length: usize) -> Self {
        let mut this = Self::default();
        this.resize(length, entry);
        this
    }
}

impl<T> FromIterator<T> for Table<T> {
    fn from_iter<I: IntoIterator<Item = T>>(entries: I) -> Self {
        let mut this = Self::default();
        this.extend(entries);
        this
    }
}

impl<T> Drop for Table<T> {
    fn drop(&mut self) {
        if self.capacity() * size_of::<T>() <= MAX_KEPT_BYTES {
            self.clear();
            with_spare(|spare| spare.push(std::mem::take(&mut self.0)));
        }
    }
}

impl<T> Deref for Table<T> {
    type Target = Vec<T>;

    fn deref(&self) -> &Vec<T> {
        &self.0
    }
}

impl<T> DerefMut for Table<T> {
    fn deref_mut(&mut self) -> &mut Vec<T> {
        &mut self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_table_is_empty_and_has_the_memory_of_an_old_one_unless_that_was_huge() {
        let capacity_after = |length| {
            drop(Table::filled(7u8, length));
            let next = Table::<u8>::default();
            assert!(next.is_empty());
            next.capacity()
        };
        assert!(capacity_after(1000) >= 1000);
        assert_eq!(capacity_after(2 * MAX_KEPT_BYTES), 0);
    }
}
