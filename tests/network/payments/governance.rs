//! What the `gov` commands say of a proposal that closes while they run, or before they repeat.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use super::{proxy::Proxy, *};
use crate::harness::wait_until;

#[test]
fn a_proposal_that_was_dropped_is_not_said_to_have_passed() {
    let net = &Network::launch(4);
    let command =
        |words: &str, admin| format!("gov {words} --key accounts/admin{admin}.key --json");
    let gov = |words: &str, admin| run(net, &command(words, admin));
    gov("approve 1", 1).fails(1, "nobody has made it yet");
    gov("propose freeze @bob --nonce 1", 0).ok();
    gov("propose replace-admin node0 @carol", 0).ok();
    gov("approve 2", 1).ok();

    // The approval commits, and its command then hears nothing until the proposal is gone.
    let [has_sent, is_dropped] = [false; 2].map(|no| Arc::new(AtomicBool::new(no)));
    let flags = (has_sent.clone(), is_dropped.clone());
    let slow = Proxy::gated(net, move |method| {
        let has_sent = flags.0.fetch_or(method == "submit", SeqCst);
        method != "get_governance" || !has_sent || flags.1.load(SeqCst)
    });
    let words = format!(
        "gov approve 1 --key accounts/admin1.key --nonce 2 --timeout 120 --rpc {}",
        slow.url
    );
    let mut approval = start(net, &words, "approval.log");
    wait_until("the approval", || {
        run(net, "gov list --json").json()["proposals"][0]["approvals"][1] == "node1"
    });
    assert_eq!(gov("approve 2 --nonce 3", 2).json()["passed"], true);
    is_dropped.store(true, SeqCst);
    assert!(approval.wait().success(), "{}", approval.log());
    assert_says(&approval.log(), "NOT in effect");

    assert_eq!(
        gov("propose freeze @bob --nonce 1", 0).json()["passed"],
        false
    );
    assert_eq!(gov("approve 1 --nonce 2", 1).json()["passed"], Value::Null);
    gov("approve 1", 2).fails(1, "been dropped");
    assert_eq!(
        run(net, "account show @bob --json").json()["account"]["frozen"],
        false
    );
}
