//! Keys that are encrypted or in a module, and nodes that are reached with credentials of their own.

use std::{
    fs::{self, Permissions},
    io::{self, BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    os::unix::fs::PermissionsExt,
    sync::mpsc,
    thread,
};

use quorate::{
    chain::Height,
    client::{Client, Credentials},
};
use serde_json::json;

use crate::harness::{Load, Network, PASSPHRASE, PIN, Run, block_on, wait_until};

#[test]
fn openssl_reads_our_keys_and_we_its_and_each_wrong_one_is_named() {
    let net = Network::empty();
    let show = |place: &str| net.cli(&format!("key show {place}"));
    let address = net.cli("key new ours.key --encrypt").ok();
    net.tool(&format!(
        "openssl pkey -in ours.key -passin pass:{PASSPHRASE} -pubout -out public.pem"
    ))
    .ok();
    for (name, how) in [
        ("scrypt", "-scrypt"),
        ("pbkdf2", "-v2 aes-128-cbc"),
        ("greedy", "-iter 10000001"),
        ("der", "-nocrypt -outform DER"),
    ] {
        net.tool(&format!("openssl pkcs8 -topk8 -in ours.key -passin pass:{PASSPHRASE} -passout pass:{PASSPHRASE} {how} -out {name}.key")).ok();
    }
    for file in ["ours.key", "public.pem", "scrypt.key", "pbkdf2.key"] {
        assert_eq!(show(file).ok(), address, "{file}");
    }
    show("greedy.key").fails(1, "would take over");
    show("der.key").fails(1, "it is in DER");
    fs::write(
        net.path("ssh.key"),
        "-----BEGIN OPENSSH PRIVATE KEY-----\nb3Bl\n",
    )
    .unwrap();
    show("ssh.key").fails(1, "an OpenSSH key");
    fs::set_permissions(net.path("ours.key"), Permissions::from_mode(0o644)).unwrap();
    show("ours.key").fails(0, "other users can read");

    let uri = net.token("bank", "treasury");
    let in_module = net.cli(&format!("key new {uri}")).ok();
    assert_eq!(show(&uri).ok(), in_module);
    net.cli(&format!("key new {uri}"))
        .fails(1, "never overwritten");
    show(&uri.replace("=bank", "=other")).fails(1, "token is not present");
    show(&uri.replace("=treasury", "=other")).fails(1, "no such key");
    show(&uri.replace("libsofthsm2", "other")).fails(1, "cannot be loaded");

    fs::write(net.path("secret"), format!("{PASSPHRASE}\r\n")).unwrap();
    let sign = format!("tx cancel --nonce 1 --key {uri}");
    for (variables, words, status, cause) in [
        (
            &[("QUORATE_PASSPHRASE", "s3cret")][..],
            "key show ours.key",
            1,
            "passphrase is wrong",
        ),
        (
            &[("QUORATE_PASSPHRASE", "")],
            "key show ours.key",
            1,
            "set QUORATE_PASSPHRASE",
        ),
        (
            &[
                ("QUORATE_PASSPHRASE", ""),
                ("QUORATE_PASSPHRASE_FILE", "secret"),
            ],
            "key show ours.key",
            0,
            "",
        ),
        (&[("QUORATE_PIN", "s3cret")], &sign, 1, "PIN is wrong"),
        (&[], &format!("{sign}&pin-value=s3cret"), 1, "holds a PIN"),
    ] {
        let run = Run::of(
            net.command()
                .envs(variables.iter().copied())
                .args(words.split(' ')),
        );
        assert!(!run.stderr.contains("s3cret"));
        run.fails(status, cause);
    }
}

/// Founds a network of which the even nodes have their keys in modules, and the others encrypted.
fn found(count: usize, options: &str) -> Network {
    let net = Network::empty();
    fs::create_dir(net.path("accounts")).unwrap();
    let mut cards = String::new();
    for index in 0..count {
        let admin = net
            .cli(&format!("key new accounts/admin{index}.key --encrypt"))
            .ok();
        let key = match index % 2 {
            0 => format!("--key {}", net.token(&format!("node{index}"), "node")),
            _ => "--encrypt".into(),
        };
        let address = format!("/ip4/127.0.0.1/tcp/{}", net.ports.peer(index));
        net.cli(&format!(
            "init --home node{index} --name node{index} --admin {admin} --address {address} {key}"
        ))
        .ok();
        cards += &format!(" node{index}/member.json");
    }
    let new = |name: &str| net.cli(&format!("key new accounts/{name}.key")).ok();
    let [alice, bob, carol] = ["alice", "bob", "carol"].map(|name| new(name).trim().to_owned());
    net.cli(&format!(
        "genesis new genesis.json {options} --name banks --asset USD:2:{alice} --asset EUR:2:{alice} \
         --fund {alice}:USD:1000000 --fund {bob}:EUR:1000000 --fund {carol}:EUR:1000000 --member {cards}"
    ))
    .ok();
    for index in 0..count {
        net.cli(&format!("genesis sign genesis.json --home node{index}"))
            .ok();
    }
    net
}

#[test]
fn a_validator_whose_module_is_taken_away_under_load_follows_says_why_and_comes_back() {
    for (protocol, count) in [("pbft", 4), ("raft", 3)] {
        let mut net = found(count, &format!("--consensus {protocol}"));
        net.start_all();
        let all = Vec::from_iter(0..count);
        let load = Load::start(&net, &all);
        load.wait_for_progress();
        let is_node0s = |folder: &fs::DirEntry| {
            let token = fs::read(folder.path().join("token.object")).unwrap();
            token.windows(5).any(|label| label == b"node0")
        };
        let token = fs::read_dir(net.path("tokens"))
            .unwrap()
            .flatten()
            .find(is_node0s)
            .unwrap()
            .path();
        fs::rename(&token, net.path("away")).unwrap();
        wait_until("node0 to miss its module", || {
            net.status(0)
                .signer_fault
                .is_some_and(|cause| cause.contains("not present"))
        });
        assert!(net.cli("status").stdout.contains("NOT SIGNING"));
        assert_eq!(net.get(0, "/ready").unwrap().0, 503);
        let height = net.status(1).height.0;
        wait_until("node0 to follow", || net.status(0).height.0 > height + 5);

        fs::rename(net.path("away"), &token).unwrap();
        wait_until("node0 to vote", || net.status(0).voting);
        // Now nothing commits without it.
        net.kill(1);
        load.wait_for_progress();
        net.start(1);
        load.finish(&net, &all);
        assert_eq!(net.rpc(2, "get_evidence", json!({}))["evidence"], json!([]));
        assert!(net.log(0).contains("cannot sign") && !net.log(0).contains(PIN));
    }
}

#[test]
fn gossip_carries_the_word_of_a_node_whose_key_is_in_a_module() {
    let mut net = found(4, "");
    // Each of node0 and node2 looks for the other where nothing answers.
    let validators = net.genesis().validators().validators.clone();
    for (index, other) in [(0, 2), (2, 0)] {
        let (key, port) = (validators[other].key, net.ports.peer(5));
        net.edit_config(
            index,
            "#[[peers]]",
            &format!("[[peers]]\nkey = '{key}'\naddress = '/ip4/127.0.0.1/tcp/{port}'"),
        );
    }
    net.start_all();
    wait_until("node0 to hear node2", || {
        net.status(0).validators[2].connected
    });
    assert!(net.status(0).validators[2].link.is_none());
}

/// Tunnels each CONNECT on loopback, and tells of it.
fn proxy() -> (String, mpsc::Receiver<String>) {
    let (listener, (seen, targets)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let head = BufReader::new(&client)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty());
            let target = Vec::from_iter(head)[0]
                .split(' ')
                .nth(1)
                .unwrap()
                .to_owned();
            let Ok(node) = TcpStream::connect(&target) else {
                continue;
            };
            let _ = seen.send(target);
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            for (from, to) in [(&client, &node), (&node, &client)] {
                let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                thread::spawn(move || io::copy(&mut from, &mut to));
            }
        }
    });
    (url, targets)
}

#[test]
fn five_members_serve_with_their_own_authorities_and_tokens_and_a_client_fails_over() {
    let mut net = found(5, "");
    let urls = Vec::from_iter((0..5).map(|index| net.url(index).replace("http", "https")));
    let write = |net: &Network, file: &str, text: &str| fs::write(net.path(file), text).unwrap();
    let access = "format = 1\n[[client]]\nname = 'erp'\nmay = ['read', 'submit']\ntoken_file = 'erp.token'\n\
                  [[client]]\nname = 'auditor'\nmay = ['read', 'metrics']\ncertificate_name = 'auditor'\n";
    let mut profile = String::from("format = 1\ngenesis = 'genesis.json'\n");
    for (index, url) in urls.iter().enumerate() {
        let home = format!("node{index}");
        net.certify(&format!("{home}/ca"), None);
        net.certify(&format!("{home}/rpc"), Some(&format!("{home}/ca")));
        write(&net, &format!("{home}/access.toml"), access);
        write(
            &net,
            &format!("{home}/erp.token"),
            &format!("the-token-of-member-{index}\n"),
        );
        let settings = "access_file = 'access.toml'\ntls_certificate_file = 'rpc.crt'\ntls_key_file = 'rpc.key'\ntls_client_authority_file = 'ca.crt'";
        net.edit_config(index, "#public = false", settings);
        profile += &format!(
            "[[node]]\nurl = '{url}'\ntoken_file = '{home}/erp.token'\nauthority_file = '{home}/ca.crt'\n"
        );
        net.spawn(
            index,
            net.command().args(["run", "--supervised", "--home", &home]),
        );
    }
    write(&net, "erp.toml", &profile);
    net.certify("auditor", Some("node1/ca"));
    net.certify("stranger", Some("node1/ca"));
    let auditor = format!(
        "format = 1\n[[node]]\nurl = '{}'\nauthority_file = 'node1/ca.crt'\ncertificate_file = 'auditor.crt'\nkey_file = 'auditor.key'",
        urls[1]
    );
    write(&net, "auditor.toml", &auditor);
    write(
        &net,
        "stranger.toml",
        &auditor.replace("auditor.", "stranger."),
    );

    let (proxy, tunnels) = proxy();
    let run = |net: &Network, profile: &str, words: &str| {
        let mut command = net.command();
        command
            .env_remove("QUORATE_RPC")
            .env("HTTPS_PROXY", &proxy)
            .env("NO_PROXY", "");
        Run::of(command.args(words.split(' ')).args(["--profile", profile]))
    };
    let pay = format!(
        "transfer --key accounts/alice.key --to {} --amount 1 --asset USD",
        net.address("bob")
    );
    wait_until("a node to answer", || {
        run(&net, "erp.toml", "status").code == Some(0)
    });
    run(&net, "erp.toml", &pay).ok();
    run(&net, "erp.toml", &format!("{pay} --receipt erp.toml")).fails(2, "is the profile");
    net.kill(0);
    run(&net, "erp.toml", &pay).fails(0, "cannot be reached");
    assert!(tunnels.try_iter().any(|target| urls[1].ends_with(&target)));
    assert!(
        (0..5).all(|index| !net.log(index).contains("denied")),
        "a token went astray"
    );

    run(&net, "auditor.toml", "block").ok();
    run(&net, "auditor.toml", &pay).fails(3, "lacks the right \"submit\"");
    run(&net, "stranger.toml", "block").fails(1, "knows no client by the name");
    let metrics = |options: &str| {
        net.tool(&format!(
            "curl -sS --noproxy * --cacert node1/ca.crt {options} {}/metrics",
            urls[1]
        ))
        .stdout
    };
    assert!(metrics("--oauth2-bearer the-token-of-member-1").contains("lacks the right"));
    let text = metrics("--cert auditor.crt --key auditor.key");
    for name in [
        "commit_latency_seconds_bucket",
        "rpc_calls_total{method=\"submit\",result=\"ok\"}",
        "disk_free_bytes",
        "quorate_tls_certificate_expiry_timestamp_seconds",
    ] {
        assert!(text.contains(name), "{name}: {text}");
    }
    for _ in 0..3 {
        net.tool(&format!(
            "curl -s --noproxy * --cacert node1/ca.crt {}/metrics?[1-100]",
            urls[1]
        ))
        .ok();
    }
    assert!((20..200).contains(&net.log(1).matches("denied an RPC caller").count()));

    // A new token shuts the old one out, of an open WebSocket too.
    let read = |file: &str| fs::read_to_string(net.path(file)).unwrap();
    let credentials = Credentials::default()
        .token(read("node2/erp.token"))
        .authority(read("node2/ca.crt"));
    block_on(async {
        let builder = Client::builder([&urls[2]])
            .genesis(net.genesis())
            .timeout(std::time::Duration::from_secs(1));
        let client = builder
            .credentials(&urls[2], credentials)
            .connect()
            .await
            .unwrap();
        let mut blocks = client.subscribe(Height(1));
        blocks.next().await.unwrap();
        write(&net, "node2/erp.token", "a-new-token-of-member-2");
        while blocks.next().await.is_ok() {}
        assert!(
            client
                .assets()
                .await
                .unwrap_err()
                .to_string()
                .contains("not this node's token")
        );
    });
    let only_node2 = format!("block --rpc {}", urls[2]);
    run(&net, "erp.toml", &only_node2).ok();
    // A new authority is served with no restart, and a broken access file changes nothing.
    write(&net, "node2/access.toml", "format = ");
    net.certify("node2/ca", None);
    net.certify("node2/rpc", Some("node2/ca"));
    wait_until("the new certificate", || {
        run(&net, "erp.toml", &only_node2).code == Some(0)
    });
    wait_until("the complaint", || {
        net.log(2).contains("keeps its earlier tokens")
    });
}
