//! Drives headless Chromium through chromedriver's WebDriver interface.

use std::{
    fs,
    path::Path,
    process::{Command, Stdio},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::harness::{Network, Process, wait_for, wait_until};

pub const TAB: char = '\u{e004}';
pub const ENTER: char = '\u{e007}';

pub struct Browser {
    session: String,
    _driver: Process,
}

fn request(method: &str, url: &str, body: &Value) -> Option<Value> {
    let mut curl = Command::new("curl");
    curl.args([
        "-q",
        "-s",
        "--noproxy",
        "*",
        "--max-time",
        "120",
        "-X",
        method,
        url,
    ])
    .stdin(Stdio::null());
    if method == "POST" {
        curl.args([
            "-H",
            "Content-Type: application/json",
            "-d",
            &body.to_string(),
        ]);
    }
    serde_json::from_slice::<Value>(&curl.output().unwrap().stdout)
        .ok()
        .map(|mut reply| reply["value"].take())
}

impl Browser {
    /// Downloads go to the network's folder.
    pub fn start(network: &Network) -> Self {
        let port = network.ports.rpc(18);
        let mut command = Command::new("chromedriver");
        command.arg(format!("--port={port}"));
        let _driver = Process::spawn(&mut command, network.path("chromedriver.log"));
        let url = format!("http://127.0.0.1:{port}");
        wait_for("chromedriver", || {
            request("GET", &format!("{url}/status"), &Value::Null)
        });
        let options = json!({
            "args": [
                "--headless",
                "--hide-scrollbars",
                // Its sandbox does not start as root, and it sees only our own page.
                "--no-sandbox",
                "--disable-dev-shm-usage",
                // Nothing leaves this machine, not even the browser's own calls home.
                "--no-proxy-server",
                "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            ],
            "prefs": { "download.default_directory": network.dir() },
        });
        let wanted =
            json!({ "goog:chromeOptions": options, "goog:loggingPrefs": { "browser": "ALL" } });
        let created = request(
            "POST",
            &format!("{url}/session"),
            &json!({ "capabilities": { "alwaysMatch": wanted } }),
        );
        let id = created
            .as_ref()
            .and_then(|created| created["sessionId"].as_str());
        let session = format!(
            "{url}/session/{}",
            id.unwrap_or_else(|| panic!("no browser: {created:?}"))
        );
        let browser = Self { session, _driver };
        browser.resize(1_200, 900);
        browser
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        let reply = request("POST", &format!("{}/{path}", self.session), &body)
            .expect("chromedriver is gone");
        assert!(
            reply["error"].is_null(),
            "{path} {body}: {}",
            reply["message"]
        );
        reply
    }

    fn devtools(&self, command: &str, params: Value) -> Value {
        self.post(
            "goog/cdp/execute",
            json!({ "cmd": command, "params": params }),
        )
    }

    pub fn open(&self, url: &str) {
        self.post("url", json!({ "url": url }));
    }

    pub fn resize(&self, width: u32, height: u32) {
        let metrics = json!({ "width": width, "height": height, "deviceScaleFactor": 1.5, "mobile": width < 600 });
        self.devtools("Emulation.setDeviceMetricsOverride", metrics);
    }

    pub fn prefer(&self, scheme: &str) {
        let features = json!([{ "name": "prefers-color-scheme", "value": scheme }]);
        self.devtools(
            "Emulation.setEmulatedMedia",
            json!({ "features": features }),
        );
    }

    /// The value of a JavaScript expression, or of the promise that it gives.
    #[track_caller]
    pub fn eval(&self, expression: &str) -> Value {
        self.post(
            "execute/sync",
            json!({ "script": format!("return {expression}"), "args": [] }),
        )
    }

    /// The visible text of the first match, on one line.
    pub fn text(&self, selector: &str) -> String {
        let element = format!("document.querySelector({})", json!(selector));
        let text = self.eval(&format!(
            "{element}?.checkVisibility() ? {element}.innerText : ''"
        ));
        text.as_str()
            .unwrap()
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
    }

    #[track_caller]
    pub fn wait_text(&self, selector: &str, words: &str) {
        wait_until(&format!("{words:?} in {selector}"), || {
            self.text(selector).contains(words)
        });
    }

    /// Presses each key in turn, wherever the focus is.
    pub fn press(&self, keys: &str) {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key })));
        let keyboard =
            json!({ "type": "key", "id": "keyboard", "actions": Value::from_iter(strokes) });
        self.post("actions", json!({ "actions": [keyboard] }));
    }

    #[track_caller]
    pub fn tab_to(&self, selector: &str) {
        let is_there = || {
            self.eval(&format!(
                "document.activeElement.matches({})",
                json!(selector)
            )) == true
        };
        let reached = (0..100).any(|_| {
            self.press(&TAB.to_string());
            is_there()
        });
        assert!(reached, "the Tab key does not reach {selector}");
    }

    /// Exceptions and breaches of the content security policy since the last call.
    pub fn script_errors(&self) -> Vec<Value> {
        let log = self.post("se/log", json!({ "type": "browser" }));
        let is_ours = |line: &&Value| line["level"] == "SEVERE" && line["source"] != "network";
        log.as_array()
            .unwrap()
            .iter()
            .filter(is_ours)
            .cloned()
            .collect()
    }

    /// Saves the whole page in `target/tmp/explorer`, for people to look at.
    pub fn photograph(&self, name: &str) {
        let size = self.eval("[innerWidth, document.documentElement.scrollHeight]");
        let clip = json!({ "x": 0, "y": 0, "width": size[0], "height": size[1], "scale": 1 });
        let shot = self.devtools(
            "Page.captureScreenshot",
            json!({ "captureBeyondViewport": true, "clip": clip }),
        );
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("explorer");
        fs::create_dir_all(&folder).unwrap();
        let png = BASE64_STANDARD
            .decode(shot["data"].as_str().unwrap())
            .unwrap();
        fs::write(folder.join(format!("{name}.png")), png).unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let script = json!({ "script": "return document.body.innerText", "args": [] });
            let text = request("POST", &format!("{}/execute/sync", self.session), &script);
            let log = request(
                "POST",
                &format!("{}/se/log", self.session),
                &json!({ "type": "browser" }),
            );
            eprintln!(
                "---- the page ----\n{}\n{}",
                text.unwrap_or_default(),
                log.unwrap_or_default()
            );
        }
        // Killing the driver alone would leave the browser running.
        request("DELETE", &self.session, &Value::Null);
    }
}
