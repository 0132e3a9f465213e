//! Executing blocks, as a job that a shell runs wherever it likes. A job needs only its parent.

use std::sync::Arc;

use super::{Committed, Failure, Fatal};
use crate::{
    chain::{
        Block, CertifiedBlock, Head, Height, View,
        head::{Executed, Invalid, Rebuilt},
    },
    consensus::Refusal,
    crypto::{PublicKey, Verifier},
    ledger::{Name, ReadError, Verified},
};

pub(crate) struct Job {
    pub(super) parent: Head,
    pub(super) verifier: Arc<Verifier>,
    pub(super) work: Work,
}

pub(super) enum Work {
    /// Makes a block of as many of these as are valid and fit.
    Build {
        view: View,
        proposer: Name,
        clock_ms: u64,
        transactions: Vec<Verified>,
        allows_empty: bool,
    },
    /// With the block that this node rebuilt last, which is usually the same.
    Judge(Arc<Block>, Option<Rebuilt>),
    /// Checks and executes blocks one after the other, up to the first that fails.
    Certified {
        from: PublicKey,
        blocks: Vec<CertifiedBlock>,
    },
}

/// The result of a [`Job`].
pub(crate) struct Done {
    pub(super) parent: Height,
    pub(super) outcome: Outcome,
}

pub(super) enum Outcome {
    Built {
        view: View,
        executed: Result<Option<Executed>, ReadError>,
    },
    Judged {
        block: Arc<Block>,
        verdict: Result<Result<Executed, Invalid>, ReadError>,
    },
    Certified {
        from: PublicKey,
        commits: Vec<Committed>,
        result: Result<(), Failure>,
    },
}

impl Job {
    /// The size of what it is to execute.
    pub fn bytes(&self) -> usize {
        match &self.work {
            Work::Build { transactions, .. } => {
                transactions.iter().map(|t| t.as_bytes().len()).sum()
            }
            Work::Judge(block, _) => block.size(),
            Work::Certified { blocks, .. } => {
                blocks.iter().map(|certified| certified.block.size()).sum()
            }
        }
    }

    pub fn run(self) -> Done {
        let Self {
            parent,
            verifier,
            work,
        } = self;
        let outcome = match work {
            Work::Build {
                view,
                proposer,
                clock_ms,
                transactions,
                allows_empty,
            } => Outcome::Built {
                view,
                executed: build(&parent, proposer, clock_ms, &transactions, allows_empty),
            },
            Work::Judge(block, rebuilt) => Outcome::Judged {
                verdict: parent.execute_knowing(&block, rebuilt.as_ref(), &verifier),
                block,
            },
            Work::Certified { from, blocks } => {
                let mut commits: Vec<Committed> = Vec::new();
                let result = blocks.into_iter().try_for_each(|certified| {
                    let head = commits.last().map_or(&parent, |last| &last.executed.head);
                    let committed = execute_certified(head, &verifier, certified)?;
                    commits.extend(committed);
                    Ok(())
                });
                Outcome::Certified {
                    from,
                    commits,
                    result,
                }
            }
        };
        Done {
            parent: parent.height(),
            outcome,
        }
    }
}

fn build(
    parent: &Head,
    proposer: Name,
    clock_ms: u64,
    transactions: &[Verified],
    allows_empty: bool,
) -> Result<Option<Executed>, ReadError> {
    let mut draft = parent.draft(proposer, clock_ms);
    draft.read_ahead(transactions.iter().map(|transaction| &**transaction))?;
    for transaction in transactions {
        if !draft.has_room_for(transaction) {
            break;
        }
        // One that is rejected here leaves the pool at the commit that makes it so.
        let _ = draft.push(transaction)?;
    }
    if draft.is_empty() && !allows_empty {
        return Ok(None);
    }
    draft.seal().map(Some)
}

/// `None` if the block is not the next, or is under rules that this binary does not know.
fn execute_certified(
    head: &Head,
    verifier: &Verifier,
    CertifiedBlock { block, certificate }: CertifiedBlock,
) -> Result<Option<Committed>, Failure> {
    let height = block.header.height;
    if height != head.height().next() || head.needs_upgrade().is_some() {
        return Ok(None);
    }
    head.check_certificate(block.hash(), &certificate, verifier)
        .map_err(Refusal::from)?;
    match head.execute(&block, verifier)? {
        Ok(executed) => Ok(Some(Committed {
            executed,
            certificate,
        })),
        // A quorum certified this header, so any fault but a swapped body is this node's.
        Err(cause) if block.is_whole() => Err(Fatal::Diverged { height, cause }.into()),
        Err(_) => Err(Refusal::from(Invalid::Body).into()),
    }
}
