//! Each check of light verification, by a proof that passes all the others.

use super::*;

const FOUNDERS: [&str; 3] = ["v0", "v1", "v2"];

/// Block 2 removes `v3` and so ends epoch 0. Blocks 3 and 4 are of epoch 1.
fn two_epochs() -> TestChain {
    let mut chain = TestChain::new(4);
    chain.commit(&[]);
    chain.enact(Change::RemoveValidator { name: name("v3") });
    chain.commit(&[]);
    chain.commit(&[]);
    chain
}

fn certify(chain: &TestChain, header: Header, signers: &[&str]) -> Certified {
    Certified {
        certificate: Some(chain.certificate(&header, signers.iter().copied())),
        header,
    }
}

fn header(chain: &TestChain, height: usize) -> Header {
    chain.links[height].block.header.clone()
}

fn checkpoint(chain: &TestChain, height: usize) -> Checkpoint {
    let header = header(chain, height);
    Checkpoint {
        height: header.height,
        hash: header.hash(),
    }
}

#[test]
fn a_checkpoint_is_one_height_and_one_hash() {
    let chain = two_epochs();
    let (right, other) = (checkpoint(&chain, 1), checkpoint(&chain, 2));
    let header = header(&chain, 1);
    assert!(right.is(&header));
    assert!(
        !Checkpoint {
            height: other.height,
            ..right
        }
        .is(&header)
    );
    assert!(
        !Checkpoint {
            hash: other.hash,
            ..right
        }
        .is(&header)
    );
}

#[test]
fn a_checkpoint_is_written_as_height_colon_hash() {
    let hash = BlockHash(Hash([0xab; 32]));
    let checkpoint = Checkpoint {
        height: Height(7),
        hash,
    };
    assert_eq!(checkpoint.to_string(), format!("7:{hash}"));
    assert_eq!(format!("7:{hash}").parse(), Ok(checkpoint));
    for text in [hash.to_string(), format!("x:{hash}"), "7:ab".into()] {
        assert!(text.parse::<Checkpoint>().is_err(), "{text}");
    }
}

#[test]
fn only_the_genesis_header_goes_without_a_certificate() {
    let chain = two_epochs();
    let check = |header| {
        Trust::new(&chain.genesis).check(&Certified {
            header,
            certificate: None,
        })
    };
    assert_eq!(check(header(&chain, 0)), Ok(()));
    assert_refused(check(header(&chain, 1)), "has no certificate");
    let another_block_0 = Header {
        time_ms: 1,
        ..header(&chain, 0)
    };
    assert_refused(check(another_block_0), "has no certificate");
}

#[test]
fn prepare_votes_certify_no_header() {
    let chain = TestChain::new(1);
    let (header, chain_id) = (chain.build(&[]).head.header, chain.genesis.chain_id());
    let check = |phase| {
        let Vote {
            view,
            key,
            signature,
            ..
        } = Vote::sign(
            &key("v0"),
            &chain_id,
            phase,
            header.height,
            View(0),
            header.hash(),
        );
        let signatures = vec![Signed { key, signature }];
        Trust::new(&chain.genesis).check(&Certified {
            header: header.clone(),
            certificate: Some(Certificate { view, signatures }),
        })
    };
    assert_eq!(check(Phase::Commit), Ok(()));
    assert_refused(check(Phase::Prepare), "wrong signature");
}

#[test]
fn each_header_is_checked_against_its_own_epoch_once_that_is_proved() {
    let chain = two_epochs();
    let (first, second) = (chain.genesis.validators(), &chain.links[2].next_validators);
    let mut trust = Trust::new(&chain.genesis);
    assert_refused(
        trust.check(&chain.links[3].block),
        "nothing proves the validators of epoch 1",
    );

    // A link that ends no epoch moves nothing on.
    trust.follow(&chain.links[1]).unwrap();
    assert_eq!((trust.latest(), trust.validators(1)), (first, None));

    trust.follow(&chain.links[2]).unwrap();
    assert_eq!(trust.latest(), second);
    assert_eq!(
        [0, 1, 2].map(|epoch| trust.validators(epoch)),
        [Some(first), Some(second), None]
    );
    for link in &chain.links {
        assert_eq!(trust.check(&link.block), Ok(()));
    }
}

#[test]
fn a_link_must_be_of_the_latest_epoch() {
    let chain = two_epochs();
    let mut trust = Trust::new(&chain.genesis);
    assert_refused(trust.follow(&chain.links[3]), "missing or out of order");
    trust.follow(&chain.links[2]).unwrap();
    // The founders, after their epoch, name the validators of epoch 2.
    let next = ValidatorSet {
        epoch: 2,
        ..chain.genesis.validators().clone()
    };
    assert_refused(
        trust.follow(&founders_name(&chain, next)),
        "missing or out of order",
    );
}

/// A link of epoch 0, well certified, that names these validators.
fn founders_name(chain: &TestChain, next_validators: ValidatorSet) -> Link {
    let header = Header {
        next_validators: next_validators.hash(),
        ..header(chain, 2)
    };
    Link {
        block: certify(chain, header, &FOUNDERS),
        next_validators,
    }
}

#[test]
fn a_link_must_be_certified_and_name_the_validators_that_come_with_it() {
    let chain = two_epochs();
    let mut trust = Trust::new(&chain.genesis);
    let mut uncertified = chain.links[2].clone();
    uncertified.block = certify(&chain, header(&chain, 2), &FOUNDERS[..2]);
    assert_refused(trust.follow(&uncertified), "has 2 signatures");
    let mut swapped = chain.links[2].clone();
    swapped.next_validators.validators[0].key = at("stranger").0;
    assert_refused(trust.follow(&swapped), "names other validators");
    assert_eq!(trust.latest(), chain.genesis.validators());
}

#[test]
fn other_validators_must_be_of_exactly_the_next_epoch() {
    let chain = two_epochs();
    let follow = |epoch| {
        let next = ValidatorSet {
            epoch,
            ..chain.links[2].next_validators.clone()
        };
        Trust::new(&chain.genesis).follow(&founders_name(&chain, next))
    };
    assert_eq!(follow(1), Ok(()));
    assert_refused(follow(0), "does not follow the one before");
    assert_refused(follow(2), "does not follow the one before");
}

#[test]
fn links_must_strictly_ascend_in_height() {
    let chain = two_epochs();
    let follow = |heights: [usize; 2]| {
        let links = heights.map(|height| chain.links[height].clone());
        Trust::new(&chain.genesis).follow_all(&links)
    };
    assert_eq!(follow([0, 1]), Ok(()));
    assert_refused(follow([1, 1]), "linking headers are out of order");
    assert_refused(follow([1, 0]), "linking headers are out of order");
    assert_refused(follow([1, 3]), "an epoch is missing");
}

#[test]
fn an_anchors_block_is_certified_above_its_links_and_in_their_last_epoch() {
    let chain = two_epochs();
    let verify = |links: &[usize], block: Certified| {
        let links = links
            .iter()
            .map(|&height| chain.links[height].clone())
            .collect();
        Anchor { links, block }
            .verify(&chain.genesis, None)
            .cloned()
    };
    let block = |height: usize| chain.links[height].block.clone();
    assert_eq!(verify(&[2, 3], block(4)), Ok(header(&chain, 4)));
    assert_refused(verify(&[2, 4], block(4)), "does not follow the epochs");
    assert_refused(verify(&[2, 4], block(3)), "does not follow the epochs");

    let of_epoch_0 = Header {
        epoch: 0,
        ..header(&chain, 4)
    };
    assert_refused(
        verify(&[2], certify(&chain, of_epoch_0, &FOUNDERS)),
        "does not follow the epochs",
    );
    assert_refused(
        verify(&[2], certify(&chain, header(&chain, 4), &["v0", "v3"])),
        "not a validator",
    );
}

#[test]
fn an_anchor_passes_through_genesis_its_links_and_its_block_and_no_other() {
    let chain = two_epochs();
    let anchor = chain.anchor(4, None);
    let verify = |height| anchor.verify(&chain.genesis, Some(checkpoint(&chain, height)));
    for height in [0, 2, 4] {
        assert_eq!(verify(height), Ok(&anchor.block.header));
    }
    for height in [1, 3] {
        assert_refused(verify(height), "does not pass through checkpoint");
    }
}
