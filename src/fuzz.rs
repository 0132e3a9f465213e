//! The entry points of the fuzzers in `fuzz/`: one for each decoder of outside bytes. Each goes on
//! to use what it has decoded, and panics if a promise about it is broken.

use std::{fmt::Debug, path::Path, str::FromStr, sync::LazyLock};

use crate::{
    amounts::Assets,
    api::{queries::*, requests::*},
    books::AddressBook,
    chain::{Checkpoint, EvidenceFile, Genesis, Receipt, Statement},
    crypto::{Hash, SecretKey, Signature},
    encoding::{encode, from_json},
    ledger::{Address, AssetCode, Body, Delta, MAX_DECIMALS, Name, Nonce, Transaction, Units},
    network, node,
    payments::{Bundle, FileReader, TransactionFile},
    rpc, sim, storage,
};

/// The chain of the fixtures, which are the proofs' first corpus.
static GENESIS: LazyLock<Genesis> =
    LazyLock::new(|| Genesis::parse(include_str!("../tests/fixtures/home/genesis.json")).unwrap());

/// For readers that take a path, so that their handling of encodings is fuzzed too.
fn as_file(bytes: &[u8], read: impl FnOnce(&Path)) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    read(file.path());
}

pub fn transaction(bytes: &[u8]) {
    let Ok(transaction) = Transaction::decode(&Hash::default(), bytes) else {
        return;
    };
    assert_eq!(
        encode(&(transaction.body(), transaction.signatures())),
        bytes
    );
    let json = serde_json::to_string(transaction.body()).unwrap();
    assert_eq!(from_json::<Body>(&json).as_ref(), Ok(transaction.body()));
    sim::fuzz::execute(&transaction);
}

pub fn peer_message(bytes: &[u8]) {
    network::fuzz::message(bytes)
        .into_iter()
        .for_each(sim::fuzz::hear);
}

pub fn rpc_request(bytes: &[u8]) {
    rpc::fuzz(bytes);
    macro_rules! parse_as {
        ($($request:ident)*) => { $(let _ = serde_json::from_slice::<$request>(bytes);)* };
    }
    parse_as!(Submit GetTransaction GetAccount GetNonce GetState GetBlock SubscribeBlocks GetMovements);
    parse_as!(GetReceipt GetInclusions GetAnchor GetEpochs DryRun RequestBlock GetSettlement);
    parse_as!(GetQueue GetPayments GetCustomer GetHolds GetDirectory);
}

pub fn genesis(bytes: &[u8]) {
    let Some(genesis) = str::from_utf8(bytes)
        .ok()
        .and_then(|text| Genesis::parse(text).ok())
    else {
        return;
    };
    let written = serde_json::to_string(genesis.file()).unwrap();
    assert_eq!(
        Genesis::parse(&written).unwrap().chain_id(),
        genesis.chain_id()
    );
}

pub fn proof(bytes: &[u8]) {
    let Ok(text) = str::from_utf8(bytes) else {
        return;
    };
    let _ = from_json::<Receipt>(text).map(|receipt| receipt.verify(&GENESIS, None).is_ok());
    let _ = from_json::<Statement>(text).map(|statement| statement.verify(&GENESIS, None));
    let _ = from_json::<EvidenceFile>(text).map(|evidence| evidence.verify(&GENESIS));
}

/// Addresses, amounts, keys and the other short forms.
pub fn text(bytes: &[u8]) {
    fn reads_back<T: FromStr<Err: Debug> + ToString + PartialEq + Debug>(text: &str) {
        if let Ok(value) = text.parse::<T>() {
            assert_eq!(value.to_string().parse::<T>().unwrap(), value);
        }
    }
    let Ok(text) = str::from_utf8(bytes) else {
        return;
    };
    reads_back::<Address>(text);
    reads_back::<AssetCode>(text);
    reads_back::<Checkpoint>(text);
    reads_back::<Delta>(text);
    reads_back::<Name>(text);
    reads_back::<Nonce>(text);
    reads_back::<Signature>(text);
    reads_back::<Units>(text);
    for decimals in [0, 2, MAX_DECIMALS] {
        if let Ok(units) = Units::from_amount(text, decimals) {
            assert_eq!(
                Units::from_amount(&units.to_amount(decimals), decimals),
                Ok(units)
            );
        }
    }
    let _ = SecretKey::from_pem(text);
    let _ = text.parse::<crate::pkcs11::Uri>();
}

pub fn journal(bytes: &[u8]) {
    storage::fuzz_journal(bytes);
}

pub fn config(bytes: &[u8]) {
    as_file(bytes, |path| drop(node::Config::read(path)));
}

pub fn payment_file(bytes: &[u8]) {
    let _ = FileReader::new(&Assets::new(GENESIS.assets())).read(bytes);
    let _ = AddressBook::read(bytes);
}

/// The input is a sheet's XML, which a fuzzer could not reach through the zip's checksums.
pub fn workbook(bytes: &[u8]) {
    payment_file(&crate::payments::workbook_of(&[("Sheet", bytes)]));
}

pub fn transaction_file(bytes: &[u8]) {
    let text = crate::text::decode(bytes).ok();
    if let Some(bundle) = text.as_ref().and_then(|text| Bundle::parse(text).ok()) {
        assert_eq!(
            Bundle::parse(&bundle.to_json()).unwrap().totals(),
            bundle.totals()
        );
    }
    let Some(file) = text.and_then(|text| TransactionFile::parse(&text).ok()) else {
        return;
    };
    let again = TransactionFile::parse(&file.to_json()).unwrap();
    assert_eq!(again.hash(), file.hash());
}

/// Adds valid inputs to the corpus of a binary format. The text formats start from the fixtures.
pub fn seed_corpus(target: &str) {
    let (transactions, messages, vote_state) = sim::fuzz::samples();
    let samples = match target {
        "transaction" => transactions
            .iter()
            .map(|one| one.as_bytes().to_vec())
            .collect(),
        "peer_message" => messages.into_iter().map(network::fuzz::frame).collect(),
        _ => vec![encode(&(
            GENESIS.validators().validators[0].key,
            &vote_state,
            &vote_state.blocks,
        ))],
    };
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("fuzz/corpus")
        .join(target);
    std::fs::create_dir_all(&folder).unwrap();
    for (number, bytes) in samples.into_iter().enumerate() {
        std::fs::write(folder.join(format!("sample-{number}")), bytes).unwrap();
    }
}
