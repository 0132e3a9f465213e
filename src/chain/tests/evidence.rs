//! Each check of an evidence file, by a file that passes all the others.

use super::*;

/// A vote by `v0` for the block whose hash repeats this byte.
fn vote(chain_id: &Hash, block: u8) -> Vote {
    let block = BlockHash(Hash([block; 32]));
    Vote::sign(
        &key("v0"),
        chain_id,
        Phase::Commit,
        Height(1),
        View(0),
        block,
    )
}

/// The verdict on true evidence against `v0`, after this change to it.
fn verify_after(change: impl FnOnce(&mut EvidenceFile)) -> Result<(), ProofError> {
    let genesis = TestChain::new(2).genesis;
    let chain_id = genesis.chain_id();
    let evidence = Evidence {
        validator: name("v0"),
        epoch: 0,
        first: vote(&chain_id, 1),
        second: vote(&chain_id, 2),
    };
    let mut file = EvidenceFile::new(chain_id, evidence, Vec::new());
    assert_eq!(file.verify(&genesis), Ok(()));
    change(&mut file);
    file.verify(&genesis)
}

#[test]
fn a_file_of_another_kind_format_or_chain_is_refused() {
    assert_refused(
        verify_after(|file| file.kind = "receipt".into()),
        "its kind is",
    );
    assert_refused(verify_after(|file| file.format = 2), "its format is 2");
    assert_refused(
        verify_after(|file| file.chain_id = Hash([1; 32])),
        "it is of chain",
    );
}

#[test]
fn the_key_must_be_the_named_validators_in_the_named_epoch() {
    let cause = "not that validator's in that epoch";
    assert_refused(
        verify_after(|file| file.evidence.validator = name("v1")),
        cause,
    );
    assert_refused(verify_after(|file| file.evidence.epoch = 1), cause);
}

#[test]
fn the_votes_must_be_for_two_blocks_in_ascending_order() {
    let repeat = |file: &mut EvidenceFile| file.evidence.second = file.evidence.first;
    assert_refused(verify_after(repeat), "do not conflict");
    let descend = |file: &mut EvidenceFile| file.evidence.second = vote(&file.chain_id, 0);
    assert_refused(verify_after(descend), "do not conflict");
}

#[test]
fn each_vote_must_be_signed_for_this_chain() {
    let (other, cause) = (Hash([1; 32]), "signature is wrong");
    assert_refused(
        verify_after(|file| file.evidence.first = vote(&other, 1)),
        cause,
    );
    assert_refused(
        verify_after(|file| file.evidence.second = vote(&other, 2)),
        cause,
    );
}
