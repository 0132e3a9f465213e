//! Several clients pay, cancel and retry the same references, through honest, lagging and lying
//! nodes. What they were told is then held against the chain.

use std::{
    sync::{Arc, Mutex, RwLock},
    thread,
};

use quorate::{
    api::Standing,
    chain::Height,
    client::Client,
    crypto::Hash,
    ledger::Units,
    payments::{Batch, Error, Event, Payer, Payment, Row, RowStatus},
};
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng, seq::IndexedRandom};
use serde_json::json;

use super::{proxy::Proxy, *};
use crate::harness::{DEADLINE, block_on, wait_until};

const SEEDS: u64 = 48;
const SEEDS_AT_ONCE: usize = 8;
const WAVES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    Pay,
    PayFile,
    /// Asks for more than there is, which spends an attempt on a failure.
    Overdraw,
    Cancel,
}

#[derive(Clone, Copy, Debug)]
enum Route {
    Honest,
    /// It stands where the chain stood before the first wave.
    Lagging,
    /// It denies knowing any transaction. An honest node is listed after it.
    Hiding,
    /// It says that whatever it is sent has expired. An honest node is listed after it.
    Refusing,
}

#[derive(Clone, Copy, Debug)]
struct Call {
    wave: usize,
    action: Action,
    route: Route,
    /// Having signed, it waits until the wave's other calls have ended.
    is_slow: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Told {
    Paid(Hash),
    NotPaid,
    Cancelled(Height),
}

#[derive(Debug)]
struct Outcome {
    call: Call,
    told: Told,
    sent: Vec<Hash>,
}

fn draw(seed: u64) -> Vec<Call> {
    use {Action::*, Route::*};
    let (mut random, mut calls) = (ChaCha8Rng::seed_from_u64(seed), Vec::new());
    for wave in 0..WAVES {
        for _ in 0..random.random_range(1..=3) {
            let actions = [Pay, PayFile, Overdraw, Cancel, Cancel];
            let action = *actions.choose(&mut random).unwrap();
            calls.push(Call {
                wave,
                action,
                route: *[Honest, Lagging, Lagging, Hiding, Refusing]
                    .choose(&mut random)
                    .unwrap(),
                is_slow: action != Cancel && random.random_bool(0.5),
            });
        }
    }
    calls
}

fn proxy(net: &Network, route: Route, reference: &str) -> Option<Proxy> {
    Some(match route {
        Route::Honest => return None,
        Route::Lagging => Proxy::lagging(net, reference),
        Route::Hiding => Proxy::forging(net, "get_transaction", |reply| {
            *reply = json!({ "status": "unknown", "final": false });
        }),
        Route::Refusing => Proxy::forging(net, "submit", |reply| {
            let hash = reply["results"][0]["hash"].take();
            reply["results"][0] =
                json!({ "hash": hash, "status": "rejected", "reason": "expired", "final": true });
        }),
    })
}

async fn act(payer: &Payer, action: Action, payment: Payment) -> Result<Told, Error> {
    let batch: Batch = "may".parse()?;
    if action == Action::Cancel {
        let result = payer.cancel_reference(&batch, payment.reference()).await?;
        return Ok(if result.is_cancelled {
            Told::Cancelled(result.spent_by.height.unwrap())
        } else {
            Told::Paid(result.spent_by.hash.unwrap())
        });
    }
    if action != Action::PayFile {
        return Ok(Told::Paid(payer.pay(&batch, &payment).await?.hash));
    }
    let mut run = payer
        .plan(&batch, vec![Row::new(1, payment)], |_| ())
        .await?;
    run.pay(|_| ()).await?;
    let result = &run.results()[0];
    Ok(match result.status {
        RowStatus::Paid | RowStatus::AlreadyPaid => Told::Paid(result.hash.unwrap()),
        RowStatus::Failed if result.is_cancelled => Told::NotPaid,
        _ => panic!("{result:?}"),
    })
}

struct Scene<'a> {
    net: &'a Network,
    reference: String,
    /// Slow calls wait to read this.
    gate: Arc<RwLock<()>>,
}

impl Scene<'_> {
    fn call(&self, call: Call, proxy: Option<&Proxy>, sent: Arc<Mutex<Vec<Hash>>>) -> Outcome {
        let net = self.net;
        let mut urls = Vec::from_iter(proxy.map(|proxy| proxy.url.clone()));
        if !matches!(call.route, Route::Lagging) {
            urls.push(net.url(0));
        }
        let builder = Client::builder(urls)
            .genesis(net.genesis())
            .timeout(DEADLINE);
        let (client, gate, log) = (
            block_on(builder.connect()).unwrap(),
            self.gate.clone(),
            sent.clone(),
        );
        let payer = Payer::new(&client, net.address("alice"), [net.key("alice")]);
        // The memo keeps two calls in one millisecond from signing the same bytes.
        let payer = payer
            .memo(client.next_nonce().to_string())
            .on_event(move |event| {
                if let Event::Sending(transaction) = event {
                    log.lock().unwrap().push(transaction.hash());
                    drop(call.is_slow.then(|| gate.read()));
                }
            });
        let units = Units(if call.action == Action::Overdraw {
            1 << 90
        } else {
            1
        });
        let payment = Payment::new(
            net.address("bob"),
            "USD".parse().unwrap(),
            units,
            &self.reference,
        );
        let told = match block_on(act(&payer, call.action, payment.unwrap())) {
            Ok(told) => told,
            Err(Error::Failed(_) | Error::Conflict { .. } | Error::NotSent { .. })
                if call.action != Action::Cancel =>
            {
                Told::NotPaid
            }
            Err(error) => panic!("{}: {call:?}: {error}", self.reference),
        };
        let sent = sent.lock().unwrap().clone();
        Outcome { call, told, sent }
    }

    fn wave(&self, calls: &[(Call, Option<Proxy>)]) -> Vec<Outcome> {
        thread::scope(|scope| {
            let gate = self.gate.write().unwrap();
            let start = |is_slow: bool| -> Vec<_> {
                let chosen = calls.iter().filter(|(call, _)| call.is_slow == is_slow);
                chosen
                    .map(|(call, proxy)| {
                        let sent = Arc::new(Mutex::new(Vec::new()));
                        let log = sent.clone();
                        (
                            scope.spawn(move || self.call(*call, proxy.as_ref(), log)),
                            sent,
                        )
                    })
                    .collect()
            };
            let slow = start(true);
            wait_until("the slow calls to sign", || {
                (slow.iter())
                    .all(|(call, sent)| call.is_finished() || !sent.lock().unwrap().is_empty())
            });
            let quick = start(false).into_iter();
            let mut outcomes: Vec<_> = quick.map(|(call, _)| call.join().unwrap()).collect();
            drop(gate);
            outcomes.extend(slow.into_iter().map(|(call, _)| call.join().unwrap()));
            outcomes
        })
    }
}

/// Plays these seeds side by side, each on a reference of its own.
fn play(net: &Network, seeds: &[u64]) -> Vec<Vec<Outcome>> {
    let prepare = |&seed: &u64| {
        let scene = Scene {
            net,
            reference: format!("seed-{seed}"),
            gate: Arc::default(),
        };
        let with_proxy = |call: Call| (call, proxy(net, call.route, &scene.reference));
        let calls: Vec<_> = draw(seed).into_iter().map(with_proxy).collect();
        (scene, calls)
    };
    // All are prepared first, so that each lagging node copies a chain that stands still.
    let scenes: Vec<_> = seeds.iter().map(prepare).collect();
    thread::scope(|scope| {
        let mut playing = Vec::new();
        for (scene, calls) in &scenes {
            let waves = calls.chunk_by(|a, b| a.0.wave == b.0.wave);
            playing.push(scope.spawn(|| waves.flat_map(|wave| scene.wave(wave)).collect()));
        }
        playing
            .into_iter()
            .map(|scene| scene.join().unwrap())
            .collect()
    })
}

/// `payment` is the transaction that paid the reference, with its height.
fn check(outcomes: &[Outcome], payment: Option<(Hash, Height)>) -> Result<(), &'static str> {
    let require = |holds: bool, otherwise| if holds { Ok(()) } else { Err(otherwise) };
    let has_paid =
        |outcome: &Outcome| payment.is_some_and(|(hash, _)| outcome.sent.contains(&hash));
    let payer = outcomes.iter().find(|outcome| has_paid(outcome));
    for outcome in outcomes {
        match outcome.told {
            Told::Paid(hash) => require(payment.is_some_and(|p| p.0 == hash), "a false payment")?,
            Told::NotPaid => require(!has_paid(outcome), "it paid, and said that it had not")?,
            Told::Cancelled(at) => {
                let (Some((_, height)), Some(payer)) = (payment, payer) else {
                    continue;
                };
                let (wave, payer) = (outcome.call.wave, payer.call);
                require(
                    at < height && payer.wave >= wave,
                    "cancelled after it was paid",
                )?;
                require(
                    payer.wave > wave || !payer.is_slow,
                    "a waiting call paid after all",
                )?;
            }
        }
    }
    // With nobody to get in its way, a call that asks for the right amount ends with it paid.
    for wave in outcomes.chunk_by(|a, b| a.call.wave == b.call.wave) {
        if let [only] = wave
            && matches!(only.call.action, Action::Pay | Action::PayFile)
            && !matches!(only.call.route, Route::Lagging)
        {
            require(
                matches!(only.told, Told::Paid(_)),
                "a lone call did not pay",
            )?;
        }
    }
    Ok(())
}

#[test]
fn what_was_called_paid_is_paid_once_and_what_was_called_cancelled_never_happens() {
    let net = &Network::launch(1);
    let seeds = Vec::from_iter(0..SEEDS);
    let groups = seeds.chunks(SEEDS_AT_ONCE);
    let played: Vec<_> = groups.flat_map(|seeds| play(net, seeds)).collect();
    let client = net.client(&[0]);
    let lines = block_on(client.movements(net.address("bob"), 0, 1_000))
        .unwrap()
        .movements;
    let (mut stopped, mut late) = (0, 0);
    for (seed, outcomes) in played.iter().enumerate() {
        let paid = lines
            .iter()
            .filter(|line| line.reference == format!("seed-{seed}"));
        let paid: Vec<_> = paid.map(|line| (line.hash, line.height)).collect();
        assert!(paid.len() <= 1, "seed {seed} was paid twice: {outcomes:#?}");
        if let Err(cause) = check(outcomes, paid.first().copied()) {
            panic!("seed {seed}: {cause}: {paid:?} after {outcomes:#?}");
        }
        for Outcome { call, told, sent } in outcomes {
            for hash in sent {
                let status = block_on(client.transaction(*hash)).unwrap().status;
                assert_ne!(status, Standing::Pending, "seed {seed} left {hash} open");
            }
            let is_payer = matches!(call.action, Action::Pay | Action::PayFile);
            stopped += usize::from(is_payer && call.is_slow && *told == Told::NotPaid);
            let has_lagged = call.action == Action::Cancel && !sent.is_empty();
            late += usize::from(has_lagged && matches!(told, Told::Paid(_)));
        }
    }
    assert!(
        stopped > 0 && late > 0,
        "the seeds reach neither race: {stopped}, {late}"
    );
}
