//! Starts a node's parts, joins them, and stops them.

use std::{num::NonZeroU32, sync::Arc, time::Instant};

use anyhow::{Context, Result, anyhow};
use governor::{Quota, RateLimiter};
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::watch,
};

use super::{
    Config, Home,
    contacts::{Contacts, address_of},
    engine::{self, Clock, Engine, Event},
    intake::{Intake, Job},
    metrics::Metrics,
    open_files,
    priority::give_way,
    reachability, relay,
    signing::Keys,
    supervisor::Supervisor,
};
use crate::{
    adversary::{Adversary, Misbehaviour},
    consensus, cores,
    crypto::{Hash, Verifier},
    keys,
    ledger::Address,
    network::{self, Arrival, Network},
    replica::{self, Replica},
    rpc::{self, Probes, Server},
    storage::{self, Limits, Opened, Store},
};

/// So a caller can add no more than this to an idle chain.
const REQUESTED_BLOCKS: Quota = Quota::per_second(NonZeroU32::MIN);

pub(crate) struct Options {
    /// The home has come back from a snapshot, so its journal may be stale.
    pub restored: bool,
    pub vote_without_journal: bool,
    pub misbehave: Option<Misbehaviour>,
}

/// The replica has stopped on damage that a new start deals with.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub(crate) struct NeedsRestart(anyhow::Error);

/// Runs until SIGTERM or SIGINT, or until any part fails.
pub(crate) fn run(home: Home, options: Options) -> Result<()> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    // Started from here, so that they keep the priority of the replica, which waits for them.
    rayon::ThreadPoolBuilder::new()
        .thread_name(|_| "workers".into())
        .build_global()?;
    #[cfg(all(target_arch = "x86_64", not(curve25519_dalek_backend = "avx512")))]
    if is_x86_feature_detected!("avx512ifma") && !cfg!(target_feature = "avx512ifma") {
        tracing::warn!(
            "this processor could check signatures faster; install quorate with scripts/install, or with \
             RUSTFLAGS='--cfg curve25519_dalek_backend=\"avx512\"'"
        );
    }
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads((cores / 2).clamp(1, 8))
        .thread_name("rpc")
        .on_thread_start(give_way)
        .enable_all()
        .build()?;
    let result = runtime.block_on(serve(&home, options));
    runtime.shutdown_background();
    result.inspect(|()| tracing::info!("stopped"))
}

async fn serve(home: &Home, options: Options) -> Result<()> {
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    tokio::spawn(outlive_hangups(signal(SignalKind::hangup())?));
    let Home {
        config, genesis, ..
    } = home;
    let (key, keys) = (&home.key, Keys::new(&home.key, genesis.chain_id())?);
    let ((events, event_queue), (jobs, job_queue)) = (
        crossbeam_channel::unbounded(),
        crossbeam_channel::unbounded(),
    );

    // Ports before data, so that a node which cannot start has changed nothing. A closed queue
    // means that the node is stopping.
    let (settings, limits) = fit_open_files(config);
    let server = Server::bind(&settings, &home.dir)?;
    let counters = Arc::<network::Counters>::default();
    let deliver = {
        let (events, jobs) = (events.clone(), jobs.clone());
        Box::new(move |arrival| match arrival {
            Arrival::Input(input, permit) => drop(events.send(Event::Input(input, permit))),
            Arrival::Transactions(batch) => drop(jobs.send(Job::Peer(batch))),
        })
    };
    let (chain_id, listen) = (genesis.chain_id(), config.listen.clone());
    let (network, service) = Network::new(network::Setup {
        key: keys.for_links,
        certificate: keys.certificate,
        chain_id,
        protocol: genesis.protocol(),
        listen,
        counters: counters.clone(),
        deliver,
    })?;
    if options.restored {
        storage::discard_journal(&home.data())?;
    }
    let Opened {
        store,
        head,
        vote_state,
        evidence,
    } = Store::open(&home.data(), genesis, key.public(), limits)?;
    tracing::info!(
        "{} is at height {} of chain {chain_id:.16}; RPC on {}, peers on {}",
        config.name,
        head.height(),
        config.rpc.listen,
        config.listen
    );

    let mut admitted = replica::admitted(&head).into_iter();
    let own = admitted.find(|node| node.key == key.public());
    if let Some(address) = own.and_then(|own| address_of(genesis, &own)) {
        tokio::spawn(reachability::check(address, config.listen.clone()));
    }

    let (verifier, chain, clock) = (
        Arc::new(Verifier::new(cores::workers())),
        store.chain(),
        Clock(Instant::now()),
    );
    // Never closed: a thread that closed it as the process exits would meet RocksDB's destroyed
    // statics and abort. Every write is synced, and the store stops the background work.
    std::mem::forget(chain.clone());
    let (publisher, published) = watch::channel(head.clone());
    let metrics = Arc::new(Metrics::new(
        config.name.clone(),
        counters,
        server.counters(),
        verifier.clone(),
        chain.clone(),
        home.data(),
    ));
    let mut seed = Hash::default();
    getrandom::fill(&mut seed.0).map_err(|error| anyhow!("no randomness: {error}"))?;
    let setup = replica::Setup {
        committed: chain.health.lost_until().unwrap_or(head.height()),
        head,
        pool_bytes: config.pool_mb << 20,
        consensus: consensus::Setup {
            me: key.public(),
            verifier: verifier.clone(),
            vote_state,
            evidence,
            seed,
            vote_without_journal: options.vote_without_journal,
        },
    };
    let replica = Replica::new(setup, clock.now());
    let room = watch::Sender::new(Arc::new(replica.room_for_clients()));
    let intake = Intake {
        verifier,
        head: published.clone(),
        room: room.subscribe(),
        events: events.clone(),
    };
    let (executions, execution_queue) = crossbeam_channel::unbounded();
    let (refetched, refetched_queue) = crossbeam_channel::bounded(1);
    let engine = Engine {
        clock,
        replica,
        adversary: options
            .misbehave
            .map(|kind| adversary(home, kind))
            .transpose()?,
        chain: chain.clone(),
        network,
        contacts: Contacts::new(key.public(), genesis.clone(), config.peers.clone()),
        head: publisher,
        room,
        metrics: metrics.clone(),
        log: Default::default(),
        signer: keys.signer,
        events: event_queue,
        jobs: executions,
        refetched,
        diagnosed_ms: None,
        outdated_ms: None,
    };
    let submit = move |submission| drop(jobs.send(Job::Client(submission)));
    tokio::spawn(metrics.watchdog.clone().probe_intake(submit.clone()));
    let (questions, fresh, diagnosed) = (events.clone(), metrics.clone(), metrics.clone());
    let (requests, block_rate) = (events.clone(), RateLimiter::direct(REQUESTED_BLOCKS));
    let methods = rpc::methods(rpc::Node {
        key: key.public(),
        genesis: genesis.clone(),
        chain: chain.clone(),
        head: published,
        submit: Box::new(submit),
        ask: Box::new(move |question| drop(questions.send(Event::Question(question)))),
        request_block: Box::new(move || {
            if block_rate.check().is_ok() {
                let _ = requests.send(Event::Input(replica::Input::BlockWanted, None));
            }
        }),
        diagnose: Arc::new(move |replica| fresh.complete(fresh.diagnose(replica))),
        last_status: Box::new(move || diagnosed.last_status()),
        lies: options.misbehave == Some(Misbehaviour::LieRpc),
    });

    let supervisor = Supervisor::new();
    supervisor.spawn("network", move || Ok(service.run()?))?;
    supervisor.spawn("intake", move || {
        give_way();
        // Threads of its own, which give way as it does, so that no block waits for them.
        let pool = rayon::ThreadPoolBuilder::new()
            .thread_name(|_| "intake".into())
            .build()?;
        pool.install(|| intake.run(job_queue))
    })?;
    if let Some(module) = keys.module {
        let events = events.clone();
        supervisor.spawn("signer", move || module.run(events))?;
    }
    let (executed, written, watchdog) = (events.clone(), events.clone(), metrics.watchdog.clone());
    supervisor.spawn("execution", move || {
        engine::execute(execution_queue, executed, &watchdog);
        Ok(())
    })?;
    supervisor.spawn("replica", move || {
        relay::run(engine, store, written, refetched_queue)
    })?;
    let readiness = metrics.clone();
    let probes = Probes {
        ready: Box::new(move || readiness.ready()),
        metrics: Box::new(move || metrics.text()),
    };
    let server = tokio::spawn(server.serve(methods, probes));
    let mut is_asked = false;
    let signal = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            ended = server => {
                return Err(ended.unwrap_or_else(Into::into)).context("the RPC server failed");
            }
        }
        is_asked = true;
        Ok(())
    };
    let stop = || drop(events.send(Event::Stop));
    match supervisor.run("replica", signal, stop).await {
        Err(error) if !is_asked && chain.health.needs_restart() => Err(NeedsRestart(error).into()),
        result => result,
    }
}

/// A closed terminal or a rotated log sends SIGHUP, and neither should cost the network a vote.
async fn outlive_hangups(mut hangups: Signal) {
    while hangups.recv().await.is_some() {
        tracing::info!(
            "SIGHUP is ignored: config.toml is read only at a start, tokens and certificates whenever they change, and SIGTERM stops"
        );
    }
}

/// The RPC's settings and the store's limits, cut down to the files that the process may open.
fn fit_open_files(config: &Config) -> (rpc::Settings, Limits) {
    let (limit, wanted) = (storage::raise_open_files(), config.rpc.max_connections);
    let shares = open_files::share(limit, wanted);
    if shares.rpc_connections < wanted {
        tracing::warn!(
            "the limit of {limit} open files leaves room for {} RPC connections, not the {wanted} \
             of rpc.max_connections; raise the hard limit to {}",
            shares.rpc_connections,
            open_files::ample(wanted)
        );
    }
    let settings = rpc::Settings {
        max_connections: shares.rpc_connections,
        ..config.rpc.clone()
    };
    let limits = Limits {
        state_bytes: config.state_cache_mb << 20,
        open_files: shares.tables,
    };
    (settings, limits)
}

fn adversary(home: &Home, kind: Misbehaviour) -> Result<Adversary> {
    let key = home
        .key
        .in_memory()
        .context("--misbehave needs the node's key in a file")?;
    tracing::warn!("misbehaving on purpose, as {kind}: {}", kind.summary());
    let alice = keys::read(&home.dir.join("../accounts/alice.key")).ok();
    let alice = alice.map(|key| Address(key.public()));
    Ok(Adversary::new(kind, key.clone(), Vec::new(), 0, alice))
}
