//! What may follow a block.

use bytes::Bytes;

use super::*;
use crate::{
    chain::head::{Invalid, Rebuilt},
    encoding::{decode, encode},
    ledger::{
        MAX_BLOCK_SIGNATURES, PROTOCOL_VERSION, Reason, Verified,
        tests::{add_validator, pay},
    },
    workers::Workers,
};

fn judge(chain: &TestChain, block: Block) -> Result<Executed, Invalid> {
    chain
        .head()
        .execute(&Arc::new(block), &Verifier::default())
        .unwrap()
}

/// The next block with these bytes, whose header names them and has an empty block's results.
fn holding(chain: &TestChain, transactions: Vec<Bytes>) -> Block {
    let header = Header {
        body_hash: Block::body_hash(&transactions),
        ..chain.build(&[]).head.header
    };
    Block {
        header,
        transactions,
    }
}

#[test]
fn a_backup_gets_the_proposers_results_from_the_blocks_bytes() {
    let mut chain = TestChain::new(4);
    let payments =
        [600, 600, 400].map(|units| chain.sign("alice", vec![pay("alice", "bob", "USD", units)]));
    let built = chain.build(&payments);
    let bytes = encode(&built.block);
    assert!(bytes.len() <= built.block.size());
    let checked = judge(&chain, decode(&bytes).unwrap()).unwrap();
    assert_eq!(
        (checked.head.hash, &checked.outcomes),
        (built.head.hash, &built.outcomes)
    );
    assert_eq!(
        checked
            .outcomes
            .iter()
            .map(|o| o.failure.is_some())
            .collect::<Vec<_>>(),
        [false, true, false]
    );
    assert_eq!(
        chain
            .head()
            .replay(&built.block)
            .unwrap()
            .unwrap()
            .head
            .hash,
        built.head.hash
    );
}

#[test]
fn a_proposer_chooses_nothing_in_a_header_but_its_name_and_a_later_time() {
    let mut chain = TestChain::new(4);
    chain.run("alice", vec![]);
    let payment = chain.sign("alice", vec![pay("alice", "bob", "USD", 1)]);
    let good = Block::clone(&chain.build(&[payment]).block);
    let mut fields = std::collections::BTreeSet::new();
    for_each_change(&good.header, |field, header| {
        let is_free = header.time_ms.abs_diff(good.header.time_ms) == 1;
        assert_eq!(
            judge(
                &chain,
                Block {
                    header,
                    ..good.clone()
                }
            )
            .is_ok(),
            is_free,
            "{field}"
        );
        fields.insert(field.to_owned());
    });
    assert_eq!(fields.len(), 12);
    let early = Header {
        time_ms: chain.head().header.time_ms - 1,
        ..good.header.clone()
    };
    assert!(matches!(
        judge(
            &chain,
            Block {
                header: early,
                ..good
            }
        ),
        Err(Invalid::Time)
    ));
    chain.time_ms = 0;
    assert_eq!(
        chain.build(&[]).head.header.time_ms,
        chain.head().header.time_ms
    );
}

#[test]
fn one_rejected_transaction_makes_a_block_invalid() {
    let mut chain = TestChain::new(4);
    let good = chain.sign("alice", vec![]).bytes().clone();
    let mut forged = good.to_vec();
    forged[good.len() - 10] ^= 1;
    let stranger = chain.sign("nobody", vec![]).bytes().clone();
    for (second, reason) in [
        (good.clone(), Reason::NonceUsed),
        (forged.into(), Reason::BadSignature),
        (stranger, Reason::UnknownSender),
    ] {
        let verdict = judge(&chain, holding(&chain, vec![good.clone(), second]));
        assert!(
            matches!(verdict, Err(Invalid::Rejected(1, found)) if found == reason),
            "{reason}"
        );
    }
    assert!(matches!(
        judge(&chain, holding(&chain, vec![good.slice(1..)])),
        Err(Invalid::Malformed(0, _))
    ));
    let swapped = Block {
        transactions: vec![good],
        ..holding(&chain, vec![])
    };
    assert!(matches!(judge(&chain, swapped), Err(Invalid::Body)));
}

#[test]
fn a_block_over_any_limit_is_refused_before_a_signature_is_checked() {
    for (setting, value, operations, fit) in [
        ("max_block_signatures", 32, 0, 32),
        ("max_block_operations", 1_024, 512, 2),
        ("max_block_bytes", 256 << 10, 1_000, 3),
    ] {
        let mut chain = TestChain::new(1);
        chain.enact(Change::SetParams {
            values: vec![(setting.into(), value)],
        });
        let payments = vec![pay("alice", "bob", "USD", 1); operations];
        let transactions: Vec<_> = (0..=fit)
            .map(|_| chain.sign("alice", payments.clone()))
            .collect();
        assert!(
            judge(
                &chain,
                Block::clone(&chain.build(&transactions[..fit]).block)
            )
            .is_ok(),
            "{setting}"
        );
        let (over, verifier) = (chain.build(&transactions).block, Verifier::default());
        assert!(
            matches!(
                chain.head().execute(&over, &verifier).unwrap(),
                Err(Invalid::TooLarge)
            ),
            "{setting}"
        );
        assert_eq!(verifier.batch_checks(), 0);
    }
}

#[test]
fn a_block_of_more_transactions_than_could_be_legal_does_not_decode() {
    let chain = TestChain::new(1);
    let decodes =
        |count| decode::<Block>(&encode(&holding(&chain, vec![Bytes::new(); count]))).is_ok();
    assert!(decodes(MAX_BLOCK_SIGNATURES) && !decodes(MAX_BLOCK_SIGNATURES + 1));
}

#[test]
fn the_block_that_changes_the_validators_belongs_to_the_old_epoch() {
    let mut chain = TestChain::new(4);
    chain.enact(add_validator("v4"));
    chain.run("v4", vec![Operation::Ready { node: at("v4") }]);
    chain.run("alice", vec![]);
    let epochs = chain
        .links
        .iter()
        .map(|link| (link.block.header.epoch, link.next_validators.len()));
    assert_eq!(epochs.collect::<Vec<_>>(), [(0, 4), (0, 4), (0, 5), (1, 5)]);
    assert!(
        chain
            .links
            .iter()
            .all(|link| link.block.header.next_validators == link.next_validators.hash())
    );
}

#[test]
fn the_block_that_upgrades_is_under_the_old_version_and_its_head_needs_the_new() {
    let mut chain = TestChain::new(4);
    for version in 1..=PROTOCOL_VERSION {
        assert_eq!(chain.head().needs_upgrade(), None);
        chain.enact(Change::Upgrade {
            protocol_version: version + 1,
        });
        assert_eq!(chain.head().header.protocol_version, version);
    }
    let unknown = PROTOCOL_VERSION + 1;
    assert_eq!(chain.head().needs_upgrade(), Some(unknown));
    assert_eq!(chain.build(&[]).head.header.protocol_version, unknown);
}

#[test]
fn a_block_comes_out_the_same_however_its_work_is_split() {
    let mut chain = TestChain::new(4);
    let by = at("alice");
    let open = |number: u32| Operation::Open {
        by,
        address: at(&format!("customer {number}")),
        registrar: false,
    };
    // So that the tree has inner nodes.
    chain.run("alice", (0..100).map(open).collect());
    let mut transactions = Vec::from_iter(
        [100..700, 700..1_300].map(|numbers| chain.sign("alice", numbers.map(open).collect())),
    );
    transactions.extend((0..600).map(|number| {
        chain.sign(
            "alice",
            vec![pay("alice", &format!("customer {number}"), "USD", 1)],
        )
    }));
    let built = chain.build(&transactions);
    assert!(
        built.outcomes.len() == 602
            && built
                .outcomes
                .iter()
                .all(|outcome| outcome.failure.is_none())
    );

    let mut head = chain.head().clone();
    head.state.tree = head.state.tree.with_workers(Workers::backwards());
    let split = head.execute(&built.block, &Verifier::new(Workers::backwards()));
    assert_eq!(split.unwrap().unwrap().head.hash, built.head.hash);
}

#[test]
fn a_known_transaction_vouches_for_its_own_bytes_alone() {
    let mut chain = TestChain::new(4);
    let payments = [1, 2].map(|units| chain.sign("alice", vec![pay("alice", "bob", "USD", units)]));
    let known = Verified::all(&Verifier::default(), payments.clone().map(Arc::new).into());
    let (built, verifier) = (chain.build(&payments), Verifier::default());
    let judge = |block: &Arc<Block>| {
        let rebuilt = Rebuilt::new(block.clone(), known.clone());
        chain
            .head()
            .execute_knowing(block, rebuilt.as_ref(), &verifier)
            .unwrap()
    };
    assert_eq!(judge(&built.block).unwrap().head.hash, built.head.hash);
    assert_eq!(verifier.batch_checks(), 0);

    // The same hash, with another signature.
    let mut forged = payments[1].as_bytes().to_vec();
    let in_signature = forged.len() - 10;
    forged[in_signature] ^= 1;
    let block = holding(&chain, vec![payments[0].bytes().clone(), forged.into()]);
    assert!(matches!(
        judge(&block.into()),
        Err(Invalid::Rejected(1, Reason::BadSignature))
    ));
}

#[test]
fn a_rebuilt_block_vouches_for_no_other_body_under_its_header() {
    let mut chain = TestChain::new(4);
    let payments = [1, 2].map(|units| chain.sign("alice", vec![pay("alice", "bob", "USD", units)]));
    let built = chain.build(&payments[..1]).block;
    let swapped = Arc::new(Block {
        header: built.header.clone(),
        transactions: vec![payments[1].bytes().clone()],
    });
    assert!(Rebuilt::new(swapped.clone(), Vec::new()).is_none());
    let rebuilt = Rebuilt::new(built, Vec::new()).unwrap();
    let verdict = chain
        .head()
        .execute_knowing(&swapped, Some(&rebuilt), &Verifier::default());
    assert!(matches!(verdict, Ok(Err(Invalid::Body))));
}
