//! Headless Chromium, driven through the DevTools protocol on a pipe.

use crate::driver::{Driver, Mouse, PATIENCE, SIZE};
use serde_json::{Value, json};
use std::{
    fs,
    io::{BufRead, BufReader, Write},
    os::unix::fs::MetadataExt,
    path::Path,
    process::{Child, Command, Stdio},
    sync::{OnceLock, mpsc},
    thread,
    time::Duration,
};
use tempfile::TempDir;

pub struct Chromium {
    process: Child,
    messages: mpsc::Receiver<Value>,
    folder: TempDir,
    session: Option<String>,
    last_id: u64,
    faults: Vec<Value>,
}

fn lacks_sandbox(program: &Path, folder: &Path) -> bool {
    static ANSWER: OnceLock<bool> = OnceLock::new();
    *ANSWER.get_or_init(|| {
        let mut trial = Command::new(program);
        trial.args(["--headless", "--host-resolver-rules=MAP * ~NOTFOUND", "--dump-dom"]);
        trial.arg(format!("--user-data-dir={}", folder.join("trial").display())).arg("about:blank");
        String::from_utf8_lossy(&trial.output().unwrap().stderr).contains("No usable sandbox")
    })
}

impl Chromium {
    /// An error says what is needed.
    pub fn start(program: &Path) -> Result<Self, String> {
        let folder = TempDir::new().unwrap();
        let is_root = folder.path().metadata().unwrap().uid() == 0;
        if !is_root && lacks_sandbox(program, folder.path()) {
            let cure = "sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0";
            return Err(format!("a sandbox that the browser can use; on Ubuntu, run `{cure}`"));
        }
        // The protocol's ends are descriptors 3 and 4.
        let mut process = Command::new("sh")
            .args(["-c", r#"exec "$@" 3<&0 4>&1 </dev/null >&2"#, "sh"])
            .arg(program)
            .args(["--headless", "--remote-debugging-pipe", "--disable-gpu", "--disable-quic"])
            .args(["--no-first-run", "--disable-background-networking", "--disable-sync"])
            .args(["--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"])
            .args(is_root.then_some("--no-sandbox"))
            .arg(format!("--user-data-dir={}", folder.path().join("profile").display()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(fs::File::create(folder.path().join("log")).unwrap())
            .spawn()
            .unwrap();
        let (sender, messages) = mpsc::channel();
        let output = BufReader::new(process.stdout.take().unwrap());
        thread::spawn(move || {
            let mut texts = output.split(0).map_while(Result::ok);
            texts.try_for_each(|text| sender.send(serde_json::from_slice(&text).unwrap()))
        });
        let mut browser =
            Self { process, messages, folder, session: None, last_id: 0, faults: Vec::new() };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attach = json!({"targetId": target["targetId"], "flatten": true});
        let attached = browser.call("Target.attachToTarget", attach);
        browser.session = attached["sessionId"].as_str().map(str::to_owned);
        for domain in ["Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        let size =
            json!({"width": SIZE[0], "height": SIZE[1], "deviceScaleFactor": 1, "mobile": false});
        browser.call("Emulation.setDeviceMetricsOverride", size);
        browser.call("Performance.enable", json!({"timeDomain": "threadTicks"}));
        Ok(browser)
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        let mut request = json!({"id": self.last_id, "method": method, "params": params});
        if let Some(session) = &self.session {
            request["sessionId"] = json!(session);
        }
        // A browser that has died is reported below, with its log.
        let _ = self.process.stdin.as_ref().unwrap().write_all(format!("{request}\0").as_bytes());
        loop {
            let mut message = self.messages.recv_timeout(PATIENCE).unwrap_or_else(|error| {
                let log = fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
                panic!("no answer to {method}: {error}\n{log}")
            });
            if message["id"] == self.last_id {
                assert!(message["error"].is_null(), "{request}: {message}");
                return message["result"].take();
            }
            let is_fault = match message["method"].as_str().unwrap_or_default() {
                "Runtime.exceptionThrown" => true,
                "Log.entryAdded" => message["params"]["entry"]["level"] == "error",
                "Network.requestWillBeSent" => message["params"]["type"] != "Document",
                _ => false,
            };
            self.faults.extend(is_fault.then_some(message));
        }
    }
}

impl Driver for Chromium {
    fn eval(&mut self, script: &str) -> Value {
        let params = json!({"expression": script, "returnByValue": true, "awaitPromise": true});
        let mut answer = self.call("Runtime.evaluate", params);
        assert!(answer["exceptionDetails"].is_null(), "{script}: {answer}");
        answer["result"]["value"].take()
    }

    fn open(&mut self, url: &str) {
        self.call("Page.navigate", json!({"url": url}));
        self.eval(
            "new Promise(go => document.readyState == 'complete' ? go() : onload = () => go())",
        );
    }

    fn mouse(&mut self, action: Mouse, [x, y]: [f64; 2]) {
        let (kind, button) = match action {
            Mouse::Hover => ("mouseMoved", "none"),
            Mouse::Press => ("mousePressed", "left"),
            Mouse::Drag => ("mouseMoved", "left"),
            Mouse::Release => ("mouseReleased", "left"),
        };
        let params = json!({"type": kind, "x": x, "y": y, "button": button, "clickCount": 1});
        self.call("Input.dispatchMouseEvent", params);
    }

    fn press(&mut self, key: &str, with_shift: bool) {
        let modifiers = if with_shift { 8 } else { 0 };
        let params = json!({"type": "keyDown", "key": key, "modifiers": modifiers});
        self.call("Input.dispatchKeyEvent", params);
    }

    fn enter(&mut self, text: &str) {
        self.call("Input.insertText", json!({"text": text}));
    }

    fn prefer_dark(&mut self) -> bool {
        let dark = json!({"features": [{"name": "prefers-color-scheme", "value": "dark"}]});
        self.call("Emulation.setEmulatedMedia", dark);
        true
    }

    fn cpu_seconds(&mut self) -> Option<f64> {
        let answer = self.call("Performance.getMetrics", json!({}));
        let metrics = answer["metrics"].as_array()?;
        metrics.iter().find(|metric| metric["name"] == "ThreadTime")?["value"].as_f64()
    }

    fn faults(&self) -> &[Value] {
        &self.faults
    }
}

impl Drop for Chromium {
    fn drop(&mut self) {
        // Chromium ends in good order when its pipe closes, and then leaves no process behind.
        drop(self.process.stdin.take());
        while self.messages.recv_timeout(Duration::from_secs(20)).is_ok() {}
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
