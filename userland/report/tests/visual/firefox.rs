//! Headless Firefox, driven through WebDriver BiDi on a loopback port.

use crate::driver::{Driver, Mouse, PATIENCE, SIZE};
use serde_json::{Value, json};
use std::{
    fs,
    net::TcpStream,
    path::Path,
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};
use tempfile::TempDir;
use tungstenite::{Message, WebSocket};

/// No name is looked up, so nothing leaves the machine.
const PREFERENCES: &str = r#"
user_pref("network.dns.disabled", true);
user_pref("network.proxy.type", 0);
user_pref("network.captive-portal-service.enabled", false);
user_pref("network.connectivity-service.enabled", false);
user_pref("dom.ipc.processPrelaunch.enabled", false);
user_pref("general.smoothScroll", false);
"#;

pub struct Firefox {
    socket: WebSocket<TcpStream>,
    /// The tab.
    context: Value,
    last_id: u64,
    faults: Vec<Value>,
    process: Process,
}

/// The browser and its profile.
struct Process(Child, TempDir);

impl Firefox {
    pub fn start(program: &Path) -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("user.js"), PREFERENCES).unwrap();
        let child = Command::new(program)
            .args(["--headless", "--no-remote", "--remote-debugging-port", "0", "--profile"])
            .args([folder.path(), Path::new("about:blank")])
            .env("HOME", folder.path())
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(fs::File::create(folder.path().join("log")).unwrap())
            .spawn();
        let mut process = Process(child.unwrap(), folder);
        let address = process.address();
        let stream = TcpStream::connect(&address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let (socket, _) = tungstenite::client(format!("ws://{address}/session"), stream).unwrap();
        let mut browser =
            Self { socket, context: Value::Null, last_id: 0, faults: Vec::new(), process };
        browser.call("session.new", json!({"capabilities": {}}));
        let context =
            browser.call("browsingContext.create", json!({"type": "tab"}))["context"].take();
        let events = ["log.entryAdded", "network.beforeRequestSent"];
        browser.call("session.subscribe", json!({"events": events, "contexts": [context]}));
        let viewport = json!({"width": SIZE[0], "height": SIZE[1]});
        browser
            .call("browsingContext.setViewport", json!({"context": context, "viewport": viewport}));
        browser.context = context;
        browser
    }

    fn send(&mut self, method: &str, params: &Value) -> tungstenite::Result<()> {
        self.last_id += 1;
        let request = json!({"id": self.last_id, "method": method, "params": params});
        self.socket.send(Message::text(request.to_string()))
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        self.send(method, &params).unwrap();
        loop {
            let message = self.socket.read();
            let message = message.unwrap_or_else(|error| {
                panic!("no answer to {method}: {error}\n{}", self.process.log())
            });
            let mut message: Value = serde_json::from_slice(&message.into_data()).unwrap();
            if message["id"] == self.last_id {
                assert_eq!(message["type"], "success", "{method} {params}: {message}");
                return message["result"].take();
            }
            // Firefox has its own font for bullets in such a URL.
            let url = message["params"]["request"]["url"].as_str().unwrap_or_default();
            let is_fault = match message["method"].as_str().unwrap_or_default() {
                "log.entryAdded" => message["params"]["level"] == "error",
                "network.beforeRequestSent" if url.starts_with("data:font/") => false,
                "network.beforeRequestSent" => message["params"]["navigation"].is_null(),
                _ => false,
            };
            self.faults.extend(is_fault.then_some(message));
        }
    }

    fn perform(&mut self, device: &str, actions: Vec<Value>) {
        let actions = json!([{"type": device, "id": device, "actions": actions}]);
        self.call("input.performActions", json!({"context": self.context, "actions": actions}));
    }
}

impl Driver for Firefox {
    fn eval(&mut self, script: &str) -> Value {
        let expression = format!("Promise.resolve({script}).then(it => JSON.stringify(it))");
        let target = json!({"context": self.context});
        let params = json!({"expression": expression, "target": target, "awaitPromise": true});
        let answer = self.call("script.evaluate", params);
        assert_eq!(answer["type"], "success", "{script}: {answer}");
        serde_json::from_str(answer["result"]["value"].as_str().unwrap_or("null")).unwrap()
    }

    fn open(&mut self, url: &str) {
        let params = json!({"context": self.context, "url": url, "wait": "complete"});
        self.call("browsingContext.navigate", params);
    }

    fn mouse(&mut self, action: Mouse, [x, y]: [f64; 2]) {
        let mut actions = vec![json!({"type": "pointerMove", "x": x, "y": y})];
        actions.extend(match action {
            Mouse::Hover | Mouse::Drag => None,
            Mouse::Press => Some(json!({"type": "pointerDown", "button": 0})),
            Mouse::Release => Some(json!({"type": "pointerUp", "button": 0})),
        });
        self.perform("pointer", actions);
    }

    fn press(&mut self, key: &str, with_shift: bool) {
        let key = match key {
            "Escape" => "\u{e00c}",
            "ArrowLeft" => "\u{e012}",
            "ArrowRight" => "\u{e014}",
            "ArrowDown" => "\u{e015}",
            letter => letter,
        };
        let keys = || with_shift.then_some("\u{e008}").into_iter().chain([key]);
        let down = keys().map(|key| json!({"type": "keyDown", "value": key}));
        let up = keys().rev().map(|key| json!({"type": "keyUp", "value": key}));
        self.perform("key", down.chain(up).collect());
    }

    fn enter(&mut self, text: &str) {
        text.chars().for_each(|letter| self.press(&letter.to_string(), false));
    }

    fn faults(&self) -> &[Value] {
        &self.faults
    }
}

impl Process {
    fn log(&self) -> String {
        fs::read_to_string(self.1.path().join("log")).unwrap()
    }

    /// Waits until the browser has said where it listens.
    fn address(&mut self) -> String {
        let began = Instant::now();
        loop {
            let log = self.log();
            let rest = log.split_once("WebDriver BiDi listening on ws://");
            if let Some((address, _)) = rest.and_then(|(_, rest)| rest.split_once('\n')) {
                return address.to_owned();
            }
            assert!(began.elapsed() < PATIENCE && self.0.try_wait().unwrap().is_none(), "{log}");
            thread::sleep(Duration::from_millis(50));
        }
    }
}

impl Drop for Process {
    /// Its other processes end with it.
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
