//! `quorate tx show FILE` and `tx sign`, which a signer with the genesis file can run offline.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::{
    amounts::Assets,
    chain::Genesis,
    cli::common::{
        Connection, Output,
        bundle::{self, View},
        errors::with_advice,
        freshness::warn_if_stale,
        signing::read_keys,
        texts,
        transaction_file::{self, Known, Signable},
    },
    client::{self, Client, Consent, Keyring},
    crypto::{Key, PublicKey},
    files,
    payments::{Bundle, Review, TransactionFile},
};

enum Reach {
    Online(Client, Assets),
    Offline(Genesis),
}

impl Reach {
    async fn find(connection: &Connection, out: &Output) -> Result<Self> {
        let client = connection
            .connect(out)
            .await
            .map_err(|error| match error.downcast_ref() {
                Some(client::Error::Unanswered(_)) => {
                    error.context("no node answers, and offline this needs --genesis")
                }
                _ => error,
            })?;
        match (Assets::fetch(&client).await, client.genesis()) {
            (Ok(assets), _) => {
                warn_if_stale(&client, out);
                Ok(Self::Online(client, assets))
            }
            (Err(error), Some(genesis)) => {
                out.note(format_args!(
                    "note: working offline, so the senders' keys are not checked ({error})"
                ));
                Ok(Self::Offline(genesis.clone()))
            }
            (Err(error), None) => Err(error.into()),
        }
    }

    async fn of_transaction(&self, file: &TransactionFile) -> Result<Known> {
        let known = match self {
            Self::Online(client, assets) => file
                .review(client, assets)
                .await
                .map(|review| Known::Online(assets.clone(), review)),
            Self::Offline(genesis) => file.review_offline(genesis).map(Known::Offline),
        };
        known.map_err(with_advice)
    }

    /// Online, also the account's consent and the stray keys.
    async fn of_bundle(
        &self,
        bundle: &Bundle,
    ) -> Result<(Assets, Option<Consent>, Vec<PublicKey>)> {
        let known = match self {
            Self::Online(client, assets) => {
                let found = bundle.consent(client).await;
                found.map(|(consent, strays)| (assets.clone(), Some(consent), strays))
            }
            Self::Offline(genesis) => bundle
                .assets_offline(genesis)
                .map(|assets| (assets, None, Vec::new())),
        };
        known.map_err(with_advice)
    }
}

pub(super) async fn show(
    file: &Signable,
    rows: Option<&[usize]>,
    keyring: &Keyring,
    connection: &Connection,
    out: &Output,
) -> Result<()> {
    let reach = Reach::find(connection, out).await?;
    match file {
        Signable::One(file) => {
            let mut texts = Vec::new();
            if !keyring.is_empty() {
                texts = texts::describe(
                    file.body(),
                    &keyring.open_all(&file.chain_id(), file.body()),
                );
            }
            transaction_file::print(
                file,
                &reach.of_transaction(file).await?,
                &texts.join("\n"),
                out,
            )
        }
        Signable::Many(bundle) => {
            let (assets, consent, _) = reach.of_bundle(bundle).await?;
            let mut remark = String::new();
            if let Reach::Online(client, _) = &reach {
                let rows = bundle.standing(client).await?;
                let (paid, void, open) = (rows.paid.len(), rows.cancelled.len(), rows.open.len());
                remark =
                    format!("On the chain: {paid} paid, {void} cancelled or failed, {open} open.");
            }
            let view = View {
                assets: &assets,
                consent: consent.as_ref(),
                rows,
                keyring,
            };
            bundle::print(bundle, &view, &remark, out)
        }
    }
}

pub(super) async fn sign(
    path: &Path,
    keys: &[PathBuf],
    copy: Option<&Path>,
    connection: &Connection,
    out: &Output,
) -> Result<()> {
    let target = copy.unwrap_or(path);
    // Two signers of one file must not each write it without the other's signature.
    let _lock = files::lock_for_update(target);
    let (file, keys) = (transaction_file::read(path)?, read_keys(keys)?);
    if let Some(copy) = copy {
        connection.check_output(copy)?;
        if !transaction_file::read(copy).is_ok_and(|old| old.hash() == file.hash()) {
            transaction_file::check_unsigned(copy)?;
        }
    }
    match file {
        Signable::One(mut file) => {
            for key in &keys {
                file.sign_with(key)?;
            }
            let known = Reach::find(connection, out)
                .await?
                .of_transaction(&file)
                .await?;
            refuse_strays(
                &keys,
                known.review().map(Review::stray_keys).unwrap_or_default(),
            )?;
            files::write_atomic(target, file.to_json())?;
            let remark = next_step(target, known.review().map(Review::is_complete));
            transaction_file::print(&file, &known, &remark, out)
        }
        Signable::Many(mut bundle) => {
            let bar = out.progress((keys.len() * bundle.rows().len()) as u64, "rows signed");
            for key in &keys {
                bundle.sign(key, || bar.inc(1))?;
            }
            drop(bar);
            let (assets, consent, strays) = Reach::find(connection, out)
                .await?
                .of_bundle(&bundle)
                .await?;
            refuse_strays(&keys, &strays)?;
            files::write_atomic(target, bundle.to_json())?;
            let remark = next_step(
                target,
                consent.as_ref().map(|consent| consent.missing() == 0),
            );
            let view = View {
                assets: &assets,
                consent: consent.as_ref(),
                rows: None,
                keyring: &Keyring::default(),
            };
            bundle::print(&bundle, &view, &remark, out)
        }
    }
}

fn refuse_strays(keys: &[Key], strays: &[PublicKey]) -> Result<()> {
    for key in keys.iter().map(Key::public) {
        ensure!(
            !strays.contains(&key),
            "the key {key} belongs to no sender of this transaction; nothing was signed"
        );
    }
    Ok(())
}

fn next_step(path: &Path, is_complete: Option<bool>) -> String {
    let next = match is_complete {
        Some(true) => format!("It is complete:  quorate tx submit {}", path.display()),
        Some(false) => "Pass it to the next signer.".into(),
        None => "Pass it to the next signer, or to 'quorate tx submit'.".into(),
    };
    format!("Signed {}. {next}", path.display())
}
