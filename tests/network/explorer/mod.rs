//! The explorer in a real browser, against real nodes. `scripts/test-explorer` runs these.

mod browser;
mod payments;

use std::fs;

use serde_json::{Value, json};

use self::browser::{Browser, ENTER};
use crate::{
    harness::{Network, Process, wait_until},
    rpc::{
        configure,
        transactions::{body, every_operation, hold, payment, settle, sign, signed},
    },
};

const MARKUP: &str =
    "<img src=x onerror=\"document.title='run'\"><script>alert(1)</script><b>bold</b>";

fn visit(network: &Network, index: usize) -> Browser {
    let browser = Browser::start(network);
    browser.open(&network.url(index));
    browser
}

fn search(browser: &Browser, query: impl std::fmt::Display) {
    browser.press(&format!("/{query}{ENTER}"));
}

fn seat(index: usize) -> String {
    format!(".seat[data-name=node{index}]")
}

#[track_caller]
fn assert_sound(browser: &Browser) {
    assert_eq!(browser.script_errors(), Vec::<Value>::new());
}

#[test]
#[ignore = "needs Chromium: run scripts/test-explorer"]
fn the_overview_follows_a_killed_primary_a_stall_and_the_loss_of_its_own_node() {
    let mut network = Network::launch(4);
    let primary = network.primary();
    let [own, other] = [1, 2].map(|step| (primary + step) % 4);
    let browser = visit(&network, own);
    browser.wait_text(
        ".verdict",
        "The network is healthy 4 of 4 validators are voting and a block needs 3, so 1 more",
    );
    browser.wait_text(&seat(primary), "Primary");
    browser.photograph("new");

    let pay = |network: &Network, nonce| {
        let entry = settle(
            network,
            own,
            &signed(network, "alice", nonce, json!([payment(network, 1, "")])),
        );
        browser.wait_text("#blocks tbody td", &entry["height"].to_string());
    };
    network.kill(primary);
    pay(&network, 0);
    browser.wait_text(".verdict", "so no more may fail");
    browser.wait_text(&seat(primary), "Unreachable");
    wait_until("the dead link in the drawing", || {
        browser.eval("document.querySelector('#links .edge.bad title')?.textContent ?? null")
            == format!("node{own} to node{primary}: not heard")
    });
    wait_until("a new primary on the page", || {
        let next = network.primary();
        next != primary && browser.text(&seat(next)).contains("Primary")
    });
    browser.photograph("killed-primary");

    network.kill(other);
    browser.wait_text(".verdict", "The network is stalled");
    browser.photograph("stalled");
    network.kill(own);
    browser.wait_text(".verdict", &format!("node{own} is not answering"));
    browser.wait_text("#connection", "Reconnecting");
    browser.photograph("lost");

    network.start_all();
    browser.wait_text(".verdict", "The network is healthy");
    pay(&network, 1);
    assert_sound(&browser);
}

#[test]
#[ignore = "needs Chromium: run scripts/test-explorer"]
fn a_double_voter_is_named_and_the_proposal_to_remove_it_is_listed() {
    let mut network = Network::create(4);
    network.start_with(3, "--misbehave double-vote");
    network.start_all();
    let browser = visit(&network, 0);
    browser.wait_text("#proposals", "No proposal is open");
    // A reader whose clock is a year fast must still see the proposal as open.
    browser.eval("Date.now = ((real) => () => real() + 365 * 86_400_000)(Date.now)");
    network.pay(0);
    let change = json!({ "type": "remove_validator", "name": "node3" });
    let proposal =
        json!([{ "type": "propose", "by": network.address("admin0"), "change": change }]);
    settle(&network, 0, &signed(&network, "admin0", 0, proposal));

    browser.wait_text(".verdict", "node3 voted twice");
    browser.wait_text(".verdict", "A cheat counts as failed, so no more may fail");
    browser.wait_text("#evidence", "node3 signed two");
    browser.wait_text(&seat(3), "Voted twice");
    browser.wait_text(
        "#proposals",
        "node0 proposes to remove the validator node3. 1 of 3 approvals",
    );
    browser.photograph("double-voter");
    browser.prefer("dark");
    browser.photograph("double-voter-dark");
    assert_sound(&browser);
}

#[test]
#[ignore = "needs Chromium: run scripts/test-explorer"]
fn a_payment_is_found_read_and_proved_by_keyboard_alone_and_its_markup_stays_text() {
    let network = Network::launch(1);
    let mut body = body(
        &network,
        "alice",
        0,
        json!([payment(&network, 125_050, "<i>rent</i>\u{202e}")]),
    );
    body.memo = MARKUP.into();
    // A number that JavaScript cannot hold must reach the receipt unrounded.
    let mut endless = hold(&network);
    endless["deadline_ms"] = json!(u64::MAX);
    body.operations
        .push(serde_json::from_value(endless).unwrap());
    let entry = settle(&network, 0, &sign(&network, "alice", body));
    let hash = entry["hash"].as_str().unwrap();
    settle(
        &network,
        0,
        &signed(&network, "alice", 1, json!([hold(&network)])),
    );
    let browser = visit(&network, 0);
    browser.wait_text(".verdict", "healthy");
    let has_no_markup = || {
        browser
            .eval("document.querySelector('main :is(img, script, b, i)')")
            .is_null()
    };

    search(&browser, hash);
    browser.wait_text(".story", "pays 1,250.50 USD to");
    browser.wait_text(".story", "<i>rent</i>\\u{202e}");
    browser.wait_text(".facts", MARKUP);
    assert!(has_no_markup());
    browser.photograph("transaction");

    browser.tab_to("#receipt");
    browser.press(&ENTER.to_string());
    let receipt = format!("receipt-{}.json", &hash[..16]);
    wait_until("the download", || {
        fs::metadata(network.path(&receipt)).is_ok_and(|file| file.len() > 0)
    });
    network
        .cli(&format!("verify {receipt} --genesis genesis.json"))
        .ok();

    browser.tab_to(".story a");
    browser.press(&ENTER.to_string());
    browser.wait_text(".balances", "998,249.50 USD and 500.00 USD on hold");
    browser.wait_text("main", "2100-01-01");
    browser.wait_text("main", "<i>rent</i>");
    assert!(has_no_markup());
    browser.photograph("account");

    search(&browser, &entry["height"]);
    browser.wait_text(".entries", "<i>rent</i>");
    assert!(has_no_markup());
    browser.photograph("block");
    browser.eval("history.back()");
    browser.wait_text("main h1", "Account");

    for (query, answer) in [
        ("999", "Not on the chain yet"),
        (&"ab".repeat(32), "No such transaction"),
        ("qr1mistyped", "Nothing found"),
        ("0", "Genesis"),
        ("<b>x", "Nothing found"),
    ] {
        search(&browser, query);
        browser.wait_text("main", answer);
    }
    assert_sound(&browser);
    // Even a slip in the page's own code could not make markup of a string.
    let slip = "(() => { try { document.body.innerHTML = '<b>'; } catch (error) { return error.name; } })()";
    assert_eq!(browser.eval(slip), "TypeError");
}

#[test]
#[ignore = "needs Chromium: run scripts/test-explorer"]
fn every_view_opens_from_its_url_and_fits_a_phone() {
    let network = Network::launch(4);
    let long = json!(vec![payment(&network, 1_000_000, &"W".repeat(64)); 30]);
    let paid = settle(&network, 0, &signed(&network, "alice", 0, long));
    settle(
        &network,
        0,
        &signed(&network, "alice", 2, json!([hold(&network)])),
    );
    let failed = settle(
        &network,
        0,
        &signed(&network, "alice", 1, every_operation(&network)),
    );
    let browser = Browser::start(&network);
    browser.resize(360, 740);
    let alice = network.address("alice");
    for (name, path, words) in [
        ("overview", String::new(), "The network is healthy"),
        (
            "block",
            format!("block/{}", paid["height"]),
            "And 29 more operations",
        ),
        (
            "failure",
            format!("tx/{}", failed["hash"].as_str().unwrap()),
            "raise the protocol version to 2",
        ),
        ("account", format!("account/{alice}"), "7 to 31 of 31"),
        ("older", format!("account/{alice}/5"), "1 to 5 of 31"),
    ] {
        browser.open("about:blank");
        browser.open(&format!("{}/#/{path}", network.url(0)));
        browser.wait_text("main", words);
        browser.photograph(&format!("phone-{name}"));
        assert_eq!(
            browser.eval("document.documentElement.scrollWidth"),
            360,
            "{name} is too wide"
        );
        let cut = "[...document.querySelectorAll('.scroll')].some((box) => box.scrollWidth > box.clientWidth)";
        assert_eq!(browser.eval(cut), false, "a table in {name} is too wide");
        let text = browser.text("main");
        assert!(
            !["undefined", "null", "NaN", "[object"]
                .iter()
                .any(|slip| text.contains(slip)),
            "{text}"
        );
    }
    assert_sound(&browser);
}

#[test]
#[ignore = "needs Chromium: run scripts/test-explorer"]
fn the_page_asks_for_the_token_and_another_origin_gets_nothing() {
    const TOKEN: &str = "the/token+of=this,test";
    let mut network = Network::create(2);
    fs::write(network.path("node0/token"), TOKEN).unwrap();
    configure(&network, 0, "token_file = 'token'");
    network.start(0);
    network.start(1);
    let browser = visit(&network, 0);
    browser.wait_text("#unlock", "This node needs a token");
    browser.photograph("locked");
    browser.press(&format!("wrong{ENTER}"));
    browser.wait_text("#unlock", "refused that token");
    browser.press(&format!("{TOKEN}{ENTER}"));
    browser.wait_text(".verdict", "healthy");
    // Blocks come only over the WebSocket.
    let entry = settle(
        &network,
        1,
        &signed(&network, "alice", 0, json!([payment(&network, 1, "")])),
    );
    browser.wait_text("#blocks tbody td", &entry["height"].to_string());
    assert_sound(&browser);

    // chromedriver's status page stands in for another site, with no policy of its own in the way.
    let socket_to = |url: String| {
        browser.eval(&format!(
            "new Promise((done) => Object.assign(new WebSocket('{}'), \
             {{ onopen: () => done('open'), onerror: () => done('refused') }}))",
            url.replace("http", "ws")
        ))
    };
    browser.open(&format!("{}/status", network.url(18)));
    assert_eq!(socket_to(network.url(1)), "refused");
    browser.open(&network.url(1));
    assert_eq!(socket_to(network.url(1)), "open");
}

#[test]
#[ignore = "needs Chromium: run scripts/test-explorer"]
fn at_full_load_the_page_keeps_up_and_stays_small() {
    let mut network = Network::create(4);
    // An unoptimised node that shares its cores with a browser must not be taken for a dead
    // primary.
    network.edit_genesis(|genesis| genesis["consensus"]["view_timeout_ms"] = json!(10_000));
    network.start_all();
    let browser = visit(&network, 0);
    browser.wait_text(".verdict", "healthy");
    let start_bench = || {
        let words = "bench --key accounts/alice.key --seconds 10 --accounts 200 --in-flight 1024"
            .split(' ');
        Process::spawn(network.command().args(words), network.path("bench.log"))
    };
    let mut bench = start_bench();
    let mut wait_under_load = |what, holds: &dyn Fn() -> bool| {
        wait_until(what, || {
            if bench.exited().is_some() {
                bench = start_bench();
            }
            holds()
        });
    };
    let number = |text: String| text.replace(',', "").parse().unwrap_or(0);
    let count = |selector| {
        browser
            .eval(&format!("document.querySelectorAll('{selector}').length"))
            .as_u64()
            .unwrap()
    };

    wait_under_load("bars in the chart", &|| {
        count(".chart rect:not(.zero)") >= 3
    });
    let height = network.status(0).height.0;
    wait_under_load("the page to pass the node's height", &|| {
        number(browser.text("#blocks tbody td")) > height
    });
    assert!(count("*") < 500);
    browser.photograph("load");

    let size = |height: &u64| {
        let block = network.rpc(
            0,
            "get_block",
            json!({ "height": height, "transactions": false }),
        );
        block["header"]["transaction_count"].as_u64()
    };
    search(&browser, (1..=height).max_by_key(size).unwrap());
    wait_under_load("the first page of the fullest block", &|| {
        browser.text("main").contains("1 to 50 of")
    });
    assert_eq!(count(".entries li"), 50);
    assert_sound(&browser);
}

#[test]
#[ignore = "needs Chromium: run scripts/test-explorer"]
fn a_queued_payment_shows_what_it_lacks_and_is_not_shown_as_paid_until_it_settles() {
    let network = Network::launch_version_2(1);
    let [alice, bob] = ["alice", "bob"].map(|who| network.address(who));
    let queue = |payer: &str, to, amount: &str| {
        let words = format!(
            "transfer --key accounts/{payer}.key --to {to} --amount {amount} --asset USD --queue --reference <b>R-1 --json"
        );
        network.cli(&words).json()["hash"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let hash = queue("alice", bob, "2500000");
    queue("alice", bob, "7");
    network
        .cli(&format!(
            "hold create --key accounts/bob.key --to {alice} --amount 3 --asset EUR --deadline 1h"
        ))
        .ok();
    network
        .cli(&format!(
            "account set-servicer {bob} --key accounts/alice.key"
        ))
        .ok();
    let browser = visit(&network, 0);
    browser.wait_text(".verdict", "healthy");
    search(&browser, alice);
    browser.wait_text(".obstacle", "1,500,000.00 USD more would release the first");
    browser.wait_text("#view", "Holds in its favour");
    browser.photograph("queue");

    search(&browser, &hash);
    browser.wait_text(".heading .badge", "Queued");
    browser.wait_text(".fates", "has not been paid");
    queue("bob", alice, "2000000");
    browser.wait_text(".heading .badge", "Settled");
    let entry = network.rpc(0, "get_transaction", json!({ "hash": hash }));
    search(&browser, entry["queued"][0]["ended_by"].as_str().unwrap());
    browser.wait_text("#view", "Payments settled");
    browser.wait_text(".quoted", "<b>R-1");
    browser.photograph("settlement");
    assert_sound(&browser);
}
