//! Lets the threads that take in new work give way to those that finish it.

use rustix::process::{getpid, getpriority_process, setpriority_process};

/// Leaves a thread about a tenth of a core that another one wants too.
const NICER_BY: i32 = 10;

/// Lowers the calling thread's priority below the main thread's. Otherwise clients that offer more
/// than the node can commit take the CPU from the replica, and their load starts view changes.
pub(super) fn give_way() {
    // On Linux a priority belongs to a thread, and the process id names the main one. A refusal
    // costs only speed under overload.
    let _ = getpriority_process(Some(getpid()))
        .and_then(|main| setpriority_process(None, main + NICER_BY));
}
