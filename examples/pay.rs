//! Pays an invoice exactly once and proves it, with the client alone and no node built in.
//!
//! ```sh
//! cargo run --no-default-features --example pay -- \
//!     http://127.0.0.1:7400 devnet/genesis.json devnet/accounts/alice.key ADDRESS INV-1
//! ```
//!
//! Whatever goes wrong, run it again. An invoice that is paid is not paid a second time, and one
//! that failed is tried afresh.

use std::{env, error::Error, fs, process::ExitCode};

use quorate::{
    amounts::Assets,
    chain::Genesis,
    client::Client,
    crypto::SecretKey,
    ledger::Address,
    payments::{Payer, Payment},
    words,
};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    match pay(&arguments).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

pub async fn pay(arguments: &[String]) -> Result<(), Box<dyn Error>> {
    let [urls, genesis, key, to, invoice] = arguments else {
        return Err("usage: pay URL[,URL...] GENESIS_FILE KEY_FILE ADDRESS INVOICE".into());
    };
    let genesis = Genesis::parse(&fs::read_to_string(genesis)?)?;
    let key = SecretKey::from_pem(&fs::read_to_string(key)?)?;
    let client = Client::builder(urls.split(','))
        .genesis(genesis.clone())
        .on_fault(|fault| eprintln!("warning: {fault}"))
        .connect()
        .await?;

    let registered = client.assets().await?.assets;
    let first = registered.first().ok_or("the network has no assets")?;
    let assets = Assets::new(&registered);
    let (asset, units) = assets.parse("12", first.code.as_str())?;
    let payment = Payment::new(to.parse()?, asset, units, invoice)?;

    // The batch and the invoice decide the nonce, so running this again cannot pay twice.
    let from = Address(key.public());
    let payer = Payer::new(&client, from, [key]);
    let paid = payer.pay(&"example".parse()?, &payment).await?;
    if paid.is_repeat {
        println!("{invoice} was already paid");
    }

    // Anyone with the genesis file can make this check, with no network.
    let receipt = client.receipt(paid.hash, None).await?;
    let receipt = receipt.ok_or("no node has the receipt")?;
    receipt.verify(&genesis, None)?;
    println!("{} {}", paid.hash, words::status(&paid.entry));
    println!("{}", words::body(&receipt.inclusion.transaction, &assets));

    let balances = client.account(from).await?.balances;
    let balance = balances.get(&asset).copied().unwrap_or_default();
    println!("{} is left", assets.money(asset, balance));
    Ok(())
}
