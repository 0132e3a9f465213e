//! Pays exactly once, cancels, and collects the signatures of several parties.
//!
//! A payment is identified by its payer, the name of a **batch** such as `payroll-05`, and its
//! **reference** within that batch. Those decide its nonce, which the ledger lets an account spend
//! once. Nothing is stored but the chain, so after any error or crash the same call can be made
//! again, from any machine.
//!
//! ```no_run
//! # use quorate::{client::Client, crypto::SecretKey, ledger::Address};
//! # async fn example(client: Client, key: SecretKey, bob: Address)
//! # -> Result<(), Box<dyn std::error::Error>> {
//! use quorate::{amounts::Assets, payments::{FileReader, Payer, Payment}};
//!
//! let assets = Assets::fetch(&client).await?;
//! let payer = Payer::new(&client, key.public().into(), [key]);
//!
//! let (asset, units) = assets.parse("12.50", "USD")?;
//! let invoice = Payment::new(bob, asset, units, "INV-1")?;
//! println!("{}", payer.pay(&"invoices".parse()?, &invoice).await?.hash);
//!
//! let rows = FileReader::new(&assets).read(&std::fs::read("may.csv")?)?;
//! let mut run = payer.plan(&"payroll-05".parse()?, rows, |_| ()).await?;
//! run.pay(|_| ()).await?;
//! for result in run.results() {
//!     println!("{}: {}", result.row.payment.reference(), result.status.name());
//! }
//! # Ok(()) }
//! ```

mod batch;
mod bundle;
mod cancel;
mod dates;
mod error;
mod facts;
mod file;
mod funds;
mod payer;
mod repeats;
mod report;
mod returns;
mod review;
mod rewriting;
mod run;
mod send;
mod terms;
mod transaction_file;

pub use batch::{Batch, Payment};
pub use bundle::{Bundle, CancelledRows};
pub use cancel::Cancellation;
pub use error::{Error, Problem};
pub use facts::OfflineReview;
pub use file::{Column, DecimalMark, FileReader, Message, Row, Table};
pub use payer::{Committed, Payer};
pub use report::StatusReport;
pub use returns::Return;
pub use review::Review;
pub use run::{RowResult, RowStatus, Run, Total};
pub use send::Event;
pub use terms::{Deadline, QueueTerms};
pub use transaction_file::TransactionFile;

pub(crate) use file::MAX_FILE_BYTES;
#[cfg(fuzzing)]
pub(crate) use file::samples::workbook_of;
pub(crate) use funds::explain_shortfall;
pub(crate) use review::key_warnings;
pub(crate) use transaction_file::Label;
