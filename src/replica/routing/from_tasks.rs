//! Routes the shell's answers to tasks: signatures, executions and synced writes.

use crate::{
    consensus::Input,
    crypto::{Hash, Signature},
    replica::{Committed, Done, Failure, Fatal, Replica, Written, job::Outcome, statuses},
};

impl Replica {
    pub(in crate::replica) fn on_signed(
        &mut self,
        digest: Hash,
        signature: Signature,
    ) -> Result<(), Fatal> {
        let (now_ms, timeout_ms) = (self.context.now.steady_ms, self.context.timeout_ms());
        self.context.signer.on_signed(digest, now_ms, timeout_ms);
        let notice = self.notices.on_signed(&self.context, digest, signature);
        let settlement = self.settler.on_signed(&self.context, digest, signature);
        if let Some(own) = notice.or(settlement) {
            self.pool.admit_own(&self.context, vec![own].into())?;
        }
        self.consult(Input::Signed { digest, signature });
        Ok(())
    }

    pub(in crate::replica) fn on_executed(
        &mut self,
        Done { parent, outcome }: Done,
    ) -> Result<(), Fatal> {
        // Its height has ended meanwhile. The disk may even have written over the state that it
        // read.
        let is_outdated = parent < self.context.head.height();
        match outcome {
            Outcome::Built { .. } if is_outdated => {}
            Outcome::Built { view, executed } => {
                let executed = executed?;
                let block = executed.as_ref().map(|executed| executed.block.clone());
                match executed {
                    Some(executed) => self.executor.keep(executed),
                    None => {
                        self.settler.on_nothing_built();
                        self.pool.revalidate(&self.context)?;
                    }
                }
                self.consult(Input::Built { view, block });
            }
            Outcome::Judged { block, .. } if is_outdated => self.executor.on_judged(&block.hash()),
            Outcome::Judged { block, verdict } => {
                self.executor.on_judged(&block.hash());
                let verdict = verdict?.map(|executed| self.executor.keep(executed));
                // A quorum voted for a missing block, so any fault but a swapped body is this
                // node's.
                if let Err(cause) = &verdict
                    && self.context.is_missing(&block.hash())
                    && block.is_whole()
                {
                    return Err(Fatal::Diverged {
                        height: block.header.height,
                        cause: cause.clone(),
                    });
                }
                self.consult(Input::Judged { block, verdict });
            }
            Outcome::Certified {
                from,
                commits,
                result,
            } => {
                self.writer.commit(self.executor.on_certified(commits)?);
                if !(is_outdated && matches!(result, Err(Failure::Fatal(Fatal::Storage(_))))) {
                    self.catch_up.judge_answer(&self.context, from, &result);
                    self.outbox.report_refusal(from, result)?;
                }
            }
        }
        Ok(())
    }

    pub(in crate::replica) fn on_written(&mut self, written: Written) -> Result<(), Fatal> {
        self.writer.on_written(&written);
        self.executor.on_written(written.written_back);
        self.measure();
        for _ in 0..written.vote_states {
            self.consult(Input::Persisted);
        }
        for committed in &written.commits {
            self.adopt(committed)?;
        }
        if !written.commits.is_empty() {
            statuses::send_to_followers(&self.context, &mut self.outbox);
            self.tick();
        }
        Ok(())
    }

    /// A block is on the disk, and so becomes the head.
    fn adopt(
        &mut self,
        Committed {
            executed,
            certificate,
        }: &Committed,
    ) -> Result<(), Fatal> {
        let (head, conditions, now) = (&executed.head, self.conditions(), self.context.now);
        let outputs = self.context.consensus.step(
            Input::Committed {
                head,
                certificate,
                conditions,
            },
            now,
        );
        self.context.head = head.clone();
        self.context.committed_ms = Some(now.steady_ms);
        self.proposer
            .on_commit(&self.context, head.hash, &mut self.outbox);
        self.executor.on_commit();
        self.rebuilder.on_commit();
        self.catch_up.on_commit();
        self.pool
            .on_commit(&self.context, executed, &mut self.outbox)?;
        self.settler.on_commit(&self.context, executed)?;
        self.report_upgrade();
        for output in outputs {
            self.carry_out(output);
        }
        Ok(())
    }
}
