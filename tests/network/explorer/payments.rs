//! What payments staff do in the explorer: find a bank, a reference and a day, take a statement, and
//! see why payments wait.

use super::*;

/// Alice, bob and carol are the banks NORTDEFF, SOUTDEFF and WESTDEFF.
fn banks() -> Network {
    let network = Network::launch_version_2(1);
    for (who, name) in [
        ("alice", "NORTDEFF"),
        ("bob", "SOUTDEFF"),
        ("carol", "WESTDEFF"),
    ] {
        let address = network.address(who);
        network
            .cli(&format!(
                "gov propose name {name} {address} --key accounts/admin0.key"
            ))
            .ok();
    }
    network
}

fn transfer(network: &Network, payer: &str, options: &str) {
    network
        .cli(&format!("transfer --key accounts/{payer}.key {options}"))
        .ok();
}

/// Presses the button, and returns the name of the file, which is for the account of `who`.
fn download(browser: &Browser, network: &Network, button: &str, who: &str, ending: &str) -> String {
    let name = format!("statement-{:.12}{ending}", network.address(who).to_string());
    // Chromium allows a page only one download that no real key or click has asked for.
    browser.eval(&format!("document.querySelector('{button}').focus()"));
    browser.press(&ENTER.to_string());
    wait_until("the download", || {
        fs::metadata(network.path(&name)).is_ok_and(|file| file.len() > 0)
    });
    name
}

#[test]
#[ignore = "needs Chromium: run scripts/test-explorer"]
fn a_bank_a_reference_and_a_day_are_found_and_the_statement_verifies() {
    let network = banks();
    transfer(
        &network,
        "alice",
        "--to SOUTDEFF --amount 1250.50 --asset USD --reference INV-1041",
    );
    transfer(
        &network,
        "bob",
        "--to NORTDEFF --amount 310 --asset USD --reference =1+1",
    );
    transfer(
        &network,
        "carol",
        "--to NORTDEFF --amount 88000 --asset EUR --reference INV-2007",
    );
    let browser = visit(&network, 0);
    browser.wait_text(".verdict", "healthy");

    search(&browser, "deff");
    browser.wait_text("main", "WESTDEFF");
    search(&browser, "nortdeffxxx");
    browser.wait_text("main h1", "NORTDEFF");
    browser.wait_text(".movements", "Transfer to SOUTDEFF INV-1041");
    browser.wait_text(".movements", "Transfer from WESTDEFF INV-2007");
    browser.photograph("named-account");
    let proof = download(&browser, &network, "#statement", "alice", ".json");
    let proved = network.cli(&format!("verify {proof} --json")).json();
    assert_eq!(proved["movements"].as_array().unwrap().len(), 3);
    let csv = download(&browser, &network, "#statement-csv", "alice", ".csv");
    let csv = fs::read_to_string(network.path(&csv)).unwrap();
    assert!(
        csv.contains(r#""SOUTDEFF","'=1+1",USD,310.00,999059.50,"#),
        "{csv}"
    );

    search(&browser, "inv-10");
    browser.wait_text("main", "1 movement found among 1 to 3 of 3");
    assert!(!browser.text(".movements").contains("INV-2007"));

    let filter = |from: &str, to: &str| {
        browser.eval(&format!(
            "(({{ from, to, reference }}) => {{ [from.value, to.value, reference.value] = ['{from}', '{to}', '']; \
             from.form.requestSubmit(); }})(document.querySelector('.filter').elements)"
        ));
    };
    filter("", "2001-01-01");
    browser.wait_text("main", "Nothing moved on these days");
    // Its balances are proved by the later movements of each asset.
    let proof = download(
        &browser,
        &network,
        "#statement",
        "alice",
        "-2001-01-01.json",
    );
    let proved = network.cli(&format!("verify {proof} --json")).json();
    assert_eq!(proved["movements"], json!([]));
    assert_eq!(proved["balances"][0]["closing"], "100000000");
    filter("2001-01-01", "2999-01-01");
    browser.wait_text("main", "1 to 3 of 3");
    filter("2999-01-01", "");
    browser.wait_text("main", "Nothing moved on these days");
    let proof = download(
        &browser,
        &network,
        "#statement",
        "alice",
        "-2999-01-01.json",
    );
    let proved = network.cli(&format!("verify {proof} --json")).json();
    assert_eq!(proved["balances"][0]["opening"], "108800000");
    assert_sound(&browser);
}

#[test]
#[ignore = "needs Chromium: run scripts/test-explorer"]
fn the_settlement_page_draws_a_ring_of_debts_until_money_resolves_it() {
    let network = banks();
    for (payer, to, amount) in [
        ("alice", "SOUTDEFF", 6_000_000),
        ("bob", "WESTDEFF", 5_200_000),
        ("carol", "NORTDEFF", 4_800_000),
    ] {
        transfer(
            &network,
            payer,
            &format!("--to {to} --amount {amount} --asset EUR --queue"),
        );
    }
    let browser = Browser::start(&network);
    browser.open(&format!("{}/#/settlement", network.url(0)));
    browser.wait_text(".heading", "3 payments in 3 queues");
    browser.wait_text(".debts", "5,000,000.00 EUR more would release the first");
    browser.wait_text(".debts", "200,000.00 EUR short");
    let titles = browser.eval(
        "[...document.querySelectorAll('.edge title')].map((title) => title.textContent).sort()",
    );
    assert_eq!(
        titles,
        json!([
            "NORTDEFF owes SOUTDEFF 6,000,000.00 EUR",
            "SOUTDEFF owes WESTDEFF 5,200,000.00 EUR",
            "WESTDEFF owes NORTDEFF 4,800,000.00 EUR"
        ])
    );
    browser.photograph("debts");
    browser.resize(360, 740);
    browser.photograph("phone-debts");
    assert_eq!(browser.eval("document.documentElement.scrollWidth"), 360);

    network
        .cli("mint --key accounts/treasury.key --to NORTDEFF --amount 200000 --asset EUR")
        .ok();
    browser.wait_text("main", "Nothing waits");
    search(&browser, "south");
    browser.wait_text("main", "Nothing found");
    search(&browser, "sout");
    browser.wait_text(".movements", "Settlement from NORTDEFF");
    assert_sound(&browser);
}
