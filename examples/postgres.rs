//! Keeps a PostgreSQL table in step with an account, with each movement in it exactly once.
//!
//! ```text
//! cargo run --example postgres -- genesis.json http://127.0.0.1:7400 qr1... "host=/run/postgresql user=books"
//! ```
//!
//! The table is its own cursor: movements are numbered with no gap, and each page is one database
//! transaction. So it can be killed at any moment, and two copies can even run at once.

use std::{env, error::Error, fs, time::Duration};

use quorate::{
    chain::{Genesis, Line},
    client::{Client, Cursor},
    ledger::Address,
};
use tokio_postgres::NoTls;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const CREATE: &str = "CREATE TABLE IF NOT EXISTS movements (
    account text, seq bigint, time timestamptz NOT NULL, asset text NOT NULL,
    delta numeric NOT NULL, balance_after numeric NOT NULL,
    counterparty text, kind text NOT NULL, reference text NOT NULL, hash text NOT NULL,
    PRIMARY KEY (account, seq))";
const LAST: &str = "SELECT coalesce(max(seq), 0) FROM movements WHERE account = $1";
const INSERT: &str = "INSERT INTO movements
    VALUES ($1, $2, to_timestamp($3::bigint / 1000.0), $4, $5::text::numeric, $6::text::numeric, $7, $8, $9, $10)
    ON CONFLICT DO NOTHING";

async fn store(
    database: &mut tokio_postgres::Client,
    account: Address,
    lines: &[Line],
) -> Result<()> {
    let transaction = database.transaction().await?;
    let insert = transaction.prepare(INSERT).await?;
    for line in lines {
        let (seq, time_ms) = (i64::try_from(line.seq)?, i64::try_from(line.time_ms)?);
        let counterparty = line.counterparty.map(|other| other.to_string());
        // A stranger chooses the reference, and PostgreSQL's text cannot hold a NUL.
        let reference = line.reference.replace('\0', "\u{fffd}");
        transaction
            .execute(
                &insert,
                &[
                    &account.to_string(),
                    &seq,
                    &time_ms,
                    &line.asset.as_str(),
                    &line.delta.to_string(),
                    &line.balance_after.to_string(),
                    &counterparty,
                    &line.kind,
                    &reference,
                    &line.hash.to_string(),
                ],
            )
            .await?;
    }
    Ok(transaction.commit().await?)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let [_, genesis, urls, account, settings] = &Vec::from_iter(env::args())[..] else {
        return Err("usage: postgres GENESIS URL[,URL...] ADDRESS DATABASE".into());
    };
    let (genesis, account) = (
        Genesis::parse(&fs::read_to_string(genesis)?)?,
        account.parse::<Address>()?,
    );
    let client = Client::builder(urls.split(','))
        .genesis(genesis)
        .connect()
        .await?;
    let (mut database, connection) = tokio_postgres::connect(settings, NoTls).await?;
    tokio::spawn(connection);

    database.batch_execute(CREATE).await?;
    let last: i64 = database
        .query_one(LAST, &[&account.to_string()])
        .await?
        .get(0);
    let mut watch = client.watch(Cursor([(account, last.try_into()?)].into()));
    loop {
        match watch.next().await {
            Ok((account, lines)) => store(&mut database, account, &lines).await?,
            Err(error) => {
                eprintln!("trying again: {error}");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
}
