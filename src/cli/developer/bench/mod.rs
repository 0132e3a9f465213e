//! `quorate bench`: measures a running network through its public RPC.

mod drive;
mod flood;
mod workload;

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::{
    cli::common::{Connection, Exit, Output},
    crypto::{Hash, SecretKey, SignatureCheck, Verifier},
    keys,
};
use drive::{Nodes, Pace, Tally};
use workload::Workload;

/// Enough to keep full blocks coming from a network with the default limits.
const IN_FLIGHT_TRANSACTIONS: usize = 8_192;
const IN_FLIGHT_TRANSFERS: usize = 24_000;
/// Signed transactions wait in memory.
const MAX_TRANSFERS: u64 = 50_000_000;

/// Measure committed transfers a second, and their latency, on a test network
///
/// Opens new accounts, funds them with up to a twentieth of the key's balance, which is not
/// returned, and signs the whole load beforehand. It counts only what commits, and checks the
/// balances at the end.
#[derive(clap::Args)]
#[command(
    after_help = "Example, on the devnet, with the load spread over its nodes:
  quorate bench --key devnet/accounts/alice.key --seconds 30 \\
      --rpc http://127.0.0.1:7400,http://127.0.0.1:7401 \\
      --rpc http://127.0.0.1:7402,http://127.0.0.1:7403"
)]
pub(crate) struct Args {
    /// The key of a registrar that has funds
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// How long to send for
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..=3_600))]
    seconds: u64,
    /// Transactions a second, with latency counted from when each was due; without it, as many as
    /// commit
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..=1_000_000))]
    rate: Option<u64>,
    /// Without --rate, the transactions that are under way at once; 1 measures a single client
    #[arg(long, conflicts_with = "rate", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    in_flight: Option<u32>,
    /// How many accounts pay each other
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(2..=10_000_000))]
    accounts: u32,
    /// Transfers under each signature
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=1_024))]
    transfers_per_tx: u32,
    /// Measure nothing, but flood the nodes from the key's one account, as an abuser would
    #[arg(long, value_name = "KIND", conflicts_with_all = ["rate", "in_flight", "accounts", "transfers_per_tx"])]
    flood: Option<flood::Flood>,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) async fn run(args: Args, out: &Output) -> Result<()> {
    let (key, each) = (keys::read(&args.key)?, args.transfers_per_tx as usize);
    if let Some(kind) = args.flood {
        return flood::run(kind, &key, &args.connection, args.seconds, out).await;
    }
    let fits = |count: u64| match count * each as u64 {
        transfers @ 0..=MAX_TRANSFERS => Ok(transfers as usize / each),
        _ => Err(Exit::usage(format!(
            "that is over {MAX_TRANSFERS} transfers to sign; give fewer --seconds"
        ))),
    };
    let planned = args
        .rate
        .map(|rate| fits(rate * args.seconds))
        .transpose()?;
    let client = args.connection.connect(out).await?;
    let nodes = Nodes(args.connection.builder(&args.connection.urls())?.nodes()?);
    let mut workload = Workload::fund(&client, &key, args.accounts as usize, each, out).await?;
    // A node that lacks the funding would refuse the load.
    for url in args.connection.urls().chunks(1) {
        args.connection
            .builder(url)?
            .min_height(workload.funded)
            .connect()
            .await?
            .assets()
            .await?;
    }
    let saturating = IN_FLIGHT_TRANSACTIONS.min(IN_FLIGHT_TRANSFERS / each);
    let in_flight = args.in_flight.map_or(saturating, |count| count as usize);
    let pace = args.rate.map_or(Pace::InFlight(in_flight), Pace::Rate);

    let count = match planned {
        Some(count) => count,
        // A warm-up shows how much there is to sign.
        None => {
            let requests = workload.sign((8 * in_flight).max(300), pace.batch(each), out)?;
            let warm_up = nodes
                .drive(requests, pace, Duration::from_secs(3), &mut workload, out)
                .await?;
            fits((warm_up.rate() * args.seconds as f64 * 1.6) as u64 + in_flight as u64)?
        }
    };
    let requests = workload.sign(count, pace.batch(each), out)?;
    out.note(format_args!(
        "Sending for {} s to {} of the nodes",
        args.seconds,
        args.connection.urls().len()
    ));
    let tally = nodes
        .drive(
            requests,
            pace,
            Duration::from_secs(args.seconds),
            &mut workload,
            out,
        )
        .await?;
    ensure!(
        tally.committed > 0,
        "nothing committed; see 'quorate status'"
    );

    let client = args
        .connection
        .builder(&args.connection.urls())?
        .min_height(tally.height)
        .connect()
        .await?;
    let checked = workload
        .check(&client, out)
        .await
        .context("the balances do not hold")?;
    report(&tally, each, checked, out)
}

/// What one core here needs per signature, in a full block's batch from keys that it has seen
/// before.
fn signature_us() -> f64 {
    let keys: Vec<_> = (0..2_048u32)
        .map(|i| SecretKey::from_seed(Hash::tagged("", &i).0))
        .collect();
    let verifier = Verifier::default();
    let time = |round: u8| {
        let digest = Hash([round; 32]);
        let signed: Vec<_> = keys
            .iter()
            .map(|key| (key.public(), key.sign(&digest)))
            .collect();
        let claims: Vec<_> = signed
            .iter()
            .map(|(key, signature)| SignatureCheck::new(key, &digest, signature))
            .collect();
        let started = Instant::now();
        std::hint::black_box(verifier.check_all(&claims));
        started.elapsed().as_secs_f64() * 1e6 / claims.len() as f64
    };
    (0..4).map(time).fold(f64::MAX, f64::min)
}

fn report(tally: &Tally, each: usize, checked: usize, out: &Output) -> Result<()> {
    let Tally {
        committed,
        failed,
        pool_full,
        ..
    } = *tally;
    let (seconds, rate) = (tally.elapsed.as_secs_f64(), tally.rate());
    let [p50, p99, max] =
        [0.5, 0.99, 1.0].map(|q| tally.latency_us.value_at_quantile(q) as f64 / 1e3);
    let transfers = (rate * each as f64).round();
    out.print(
        json!({
            "committed": committed, "failed": failed, "pool_full": pool_full, "seconds": seconds,
            "tx_per_s": rate.round(), "transfers_per_s": transfers, "p50_ms": p50, "p99_ms": p99, "max_ms": max,
            "committed_each_second": tally.each_second, "balances_checked": checked,
            "signature_us": signature_us(),
        }),
        format_args!(
            "Committed  {committed} transactions in {seconds:.1} s; {failed} failed, {pool_full} refused as pool_full\n\
             Rate       {rate:.0} transactions/s, {transfers} transfers/s\n\
             Latency    p50 {p50:.1} ms, p99 {p99:.1} ms, longest {max:.1} ms\n\
             Balances   {checked} accounts checked, all as expected"
        ),
    )
}
