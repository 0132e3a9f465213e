//! The options that name a sum of money and label its movement.

use anyhow::Result;

use crate::{
    amounts::Assets,
    ledger::{AssetCode, Units},
};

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
        Ok(assets.parse(&self.amount, &self.asset)?)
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
