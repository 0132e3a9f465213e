//! The threads over which pure code splits its work.

use crate::workers::Workers;

/// Those of the pool that the caller runs in, or else the process's own.
pub(crate) fn workers() -> Workers {
    Workers {
        threads: rayon::current_num_threads(),
        run_both: |first, second| {
            rayon::join(first, second);
        },
    }
}
