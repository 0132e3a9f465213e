//! Pays an invoice exactly once and proves it, with the client alone and no node built in.
//!
//! ```sh
//! cargo run --no-default-features --example pay -- \
//!     http://127.0.0.1:7400 devnet/genesis.json devnet/accounts/alice.key ADDRESS INV-1
//! ```

use std::{env, error::Error, fs};

use quorate::{
    api::Standing,
    chain::Genesis,
    client::Client,
    crypto::SecretKey,
    ledger::{Address, Nonce, Operation, Units},
};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [urls, genesis, key, to, invoice] = &arguments[..] else {
        return Err("usage: pay URL[,URL...] GENESIS_FILE KEY_FILE ADDRESS INVOICE".into());
    };
    let genesis = Genesis::parse(&fs::read_to_string(genesis)?)?;
    let key = SecretKey::from_pem(&fs::read_to_string(key)?)?;
    let client = Client::builder(urls.split(','))
        .genesis(genesis.clone())
        .on_fault(|fault| eprintln!("warning: {fault}"))
        .connect()
        .await?;

    let asset = *client
        .assets()
        .await?
        .assets
        .first()
        .ok_or("the network has no assets")?;
    let from = Address(key.public());
    let payment = vec![Operation::Transfer {
        from,
        to: to.parse()?,
        asset: asset.code,
        units: Units::from_amount("12", asset.decimals)?,
        reference: invoice.clone(),
    }];

    // The nonce comes from the invoice, so running this again cannot pay twice.
    let body = client.body(
        from,
        Nonce::for_payment("example", invoice, 0),
        payment.clone(),
    );
    let entry = client.sign_and_send(body, &[key]).await?;
    let entry = entry.spent_by.as_deref().unwrap_or(&entry);
    let is_this_payment = entry
        .transaction
        .as_ref()
        .is_some_and(|body| body.operations == payment);
    let hash = match (entry.status, entry.hash) {
        (Standing::Committed, Some(hash)) if is_this_payment => hash,
        _ if entry.is_final => return Err(format!("not paid: {entry:?}").into()),
        _ => return Err("the outcome is not known yet; run this again".into()),
    };

    // Anyone with the genesis file can make this check, with no network.
    let receipt = client
        .receipt(hash, None)
        .await?
        .ok_or("no node has the receipt")?;
    let outcome = receipt.verify(&genesis, None)?;
    println!(
        "{hash} is in block {}, with {} movements",
        receipt.inclusion.header.height,
        outcome.movements.len()
    );

    let balance = client
        .account(from)
        .await?
        .balances
        .get(&asset.code)
        .copied()
        .unwrap_or_default();
    println!(
        "{} {} is left",
        balance.to_amount(asset.decimals),
        asset.code
    );
    Ok(())
}
