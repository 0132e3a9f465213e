//! Sums of money as people type and read them, by the decimals of a network's assets.

use anyhow::{Result, anyhow, ensure};

use crate::{
    client::Client,
    ledger::{Asset, AssetCode, Delta, Units},
};

/// The assets that are known. Offline, those are the genesis file's.
pub(crate) struct Assets(pub Vec<Asset>);

impl Assets {
    pub async fn fetch(client: &Client) -> Result<Self> {
        Ok(Self(client.assets().await?.assets))
    }

    fn find(&self, code: AssetCode) -> Option<&Asset> {
        self.0.iter().find(|asset| asset.code == code)
    }

    /// The asset that somebody typed, in either case.
    pub fn named(&self, text: &str) -> Result<&Asset> {
        let asset = self
            .0
            .iter()
            .find(|asset| asset.code.as_str().eq_ignore_ascii_case(text));
        asset.ok_or_else(|| {
            let codes: Vec<_> = self.0.iter().map(|asset| asset.code.as_str()).collect();
            let known = if codes.is_empty() {
                "none".into()
            } else {
                codes.join(", ")
            };
            anyhow!("{text:.20?} is not a registered asset; this network has {known}")
        })
    }

    /// An amount that can be paid.
    pub fn read(&self, amount: &str, asset: &str) -> Result<(AssetCode, Units)> {
        let asset = self.named(asset)?;
        let units = Units::from_amount(amount, asset.decimals)?;
        ensure!(units > Units(0), "the amount is zero");
        Ok((asset.code, units))
    }

    /// `12.50`, or `1250 units` where the decimals are not known.
    pub fn amount(&self, code: AssetCode, units: Units) -> String {
        self.find(code).map_or_else(
            || format!("{units} units"),
            |asset| units.to_amount(asset.decimals),
        )
    }

    /// `12.50 USD`.
    pub fn money(&self, code: AssetCode, units: Units) -> String {
        let of = if self.find(code).is_some() { "" } else { " of" };
        format!("{}{of} {code}", self.amount(code, units))
    }

    /// `-12.50` or `+12.50`.
    pub fn change(&self, code: AssetCode, delta: Delta) -> String {
        format!(
            "{}{}",
            if delta.is_debit() { '-' } else { '+' },
            self.amount(code, delta.units())
        )
    }
}

/// The options that name a sum of money.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub(crate) struct Money {
    /// How much, such as 12.50; excess decimals are refused, never rounded
    #[arg(long, allow_negative_numbers = true)]
    amount: String,
    /// The asset's code, such as USD
    #[arg(long, value_name = "CODE")]
    asset: String,
}

impl Money {
    pub fn read(&self, assets: &Assets) -> Result<(AssetCode, Units)> {
        assets.read(&self.amount, &self.asset)
    }
}

/// The option that labels a movement.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub(crate) struct Reference {
    /// Text for the statements of the accounts involved, of at most 64 bytes
    #[arg(long, global = true, value_name = "TEXT", allow_hyphen_values = true)]
    reference: Option<String>,
}

impl Reference {
    pub fn text(&self) -> String {
        self.reference.clone().unwrap_or_default()
    }
}
