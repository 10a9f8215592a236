//! What is shown, and how each key changes it.

use crate::{
    message::Message,
    pages::{self, Page},
    recent::Recent,
    sheet::{RowKey, SHOWN, Sheet, View},
};
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use sample_analysis::{Filter, Functions, Selection};
use sample_profile::{Profile, nanoseconds};
use sample_report::Teller;
use std::{
    sync::{Arc, mpsc::Sender},
    thread,
};

/// What the screen is to do after a message.
pub enum Next {
    Stay,
    Redraw,
    Suspend,
    Quit,
}

/// What a filter goes by.
#[derive(Clone, Copy)]
pub enum Field {
    Process,
    Thread,
    Jail,
}

impl Field {
    pub const ALL: [Self; 3] = [Self::Process, Self::Thread, Self::Jail];

    pub fn name(self) -> &'static str {
        ["process", "thread", "jail"][self as usize]
    }
}

pub struct App {
    pub view: View,
    /// For each view, its place among the view's orders.
    pub orders: [usize; 3],
    /// For each field, the id or name to keep, or nothing.
    pub wanted: [String; 3],
    pub sheet: Sheet,
    pub selected: usize,
    /// The first row on the screen, and how many lines a screen has. The drawing sets them.
    pub offset: usize,
    pub height: usize,
    pub page: Option<Page>,
    /// The filter that is being typed.
    pub prompt: Option<(Field, String)>,
    /// The answer to the last key.
    pub status: String,
    pub notes: usize,
    pub is_paused: bool,
    pub has_ended: bool,
    newest: Arc<Recent>,
    /// What the sheet is made from, which a pause keeps.
    shown: Arc<Recent>,
    profile: Option<Profile>,
    is_stale: bool,
    is_saving: bool,
    quits_when_saved: bool,
    outbox: Sender<Message>,
}

impl App {
    pub fn new(outbox: Sender<Message>) -> Self {
        Self {
            view: View::default(),
            orders: [0; 3],
            wanted: Default::default(),
            sheet: Sheet::default(),
            selected: 0,
            offset: 0,
            height: 0,
            page: None,
            prompt: None,
            status: String::new(),
            notes: 0,
            is_paused: false,
            has_ended: false,
            newest: Arc::default(),
            shown: Arc::default(),
            profile: None,
            is_stale: false,
            is_saving: false,
            quits_when_saved: false,
            outbox,
        }
    }

    pub fn take(&mut self, message: Message) -> Next {
        match message {
            Message::Recent(recent) => recent.upgrade().into_iter().for_each(|it| self.newest = it),
            Message::Key(key) => return self.press(key),
            Message::Resized => {}
            Message::Saved(Ok(_)) if self.quits_when_saved => return Next::Quit,
            Message::Saved(outcome) => {
                (self.is_saving, self.quits_when_saved) = (false, false);
                self.status = match outcome {
                    Ok(path) => format!("Saved. Read it with: sample report {}", path.display()),
                    Err(error) => format!("Not saved: {error:#}"),
                };
            }
            Message::Ended => self.has_ended = true,
            Message::Close => return Next::Quit,
        }
        Next::Stay
    }

    /// Takes in the newest samples, unless the view is paused.
    pub fn refresh(&mut self) {
        if !self.is_paused && !Arc::ptr_eq(&self.shown, &self.newest) {
            self.shown = Arc::clone(&self.newest);
            self.profile = self.shown.last(SHOWN).join();
            self.notes = self.profile.as_ref().map_or(0, |profile| pages::notes(profile).len());
            self.is_stale = true;
        }
        self.make_sheet();
    }

    fn make_sheet(&mut self) {
        if !std::mem::take(&mut self.is_stale) {
            return;
        }
        // The first row stays selected, so that the top of the list stays in sight.
        let subject = self.sheet.subjects().nth(self.selected).filter(|_| self.selected > 0);
        let order = self.orders[self.view as usize];
        let sheet = self.with_teller(self.filter(), |teller| Sheet::new(teller, self.view, order));
        self.sheet = sheet.unwrap_or_default();
        let place = subject.and_then(|old| self.sheet.subjects().position(|new| new == old));
        self.selected = place.unwrap_or(self.selected);
        self.step(0);
    }

    fn filter(&self) -> Filter {
        let [processes, threads, jails] =
            self.wanted.clone().map(|word| Vec::from_iter((!word.is_empty()).then_some(word)));
        Filter { processes, threads, jails, ..Filter::default() }
    }

    fn with_teller<T>(&self, filter: Filter, make: impl FnOnce(&Teller<'_>) -> T) -> Option<T> {
        let profile = self.profile.as_ref()?;
        let from_ns = Some(profile.time_ns.end.saturating_sub(nanoseconds(SHOWN)));
        let selection = Selection::new(profile, &Filter { from_ns, ..filter }).ok()?;
        Some(make(&Teller::new(&selection, &Functions::new(profile))))
    }

    fn press(&mut self, key: KeyEvent) -> Next {
        self.status.clear();
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            return match key.code {
                KeyCode::Char('c') => Next::Quit,
                KeyCode::Char('z') => Next::Suspend,
                KeyCode::Char('l') => Next::Redraw,
                // These are how some terminals send Backspace and Enter.
                KeyCode::Char('h') => self.press(KeyCode::Backspace.into()),
                KeyCode::Char('j') => self.press(KeyCode::Enter.into()),
                _ => Next::Stay,
            };
        }
        if let Some((field, text)) = self.prompt.take() {
            self.edit(field, text, key.code);
            return Next::Stay;
        }
        // Keys can come faster than the screen is drawn.
        self.make_sheet();
        let screenful = self.height.max(1) as isize;
        match key.code {
            KeyCode::Up => self.step(-1),
            KeyCode::Down => self.step(1),
            KeyCode::PageUp => self.step(-screenful),
            KeyCode::PageDown => self.step(screenful),
            KeyCode::Home => self.step(isize::MIN),
            KeyCode::End => self.step(isize::MAX),
            KeyCode::Char('q') if self.is_saving => {
                self.quits_when_saved = true;
                self.status = "Quitting when the file is saved. Ctrl-C gives it up.".into();
            }
            KeyCode::Char('q') => return Next::Quit,
            KeyCode::Esc | KeyCode::Enter | KeyCode::Left if self.page.is_some() => {
                self.page = None
            }
            KeyCode::Enter | KeyCode::Right if self.page.is_none() => self.open(),
            KeyCode::Esc => {
                self.wanted = Default::default();
                self.restart();
            }
            KeyCode::Char('?' | 'h') | KeyCode::F(1) => {
                self.page = Some(Page::help(self.profile.as_ref()));
            }
            KeyCode::Char(digit @ '1'..='3') => self.show(digit as usize - '1' as usize),
            KeyCode::Tab => self.show(self.view as usize + 1),
            KeyCode::BackTab => self.show(self.view as usize + 2),
            KeyCode::Char('p') => self.prompt = Some((Field::Process, String::new())),
            KeyCode::Char('t') => self.prompt = Some((Field::Thread, String::new())),
            KeyCode::Char('j') => self.prompt = Some((Field::Jail, String::new())),
            KeyCode::Char('o') if self.view == View::Findings => {
                self.status = "Findings are in order of importance. Views 2 and 3 sort.".into();
            }
            KeyCode::Char('o') => {
                let order = &mut self.orders[self.view as usize];
                *order = (*order + 1) % self.view.orders().len();
                self.restart();
            }
            KeyCode::Char(' ') => self.is_paused = !self.is_paused,
            KeyCode::Char('s') => self.save(),
            _ => {}
        }
        Next::Stay
    }

    fn edit(&mut self, field: Field, mut text: String, key: KeyCode) {
        match key {
            KeyCode::Esc => return,
            KeyCode::Enter => {
                self.wanted[field as usize] = text.trim().into();
                return self.restart();
            }
            KeyCode::Backspace => drop(text.pop()),
            KeyCode::Char(letter) if !letter.is_control() => text.push(letter),
            _ => {}
        }
        self.prompt = Some((field, text));
    }

    fn show(&mut self, view: usize) {
        self.view = View::ALL[view % View::ALL.len()];
        self.restart();
    }

    /// The rows are about to be others.
    fn restart(&mut self) {
        (self.page, self.selected, self.offset, self.is_stale) = (None, 0, 0, true);
    }

    fn step(&mut self, by: isize) {
        match &mut self.page {
            Some(page) if by != 0 => page.scroll = page.scroll.saturating_add_signed(by),
            _ => {
                let last = (self.sheet.findings.len() + self.sheet.rows.len()).saturating_sub(1);
                self.selected = self.selected.saturating_add_signed(by).min(last);
            }
        }
    }

    fn open(&mut self) {
        let Some(subject) = self.sheet.subjects().nth(self.selected) else { return };
        let mut filter = self.filter();
        if let RowKey::Thread { pid, tid } = subject {
            (filter.processes, filter.threads) = (vec![pid.to_string()], vec![tid.to_string()]);
        }
        self.page = self.with_teller(filter, |teller| Page::of(&subject, teller));
    }

    /// The disk may be what is stuck, so a thread of its own writes.
    fn save(&mut self) {
        self.status = "Saving the last minute.".into();
        if self.is_saving {
            return;
        }
        let (recent, outbox) = (Arc::clone(&self.shown), self.outbox.clone());
        let save = move || outbox.send(Message::Saved(recent.save()));
        match thread::Builder::new().name("save".into()).spawn(save) {
            Ok(_) => self.is_saving = true,
            Err(error) => self.status = format!("Not saved: {error}"),
        }
    }
}
