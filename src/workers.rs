//! Lets pure code split its work over cores. It starts no thread, and no result depends on the split.

type Task<'a> = &'a mut (dyn FnMut() + Send);

/// By default, the caller's thread alone.
#[derive(Clone, Copy)]
pub(crate) struct Workers {
    pub threads: usize,
    /// Runs each task once, and returns when both are done.
    pub run_both: fn(Task, Task),
}

impl Default for Workers {
    fn default() -> Self {
        Self {
            threads: 1,
            run_both: |first, second| {
                first();
                second();
            },
        }
    }
}

impl Workers {
    /// Does both, each with its half of the threads.
    pub fn both<A: Send, B: Send>(
        self,
        first: impl Fn(Self) -> A + Sync,
        second: impl Fn(Self) -> B + Sync,
    ) -> (A, B) {
        if self.threads == 1 {
            return (first(self), second(self));
        }
        let half = Self {
            threads: self.threads.div_ceil(2),
            ..self
        };
        let (mut a, mut b) = (None, None);
        (self.run_both)(&mut || a = Some(first(half)), &mut || {
            b = Some(second(half))
        });
        a.zip(b).expect("both tasks have run")
    }

    /// No more threads than get at least `least` of so many items each.
    pub fn for_items(self, items: usize, least: usize) -> Self {
        Self {
            threads: self.threads.min(items / least.max(1)).max(1),
            ..self
        }
    }

    /// Joins what `work` gives for consecutive parts of the items.
    pub fn map_parts<T: Sync, R: Send>(
        self,
        items: &[T],
        least: usize,
        work: &(impl Fn(&[T]) -> Vec<R> + Sync),
    ) -> Vec<R> {
        let workers = self.for_items(items.len(), least);
        if workers.threads == 1 {
            return work(items);
        }
        let (left, right) = items.split_at(items.len() / 2);
        let (mut all, rest) = workers.both(
            |half| half.map_parts(left, least, work),
            |half| half.map_parts(right, least, work),
        );
        all.extend(rest);
        all
    }
}

#[cfg(test)]
impl Workers {
    /// Splits as eight threads would, and does each second half first.
    pub fn backwards() -> Self {
        Self {
            threads: 8,
            run_both: |first, second| {
                second();
                first();
            },
        }
    }
}
