//! A page in each headless browser in turn.

use crate::{
    chromium::Chromium,
    driver::{Driver, Mouse},
    firefox::Firefox,
};
use serde_json::Value;
use std::{
    env, fs,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
    thread,
};
use tempfile::TempDir;

type Start = fn(&Path) -> Result<Box<dyn Driver>, String>;

/// The variable that names each browser, its names on the `PATH`, and how to start it.
const BROWSERS: [(&str, &[&str], Start); 2] = [
    ("SAMPLE_CHROMIUM", &["chromium", "chrome", "google-chrome", "chromium-browser"], |program| {
        Ok(Box::new(Chromium::start(program)?))
    }),
    ("SAMPLE_FIREFOX", &["firefox", "firefox-esr"], |program| {
        Ok(Box::new(Firefox::start(program)))
    }),
];

pub struct Browser {
    pub driver: Box<dyn Driver>,
}

/// Opens a file of this name and content, and runs `test` on it. The page must raise no error
/// and load nothing else. `SAMPLE_KEEP_PAGES` names a folder that gets a copy, to look at.
pub fn with_page(name: &str, content: &str, test: impl Fn(&mut Browser)) {
    // One at a time: a browser is several processes.
    static TURN: Mutex<()> = Mutex::new(());
    if let Some(folder) = env::var_os("SAMPLE_KEEP_PAGES") {
        fs::write(PathBuf::from(folder).join(format!("{}.{name}", test_name())), content).unwrap();
    }
    let folder = TempDir::new().unwrap();
    let path = folder.path().join(name);
    fs::write(&path, content).unwrap();
    for (variable, names, start) in BROWSERS {
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let program = find(variable, names).inspect(|it| println!("in {}", it.display()));
        let program = program.ok_or_else(|| format!("{} on the PATH, or {variable}", names[0]));
        let mut browser = match program.and_then(|program| start(&program)) {
            Ok(driver) => Browser { driver },
            Err(need) => {
                assert!(env::var_os("SAMPLE_NO_SKIP").is_none(), "this job needs {need}");
                announce("SKIPPED", &format!("needs {need}"));
                continue;
            }
        };
        browser.open(&format!("file://{}", path.display()));
        test(&mut browser);
        browser.settle();
        assert!(browser.driver.faults().is_empty(), "{:#?}", browser.driver.faults());
    }
}

/// Writes straight to the descriptor, which the test harness does not capture.
pub fn announce(verdict: &str, text: &str) {
    let line = format!("\n{verdict} {}: {text}\n", test_name());
    io::stderr().write_all(line.as_bytes()).unwrap();
}

fn test_name() -> String {
    thread::current().name().unwrap_or_default().to_owned()
}

fn find(variable: &str, names: &[&str]) -> Option<PathBuf> {
    env::var_os(variable).map(PathBuf::from).or_else(|| {
        let folders = Vec::from_iter(env::split_paths(&env::var_os("PATH")?));
        let paths = folders.iter().flat_map(|folder| names.iter().map(|name| folder.join(name)));
        paths.into_iter().find(|path| path.is_file())
    })
}

impl Browser {
    pub fn eval(&mut self, script: &str) -> Value {
        self.driver.eval(script)
    }

    pub fn open(&mut self, url: &str) {
        self.driver.open(url);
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

    pub fn hover(&mut self, point: [f64; 2]) {
        self.driver.mouse(Mouse::Hover, point);
        self.settle();
    }

    pub fn drag(&mut self, from: [f64; 2], to: [f64; 2]) {
        self.driver.mouse(Mouse::Press, from);
        self.driver.mouse(Mouse::Drag, to);
        self.driver.mouse(Mouse::Release, to);
        self.settle();
    }

    pub fn click(&mut self, selector: &str) {
        let [x, y, width, height] = self.bounds(selector);
        let middle = [x + width / 2.0, y + height / 2.0];
        self.drag(middle, middle);
    }

    pub fn press(&mut self, key: &str) {
        self.driver.press(key, false);
        self.settle();
    }

    pub fn press_with_shift(&mut self, key: &str) {
        self.driver.press(key, true);
        self.settle();
    }

    /// Types into the element that has the focus.
    pub fn enter(&mut self, text: &str) {
        self.driver.enter(text);
        self.settle();
    }
}
