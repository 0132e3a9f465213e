//! Sums of money as people type and read them, by the decimals of a network's assets.

use crate::{
    ParseError,
    client::{self, Client},
    ledger::{Asset, AssetCode, Delta, Units},
};

/// Why text is not an amount that can be paid.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The network has no asset with this code.
    #[error(
        "{text:.20?} is not a registered asset; this network has {}",
        list(registered)
    )]
    #[non_exhaustive]
    UnknownAsset {
        text: String,
        registered: Vec<AssetCode>,
    },
    /// It is no number, or has more decimals than the asset.
    #[error(transparent)]
    Malformed(#[from] ParseError),
    #[error("the amount is zero")]
    Zero,
}

fn list(codes: &[AssetCode]) -> String {
    if codes.is_empty() {
        return "none".into();
    }
    let codes: Vec<_> = codes.iter().map(AssetCode::as_str).collect();
    codes.join(", ")
}

/// The assets whose decimals are known.
#[derive(Clone, Debug, Default)]
pub struct Assets(Vec<Asset>);

impl Assets {
    /// For use offline, with [`Genesis::assets`](crate::chain::Genesis::assets).
    pub fn new(assets: &[Asset]) -> Self {
        Self(assets.into())
    }

    /// The assets that the network has now.
    pub async fn fetch(client: &Client) -> Result<Self, client::Error> {
        Ok(Self(client.assets().await?.assets))
    }

    fn get(&self, code: AssetCode) -> Option<&Asset> {
        self.0.iter().find(|asset| asset.code == code)
    }

    /// The asset with this code, in either case.
    pub fn named(&self, text: &str) -> Result<&Asset, Error> {
        let is_it = |asset: &&Asset| asset.code.as_str().eq_ignore_ascii_case(text);
        self.0
            .iter()
            .find(is_it)
            .ok_or_else(|| Error::UnknownAsset {
                text: text.into(),
                registered: self.0.iter().map(|asset| asset.code).collect(),
            })
    }

    /// Reads an amount that can be paid, such as `12.50` of `usd`. Nothing is rounded.
    pub fn parse(&self, amount: &str, asset: &str) -> Result<(AssetCode, Units), Error> {
        let asset = self.named(asset)?;
        match Units::from_amount(amount, asset.decimals)? {
            Units(0) => Err(Error::Zero),
            units => Ok((asset.code, units)),
        }
    }

    /// `12.50`, or `1250 units` where the decimals are not known.
    pub fn amount(&self, code: AssetCode, units: Units) -> String {
        match self.get(code) {
            Some(asset) => units.to_amount(asset.decimals),
            None => format!("{units} units"),
        }
    }

    /// `12.50 USD`, or `1250 units of USD` where the decimals are not known.
    pub fn money(&self, code: AssetCode, units: Units) -> String {
        let of = if self.get(code).is_some() { "" } else { " of" };
        format!("{}{of} {code}", self.amount(code, units))
    }

    /// `-12.50` or `+12.50`.
    pub fn delta(&self, code: AssetCode, delta: Delta) -> String {
        let sign = if delta.is_debit() { '-' } else { '+' };
        format!("{sign}{}", self.amount(code, delta.units()))
    }
}
