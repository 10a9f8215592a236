//! Headless Chromium, driven through the DevTools protocol on a pipe.

use serde_json::{Value, json};
use std::{
    env, fs,
    io::{self, BufRead, BufReader, Write},
    os::unix::fs::MetadataExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::{Mutex, PoisonError, mpsc},
    thread,
    time::Duration,
};
use tempfile::TempDir;

/// Only a hung browser takes this long to answer.
const PATIENCE: Duration = Duration::from_secs(300);

pub struct Browser {
    process: Child,
    messages: mpsc::Receiver<Value>,
    folder: TempDir,
    session: Option<String>,
    last_id: u64,
    /// Exceptions, console errors and requests for anything but the page.
    faults: Vec<Value>,
}

/// Opens a file of this name and content, and runs `test` on it. The page must raise no error
/// and load nothing else. `SAMPLE_KEEP_PAGES` names a folder that gets a copy, to look at.
pub fn with_page(name: &str, content: &str, test: impl FnOnce(&mut Browser)) {
    // One at a time: a browser is several processes.
    static TURN: Mutex<()> = Mutex::new(());
    let Some(program) = find_chromium() else {
        let need = "chromium on the PATH, or SAMPLE_CHROMIUM";
        assert!(env::var_os("SAMPLE_NO_SKIP").is_none(), "this job needs {need}");
        return announce("SKIPPED", &format!("needs {need}"));
    };
    if let Some(folder) = env::var_os("SAMPLE_KEEP_PAGES") {
        fs::write(PathBuf::from(folder).join(format!("{}.{name}", test_name())), content).unwrap();
    }
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let mut browser = Browser::start(program);
    let path = browser.folder.path().join(name);
    fs::write(&path, content).unwrap();
    browser.open(&format!("file://{}", path.display()));
    test(&mut browser);
    browser.settle();
    assert!(browser.faults.is_empty(), "{:#?}", browser.faults);
}

/// Writes straight to the descriptor, which the test harness does not capture.
pub fn announce(verdict: &str, text: &str) {
    let line = format!("\n{verdict} {}: {text}\n", test_name());
    io::stderr().write_all(line.as_bytes()).unwrap();
}

fn test_name() -> String {
    thread::current().name().unwrap_or_default().to_owned()
}

fn find_chromium() -> Option<PathBuf> {
    env::var_os("SAMPLE_CHROMIUM").map(PathBuf::from).or_else(|| {
        let names = ["chromium", "chrome", "google-chrome", "chromium-browser"];
        let mut paths = env::split_paths(&env::var_os("PATH")?)
            .flat_map(|folder| names.map(|name| folder.join(name)))
            .collect::<Vec<_>>();
        paths.retain(|path| path.is_file());
        paths.into_iter().next()
    })
}

impl Browser {
    fn start(program: PathBuf) -> Self {
        let folder = TempDir::new().unwrap();
        let is_root = folder.path().metadata().unwrap().uid() == 0;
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
        let size = json!({"width": 1280, "height": 900, "deviceScaleFactor": 1, "mobile": false});
        browser.call("Emulation.setDeviceMetricsOverride", size);
        browser
    }

    pub fn call(&mut self, method: &str, params: Value) -> Value {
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

    pub fn eval(&mut self, script: &str) -> Value {
        let params = json!({"expression": script, "returnByValue": true, "awaitPromise": true});
        let mut answer = self.call("Runtime.evaluate", params);
        assert!(answer["exceptionDetails"].is_null(), "{script}: {answer}");
        answer["result"]["value"].take()
    }

    pub fn open(&mut self, url: &str) {
        self.call("Page.navigate", json!({"url": url}));
        self.eval(
            "new Promise(go => document.readyState == 'complete' ? go() : onload = () => go())",
        );
        self.settle();
    }

    /// Waits until what was asked for has been drawn.
    pub fn settle(&mut self) {
        self.eval("new Promise(go => requestAnimationFrame(() => requestAnimationFrame(go)))");
    }

    /// The text of each element that matches, with a space between its children's.
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let script = format!(
            "[...document.querySelectorAll({selector:?})].map(found =>
               [...found.childNodes].map(part => part.textContent.trim()).filter(Boolean).join(' '))"
        );
        serde_json::from_value(self.eval(&script)).unwrap()
    }

    pub fn text(&mut self, selector: &str) -> String {
        self.texts(selector).join("\n")
    }

    /// The left, top, width and height of an element.
    pub fn bounds(&mut self, selector: &str) -> [f64; 4] {
        let script = format!(
            "(b => [b.x, b.y, b.width, b.height])(document.querySelector({selector:?}).getBoundingClientRect())"
        );
        serde_json::from_value(self.eval(&script)).unwrap()
    }

    fn mouse(&mut self, kind: &str, [x, y]: [f64; 2], button: &str) {
        let params = json!({"type": kind, "x": x, "y": y, "button": button, "clickCount": 1});
        self.call("Input.dispatchMouseEvent", params);
    }

    pub fn hover(&mut self, point: [f64; 2]) {
        self.mouse("mouseMoved", point, "none");
        self.settle();
    }

    pub fn drag(&mut self, from: [f64; 2], to: [f64; 2]) {
        self.mouse("mousePressed", from, "left");
        self.mouse("mouseMoved", to, "left");
        self.mouse("mouseReleased", to, "left");
        self.settle();
    }

    pub fn click(&mut self, selector: &str) {
        let [x, y, width, height] = self.bounds(selector);
        let middle = [x + width / 2.0, y + height / 2.0];
        self.drag(middle, middle);
    }

    pub fn press(&mut self, key: &str) {
        self.call("Input.dispatchKeyEvent", json!({"type": "keyDown", "key": key}));
        self.settle();
    }

    pub fn press_with_shift(&mut self, key: &str) {
        self.call("Input.dispatchKeyEvent", json!({"type": "keyDown", "key": key, "modifiers": 8}));
        self.settle();
    }

    /// Types into the element that has the focus.
    pub fn enter(&mut self, text: &str) {
        self.call("Input.insertText", json!({"text": text}));
        self.settle();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Chromium ends in good order when its pipe closes, and then leaves no process behind.
        drop(self.process.stdin.take());
        while self.messages.recv_timeout(Duration::from_secs(20)).is_ok() {}
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
