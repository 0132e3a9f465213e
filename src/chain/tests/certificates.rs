//! Validator sets, votes, and what certifies a block.

use super::*;

#[test]
fn a_certificate_is_exactly_a_quorum_of_distinct_validators() {
    let chain = TestChain::new(5);
    let (header, verifier) = (chain.build(&[]).head.header, Verifier::default());
    let check = |certificate: &Certificate| {
        let subject = (Phase::Commit, header.height, header.hash());
        certificate.check(
            Protocol::Pbft,
            &chain.genesis.chain_id(),
            chain.genesis.validators(),
            &verifier,
            subject,
        )
    };
    let mut good = chain.certificate(&header, ["v0", "v1", "v2", "v4"]);
    assert_eq!(check(&good), Ok(()));
    for (signers, cause) in [
        (&[][..], "has 0 signatures"),
        (&["v0", "v1", "v2"], "has 3 signatures, where a quorum is 4"),
        (&["v0", "v1", "v2", "v3", "v4"], "has 5 signatures"),
        (&["v0", "v1", "v2", "v2"], "repeats a signer"),
        (&["v0", "v1", "v2", "alice"], "not a validator"),
    ] {
        let error = check(&chain.certificate(&header, signers.iter().copied()))
            .unwrap_err()
            .to_string();
        assert!(error.contains(cause), "{error}");
    }
    good.signatures.swap(0, 1);
    assert!(check(&good).is_err());
}

#[test]
fn a_certificate_holds_for_one_chain_phase_height_view_and_block() {
    let chain = TestChain::new(4);
    let (header, verifier, id) = (
        chain.build(&[]).head.header,
        Verifier::default(),
        chain.genesis.chain_id(),
    );
    let (signed, block) = (
        chain.certificate(&header, ["v0", "v1", "v2"]),
        header.hash(),
    );
    let holds = |id, phase, height, view, block| {
        let certificate = Certificate {
            view: View(view),
            ..signed.clone()
        };
        certificate
            .check(
                Protocol::Pbft,
                &id,
                chain.genesis.validators(),
                &verifier,
                (phase, Height(height), block),
            )
            .is_ok()
    };
    assert!(holds(id, Phase::Commit, 1, 0, block));
    assert!(!holds(Hash([1; 32]), Phase::Commit, 1, 0, block));
    assert!(!holds(id, Phase::Prepare, 1, 0, block));
    assert!(!holds(id, Phase::Commit, 2, 0, block));
    assert!(!holds(id, Phase::Commit, 1, 1, block));
    assert!(!holds(id, Phase::Commit, 1, 0, header.parent));
}

#[test]
fn one_wrong_signature_anywhere_spoils_a_certificate_and_names_its_signer() {
    let chain = TestChain::new(4);
    let (header, validators) = (chain.build(&[]).head.header, chain.genesis.validators());
    let good = chain.certificate(&header, ["v0", "v1", "v2"]);
    for index in 0..3 {
        let mut bad = good.clone();
        bad.signatures[index].signature = good.signatures[(index + 1) % 3].signature;
        let subject = (Phase::Commit, header.height, header.hash());
        let verdict = bad.check(
            Protocol::Pbft,
            &chain.genesis.chain_id(),
            validators,
            &Verifier::default(),
            subject,
        );
        let signer = validators.name_of(&bad.signatures[index].key).unwrap();
        assert_refused(verdict, &format!("has a wrong signature from {signer}"));
    }
}

#[test]
fn a_certificate_gives_back_the_votes_that_made_it() {
    let (chain_id, block) = (Hash([1; 32]), BlockHash(Hash([2; 32])));
    let votes = ["v0", "v1"].map(|who| {
        Vote::sign(
            &key(who),
            &chain_id,
            Phase::Prepare,
            Height(3),
            View(4),
            block,
        )
    });
    let signed = |Vote { key, signature, .. }| Signed { key, signature };
    let certificate = Certificate {
        view: View(4),
        signatures: votes.map(signed).to_vec(),
    };
    assert!(
        certificate
            .votes(Phase::Prepare, Height(3), block)
            .eq(votes)
    );
}

#[test]
fn the_quorum_and_the_faults_tolerated_follow_the_number_of_validators() {
    let validator = Validator {
        name: name("v0"),
        key: at("v0").0,
    };
    for (count, quorum, faults) in [
        (0, 0, 0),
        (1, 1, 0),
        (2, 2, 0),
        (3, 2, 0),
        (4, 3, 1),
        (5, 4, 1),
        (6, 4, 1),
        (7, 5, 2),
        (100, 67, 33),
    ] {
        let set = ValidatorSet {
            epoch: 0,
            validators: vec![validator.clone(); count],
        };
        assert_eq!(
            (set.len(), set.quorum(), set.faults_tolerated()),
            (count, quorum, faults)
        );
    }
}

#[test]
fn a_validator_set_knows_its_own_keys_and_no_other() {
    let set = TestChain::new(2).genesis.validators().clone();
    assert!(set.keys().eq([at("v0").0, at("v1").0]));
    for who in ["v0", "v1"] {
        assert!(set.contains(&at(who).0));
        assert_eq!(set.name_of(&at(who).0), Some(&name(who)));
    }
    assert!(!set.contains(&at("v0-admin").0));
    assert_eq!(set.name_of(&at("v0-admin").0), None);
}

#[test]
fn a_validator_sets_hash_covers_its_epoch_names_and_keys() {
    let set = TestChain::new(2).genesis.validators().clone();
    let mut changed = std::collections::BTreeSet::new();
    for_each_change(&set, |place, other| {
        assert_ne!(other.hash(), set.hash(), "{place}");
        changed.insert(place.to_owned());
    });
    for place in ["/epoch", "/validators/1/name", "/validators/1/key"] {
        assert!(changed.contains(place), "{place}");
    }
}
