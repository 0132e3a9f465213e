//! Has each block executed once, away from the replica's thread, and keeps the result for its
//! commit.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Committed, Context, Fatal, Outbox, Task,
    job::{Job, Work},
};
use crate::{
    chain::{
        Block, BlockHash, Certificate, CertifiedBlock, Head, Height, View,
        head::{Executed, Invalid, Rebuilt},
    },
    crypto::PublicKey,
    ledger::{Transaction, Verified},
};

pub(super) struct Executor {
    /// The executions of the blocks that consensus holds.
    candidates: BTreeMap<BlockHash, Executed>,
    /// The last block that has gone to the disk. It becomes the head once it is synced.
    tip: Head,
    /// A decision that has yet to go there.
    decided: Option<CertifiedBlock>,
    /// The blocks that are being judged.
    judging: Vec<BlockHash>,
    /// The last height of the certified blocks that are being executed.
    executing_until: Option<Height>,
    /// How far the disk has written state back: now, and when the tree's cache was last trimmed.
    written_back: Height,
    evicted_at: Height,
}

impl Executor {
    pub fn new(head: Head) -> Self {
        Self {
            candidates: BTreeMap::new(),
            tip: head,
            decided: None,
            judging: Vec::new(),
            executing_until: None,
            written_back: Height(0),
            evicted_at: Height(0),
        }
    }

    /// Whether certified blocks are being executed or synced, so that the open height is over.
    pub fn is_committing(&self, context: &Context) -> bool {
        self.executing_until.is_some() || self.tip.height() > context.head.height()
    }

    /// The first height whose block is neither here, nor being executed or synced.
    pub fn first_lacked(&self, context: &Context) -> Height {
        let mut last = self
            .tip
            .height()
            .max(self.executing_until.unwrap_or_default());
        if !self.judging.is_empty() || self.decided.is_some() {
            last = last.max(context.next_height());
        }
        last.next()
    }

    /// The height with which more certified blocks may go on, if there is room for them.
    pub fn accepts_from(&self) -> Option<Height> {
        self.executing_until
            .is_none()
            .then(|| self.tip.height().next())
    }

    pub fn build(
        &self,
        context: &Context,
        view: View,
        transactions: Vec<Verified>,
        allows_empty: bool,
        outbox: &mut Outbox,
    ) {
        let work = Work::Build {
            view,
            proposer: context.consensus.status().primary.name.clone(),
            clock_ms: context.now.clock_ms,
            transactions,
            allows_empty,
        };
        start(context, &context.head, work, outbox);
    }

    /// Returns the verdict if it is known, and otherwise starts a job that will give it.
    pub fn judge(
        &mut self,
        context: &Context,
        block: &Arc<Block>,
        rebuilt: Option<Rebuilt>,
        outbox: &mut Outbox,
    ) -> Option<Result<(), Invalid>> {
        if let Some(executed) = self.candidates.get(&block.hash()) {
            // The hash covers only the header, so this copy's transactions are still unchecked.
            return Some(if executed.block == *block {
                Ok(())
            } else {
                Err(Invalid::Body)
            });
        }
        self.judging.push(block.hash());
        start(
            context,
            &context.head,
            Work::Judge(block.clone(), rebuilt),
            outbox,
        );
        None
    }

    /// A job that [`Self::judge`] started has ended.
    pub fn on_judged(&mut self, block: &BlockHash) {
        let position = self.judging.iter().position(|judged| judged == block);
        self.judging
            .swap_remove(position.expect("each job is answered once"));
    }

    pub fn is_judging(&self, block: &BlockHash) -> bool {
        self.judging.contains(block)
    }

    /// A verdict holds only on the parent that it was reached on.
    pub fn on_commit(&mut self) {
        self.candidates.clear();
    }

    pub fn keep(&mut self, executed: Executed) {
        self.candidates.insert(executed.head.hash, executed);
    }

    pub fn transactions(&self, block: &BlockHash) -> &[Arc<Transaction>] {
        self.candidates
            .get(block)
            .map_or(&[], |executed| &executed.transactions)
    }

    pub fn drop_unneeded(&mut self, context: &Context) {
        self.candidates
            .retain(|hash, _| context.consensus.block(hash).is_some());
    }

    pub fn on_decided(&mut self, block: Arc<Block>, certificate: Certificate) {
        self.decided = Some(CertifiedBlock { block, certificate });
    }

    /// The decided block, if it is ready for the disk.
    pub fn take_decided(
        &mut self,
        context: &Context,
        outbox: &mut Outbox,
    ) -> Result<Vec<Committed>, Fatal> {
        let Some(decided) = self.decided.take() else {
            return Ok(Vec::new());
        };
        if decided.block.header.height <= self.tip.height() {
            return Ok(Vec::new());
        }
        if let Some(executed) = self.candidates.remove(&decided.block.hash()) {
            return self.extend(vec![Committed {
                executed,
                certificate: decided.certificate,
            }]);
        }
        // It was judged before a restart.
        if self.executing_until.is_none() {
            self.execute_certified(context, context.me, vec![decided], outbox);
        } else {
            self.decided = Some(decided);
        }
        Ok(Vec::new())
    }

    /// Starts checking blocks of consecutive heights, the first no higher than
    /// [`Self::accepts_from`].
    pub fn execute_certified(
        &mut self,
        context: &Context,
        from: PublicKey,
        blocks: Vec<CertifiedBlock>,
        outbox: &mut Outbox,
    ) {
        assert_eq!(self.executing_until, None, "one page at a time");
        self.executing_until = Some(
            blocks
                .last()
                .map_or(Height(0), |last| last.block.header.height),
        );
        start(context, &self.tip, Work::Certified { from, blocks }, outbox);
    }

    /// That job has ended. Returns those of its blocks that are still to go to the disk.
    pub fn on_certified(&mut self, commits: Vec<Committed>) -> Result<Vec<Committed>, Fatal> {
        self.executing_until = None;
        self.extend(commits)
    }

    /// The one way onto the chain, for live blocks and fetched ones.
    fn extend(&mut self, mut commits: Vec<Committed>) -> Result<Vec<Committed>, Fatal> {
        commits.retain(|committed| committed.executed.head.height() > self.tip.height());
        if let Some(first) = commits.first()
            && first.executed.head.header.parent != self.tip.hash
        {
            return Err(Fatal::Diverged {
                height: first.executed.head.height(),
                cause: Invalid::Parent,
            });
        }
        if let Some(last) = commits.last_mut() {
            let head = &mut last.executed.head;
            if self.written_back > self.evicted_at {
                self.evicted_at = self.written_back;
                head.state.tree = head.state.tree.evict(self.written_back.0);
            }
            self.tip = head.clone();
        }
        Ok(commits)
    }

    pub fn on_written(&mut self, written_back: Height) {
        self.written_back = written_back;
    }
}

fn start(context: &Context, parent: &Head, work: Work, outbox: &mut Outbox) {
    let job = Job {
        parent: parent.clone(),
        verifier: context.verifier.clone(),
        work,
    };
    outbox.start(Task::Execute(job));
}
