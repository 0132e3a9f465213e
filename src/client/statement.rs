//! Fetches and verifies a statement, a page at a time and from whichever node answers.

use std::{ops::Range, time::Duration};

use serde::de::IgnoredAny;
use tokio::time::{Instant, sleep};

use super::{
    Answer, Client, Error, Node, RETRY_DELAY, ensure_honest,
    history::off_checkpoint,
    lock,
    pages::{History, proofs},
};
use crate::{
    api::{MAX_INCLUSIONS, MAX_PAGE, requests},
    chain::{Checkpoint, Inclusion, Line, Period, Statement, StatementCheck},
    clock::now_ms,
    ledger::Address,
};

/// What [`Client::statement`] keeps in memory. As JSON, a transaction takes about 5 KB, and 1 KB more
/// for each operation.
const MAX_MOVEMENTS: u64 = 100_000;
const MAX_KB: usize = 800_000;
/// How long an idle chain is given to make the block that closes a period.
const CLOSING_TIMEOUT: Duration = Duration::from_secs(5);
const ANOTHER_PERIOD: &str = "it gave a statement of another period";

/// A statement that is being fetched. Each page is proved, and follows the last with no gap.
pub struct StatementPages {
    client: Client,
    frame: Statement,
    check: StatementCheck,
    /// The number of the period's last movement.
    end: u64,
    /// How many movements the next page asks for: twice what the last one held.
    window: u64,
}

impl Client {
    /// Offline proof of all that moved in an account at block times within `times_ms`, with what it
    /// proves. Use `0..u64::MAX` for all time. **The chain may not have reached the end of the
    /// period**: see [`Period::reaches`]. For over 100,000 movements, use [`Self::statement_pages`].
    pub async fn statement(
        &self,
        address: Address,
        times_ms: Range<u64>,
        checkpoint: Option<Checkpoint>,
    ) -> Result<(Statement, Period), Error> {
        let mut pages = self.statement_pages(address, times_ms, checkpoint).await?;
        let too_large = |what| {
            Error::Invalid(format!(
                "the period has {what}; ask for shorter ones, or use statement_pages"
            ))
        };
        if pages.remaining() > MAX_MOVEMENTS {
            return Err(too_large(format!(
                "{} movements, and a statement holds {MAX_MOVEMENTS}",
                pages.remaining()
            )));
        }
        let (mut inclusions, mut lines, mut size_kb) = (Vec::new(), Vec::new(), 0);
        while let Some((proved, more)) = pages.next().await? {
            size_kb += proved
                .iter()
                .map(|one| 5 + one.transaction.operations.len())
                .sum::<usize>();
            if size_kb > MAX_KB {
                return Err(too_large(format!("over {} MB of proofs", MAX_KB / 1_000)));
            }
            inclusions.extend(proved);
            lines.extend(more);
        }
        let (mut statement, mut period) = pages.finish().await?;
        (statement.movements, period.movements) = (inclusions, lines);
        Ok((statement, period))
    }

    /// As [`Self::statement`], for a period of any length.
    pub async fn statement_pages(
        &self,
        address: Address,
        times_ms: Range<u64>,
        checkpoint: Option<Checkpoint>,
    ) -> Result<StatementPages, Error> {
        if times_ms.is_empty() {
            return Err(Error::Invalid("the period ends before it starts".into()));
        }
        // Another node may have more of the period than the client has seen.
        if self.0.nodes.len() > 1 && !self.has_seen(times_ms.end) {
            self.learn_newest_header().await;
        }
        let pages = self
            .ask(|node| self.begin_statement(node, address, &times_ms, checkpoint))
            .await??;
        if let Some(genesis) = self.genesis() {
            pages
                .frame
                .anchor
                .verify(genesis, checkpoint)
                .map_err(off_checkpoint)?;
        }
        Ok(pages)
    }

    fn has_seen(&self, time_ms: u64) -> bool {
        lock(&self.0.progress).newest().time_ms >= time_ms
    }

    /// Only a later block proves that a period is over, and an idle chain makes none. So if this time
    /// is past and no block is as late, it asks the validators for one. Returns whether there is one.
    pub async fn close_period(&self, end_ms: u64) -> bool {
        let deadline = Instant::now() + CLOSING_TIMEOUT.min(self.0.timeout);
        while !self.has_seen(end_ms) && end_ms <= now_ms() && Instant::now() < deadline {
            let asked = self.candidates().into_iter().map(|node| {
                node.call_within::<IgnoredAny>(
                    CLOSING_TIMEOUT / 2,
                    "request_block",
                    requests::RequestBlock { time_ms: end_ms },
                )
            });
            let is_heeded = futures::future::join_all(asked)
                .await
                .iter()
                .any(Result::is_ok);
            self.learn_newest_header().await;
            if !is_heeded {
                break;
            }
            if !self.has_seen(end_ms) {
                sleep(RETRY_DELAY).await;
            }
        }
        self.has_seen(end_ms)
    }

    async fn begin_statement(
        &self,
        node: &Node,
        address: Address,
        times_ms: &Range<u64>,
        checkpoint: Option<Checkpoint>,
    ) -> Answer<Result<StatementPages, Error>> {
        node.wait_for_height(checkpoint.map(|checkpoint| checkpoint.height))
            .await?;
        let reply = self.account_at(node, address).await?;
        let Some((account, proof)) = reply.account.zip(reply.proof) else {
            let cause = format!(
                "{address} has no account at block {}, so it has no statement",
                reply.height
            );
            return Ok(Err(Error::Invalid(cause)));
        };
        let (header, total) = (&proof.block.header, account.movements);
        let history = History {
            node,
            address,
            header,
        };
        let start = history.count_before(times_ms.start, 0..total).await?;
        let end = history.count_before(times_ms.end, start..total).await?;

        // Both ends are proved now, so that no later page can be blamed for this node's word.
        let proved_at = async |index: u64, is_placed: &(dyn Fn(u64) -> bool + Sync)| {
            let inclusion = history.inclusion_of(index).await?;
            inclusion.verify(&self.chain_id(), header)?;
            let has_it = inclusion.lines(address).any(|line| line.seq == index + 1);
            ensure_honest(
                has_it && is_placed(inclusion.header.time_ms),
                ANOTHER_PERIOD,
            )?;
            Answer::Ok(inclusion)
        };
        let anchor = self.anchor_at(node, header, checkpoint).await?;
        let mut frame = Statement::new(
            self.chain_id(),
            address,
            account,
            proof.state.clone(),
            anchor,
        );
        if start > 0 {
            frame.before = Some(proved_at(start - 1, &|ms| ms < times_ms.start).await?);
        }
        if end < total {
            frame.after = Some(proved_at(end, &|ms| ms >= times_ms.end).await?);
        }
        if start < end {
            proved_at(start, &|ms| times_ms.contains(&ms)).await?;
            proved_at(end - 1, &|ms| times_ms.contains(&ms)).await?;
        }
        Ok(Ok(StatementPages {
            client: self.clone(),
            check: StatementCheck::new(&frame)?,
            frame,
            end,
            window: MAX_INCLUSIONS as u64,
        }))
    }
}

impl StatementPages {
    /// How many movements are still to come.
    pub fn remaining(&self) -> u64 {
        self.end.saturating_sub(self.check.seq())
    }

    fn history<'a>(&'a self, node: &'a Node) -> History<'a> {
        History {
            node,
            address: self.frame.address,
            header: &self.frame.anchor.block.header,
        }
    }

    /// The next few of the statement's `movements`, and their lines. After an error it can be called
    /// again.
    pub async fn next(&mut self) -> Result<Option<(Vec<Inclusion>, Vec<Line>)>, Error> {
        if self.remaining() == 0 {
            return Ok(None);
        }
        let (check, inclusions, lines) = self.client.ask(|node| self.page_at(node)).await?;
        (self.check, self.window) = (check, (2 * lines.len()).min(MAX_PAGE) as u64);
        if inclusions.len() == MAX_INCLUSIONS {
            self.window /= 2;
        }
        Ok(Some((inclusions, lines)))
    }

    async fn page_at(&self, node: &Node) -> Answer<(StatementCheck, Vec<Inclusion>, Vec<Line>)> {
        let (history, mut check) = (self.history(node), self.check.clone());
        let hashes = history
            .hashes(check.seq()..self.end.min(check.seq() + self.window))
            .await?;
        let (mut inclusions, mut lines) = (Vec::new(), Vec::new());
        for proof in proofs(node, &hashes, history.header.height).await? {
            let inclusion = proof.readable()?;
            lines.extend(check.push(&inclusion)?);
            inclusions.push(inclusion);
        }
        ensure_honest(check.seq() <= self.end, ANOTHER_PERIOD)?;
        Ok((check, inclusions, lines))
    }

    /// The statement and what it proves, both without the movements that [`Self::next`] has given.
    pub async fn finish(self) -> Result<(Statement, Period), Error> {
        if self.remaining() > 0 {
            return Err(Error::Invalid(
                "the statement has pages that were not read".into(),
            ));
        }
        self.client.ask(|node| self.finish_at(node)).await
    }

    async fn finish_at(&self, node: &Node) -> Answer<(Statement, Period)> {
        let (history, mut frame) = (self.history(node), self.frame.clone());
        let idle = frame
            .account
            .balances
            .iter()
            .filter(|now| now.last_seq > self.end && !self.check.has_moved(now.asset));
        let assets = idle.map(|balance| balance.asset).collect();
        let after = frame.after.as_ref().map(|after| &after.hash);
        let witnesses = history
            .witnesses(self.end..frame.account.movements, assets, after)
            .await?;
        frame.witnesses = history.inclusions(&witnesses).await?;
        let period = self.check.finish(&frame)?;
        Ok((frame, period))
    }
}
