//! Counts the paths that runs reach, so that a clean result is known to cover them.

use std::ops::{AddAssign, Index};

use crate::{
    chain::Protocol,
    consensus::{Message::PrePrepare, Outline, Proposal, Refusal},
    ledger::Operation,
    replica::Message,
};

macro_rules! marks {
    ($($variant:ident $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum Mark { $($variant,)* }

        const ALL: &[Mark] = &[$(Mark::$variant,)*];
        const NAMES: &[&str] = &[$($name,)*];
    };
}

marks! {
    CarriedOver "block_carried_over",
    RivalCertificates "two_blocks_prepared_at_one_height",
    EmptyBlock "empty_block",
    SkippedView "view_skipped",
    Overdue "overdue_transactions_sent",
    FetchedByHash "block_served_by_hash",
    Page "page_served",
    Outline "proposal_outlined",
    Parts "parts_of_a_block_served",
    OverdueParts "overdue_transactions_served",
    Withdrawn "failed_proposal_withdrawn",
    Relayed "message_relayed_by_gossip",
    KeptEarly "message_kept_for_a_later_height",
    SilentConnection "connection_went_silent",
    LostWrite "crash_lost_a_write",
    CrashMidSend "crash_between_sends",
    RestartWithVote "restart_after_a_vote",
    RestartInViewChange "restart_inside_a_view_change",
    Wiped "disk_wiped",
    Restored "backup_restored",
    BlockDamaged "stored_block_damaged",
    Mended "chain_mended_from_peers",
    BlocksLost "last_blocks_lost",
    Salvaged "blocks_salvaged",
    StateLoaded "evicted_state_loaded",
    Recovered "lost_journal_recovered",
    AskedAgain "recovery_repeated_in_a_new_epoch",
    Evidence "evidence_found",
    Epoch "epoch_changed",
    PoolFull "pool_full",
    OverBudget "refused_over_budget",
    WrongSender "refused_wrong_sender",
    BadSignature "refused_bad_signature",
    BadCertificate "refused_bad_certificate",
    BadClaim "refused_bad_claim",
    Unjustified "refused_unjustified_new_view",
    WrongBlock "refused_wrong_block",
    NotNew "refused_block_not_new",
    Untimely "refused_block_time",
    InvalidBlock "refused_invalid_block",
    Failed "transaction_failed",
    Swap "transaction_with_several_senders",
    Transfer "operation_transfer",
    Open "operation_open",
    Mint "operation_mint",
    Burn "operation_burn",
    SetKeys "operation_set_keys",
    Hold "operation_hold",
    Capture "operation_capture",
    Release "operation_release",
    Propose "operation_propose",
    Approve "operation_approve",
    Ready "operation_ready",
    Queue "operation_queue",
    CancelQueued "operation_cancel_queued",
    Prioritise "operation_prioritise",
    Settle "operation_settle",
    SetServicer "operation_set_servicer",
    SetBlocked "operation_set_blocked",
    StartRecovery "operation_start_recovery",
    CompleteRecovery "operation_complete_recovery",
    Object "operation_object",
    PublishKey "operation_publish_key",
    Attach "operation_attach",
    Netted "payments_netted",
    Lapsed "lapsed_payment_cleared",
    SettledByBackup "settlement_sent_by_a_backup",
    SplitVote "two_candidates_in_one_term",
    Truncated "accepted_block_replaced",
    LeaderBehind "proposer_behind_an_acceptor",
}

impl Mark {
    /// Under Raft and Paxos nobody lies, so only a wrong clock is refused.
    fn is_of(self, protocol: Protocol) -> bool {
        match self {
            Self::RivalCertificates
            | Self::EmptyBlock
            | Self::RestartInViewChange
            | Self::Evidence
            | Self::OverBudget
            | Self::WrongSender
            | Self::BadSignature
            | Self::BadCertificate
            | Self::BadClaim
            | Self::Unjustified
            | Self::WrongBlock
            | Self::NotNew
            | Self::InvalidBlock => protocol == Protocol::Pbft,
            Self::Truncated => protocol != Protocol::Pbft,
            Self::SplitVote => protocol == Protocol::Raft,
            Self::LeaderBehind => protocol == Protocol::Paxos,
            _ => true,
        }
    }

    pub fn of_operation(operation: &Operation) -> Self {
        match operation {
            Operation::Transfer { .. } => Self::Transfer,
            Operation::Open { .. } => Self::Open,
            Operation::Mint { .. } => Self::Mint,
            Operation::Burn { .. } => Self::Burn,
            Operation::SetKeys { .. } => Self::SetKeys,
            Operation::Hold { .. } => Self::Hold,
            Operation::Capture { .. } => Self::Capture,
            Operation::Release { .. } => Self::Release,
            Operation::Propose { .. } => Self::Propose,
            Operation::Approve { .. } => Self::Approve,
            Operation::Ready { .. } => Self::Ready,
            Operation::Queue { .. } => Self::Queue,
            Operation::CancelQueued { .. } => Self::CancelQueued,
            Operation::Prioritise { .. } => Self::Prioritise,
            Operation::Settle { .. } => Self::Settle,
            Operation::SetServicer { .. } => Self::SetServicer,
            Operation::SetBlocked { .. } => Self::SetBlocked,
            Operation::StartRecovery { .. } => Self::StartRecovery,
            Operation::CompleteRecovery { .. } => Self::CompleteRecovery,
            Operation::Object { .. } => Self::Object,
            Operation::PublishKey { .. } => Self::PublishKey,
            Operation::Attach { .. } => Self::Attach,
        }
    }

    pub fn of_refusal(refusal: &Refusal) -> Option<Self> {
        Some(match refusal {
            Refusal::Stale(_) => return None,
            Refusal::OverBudget => Self::OverBudget,
            Refusal::AnotherProtocol
            | Refusal::NotItsSigner
            | Refusal::NotAValidator
            | Refusal::NotThePrimary => Self::WrongSender,
            Refusal::BadSignature => Self::BadSignature,
            Refusal::BadCertificate(_) => Self::BadCertificate,
            Refusal::ClaimNotLower | Refusal::ClaimUnproved | Refusal::NotTheHighestCertificate => {
                Self::BadClaim
            }
            Refusal::MisplacedJustification | Refusal::Unjustified => Self::Unjustified,
            Refusal::VoteForAnotherBlock | Refusal::AnotherHeight | Refusal::DropsPreparedBlock => {
                Self::WrongBlock
            }
            Refusal::EmptyBlock | Refusal::AnotherProposer => Self::NotNew,
            Refusal::Untimely(_) | Refusal::AnotherTime(_) => Self::Untimely,
            Refusal::InvalidBlock(_) => Self::InvalidBlock,
        })
    }

    pub fn of_message(message: &Message) -> Option<Self> {
        match message {
            Message::Consensus(PrePrepare(proposal, _))
            | Message::Outline(Outline {
                proposal: Proposal::Pbft(proposal),
                ..
            }) if proposal
                .justification
                .as_ref()
                .is_some_and(|why| why.prepared.is_some()) =>
            {
                Some(Self::CarriedOver)
            }
            Message::Outline(_) => Some(Self::Outline),
            Message::Parts { .. } => Some(Self::Parts),
            Message::Overdue(_) | Message::OverdueNames(_) => Some(Self::Overdue),
            Message::OverdueParts(_) => Some(Self::OverdueParts),
            Message::Block(_) => Some(Self::FetchedByHash),
            Message::Page(blocks) if !blocks.is_empty() => Some(Self::Page),
            _ => None,
        }
    }
}

/// How often each path was reached or, once added up, in how many runs.
#[derive(Clone, Debug)]
pub(crate) struct Marks([u64; NAMES.len()]);

impl Default for Marks {
    fn default() -> Self {
        Self([0; _])
    }
}

impl Marks {
    pub(super) fn note(&mut self, marks: impl IntoIterator<Item = Mark>) {
        marks
            .into_iter()
            .for_each(|mark| self.0[mark as usize] += 1);
    }

    /// Those that a protocol has, by name.
    pub fn iter(&self, protocol: Protocol) -> impl Iterator<Item = (&'static str, u64)> {
        let all = ALL.iter().zip(NAMES).zip(self.0);
        all.filter_map(move |((mark, name), count)| mark.is_of(protocol).then_some((*name, count)))
    }
}

impl Index<Mark> for Marks {
    type Output = u64;

    fn index(&self, mark: Mark) -> &u64 {
        &self.0[mark as usize]
    }
}

impl AddAssign<&Self> for Marks {
    fn add_assign(&mut self, run: &Self) {
        self.0
            .iter_mut()
            .zip(run.0)
            .for_each(|(runs, count)| *runs += u64::from(count > 0));
    }
}
