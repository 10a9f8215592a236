//! Finds the logs in folders and tar archives. Nothing is unpacked to disk.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use super::{Traces, unpack};
use crate::group::DumpInfo;
use crate::scan::pstore;

const MAX_FILES: usize = 10_000;
const MAX_FOLDER_DEPTH: usize = 8;
const MAX_ARCHIVE_DEPTH: usize = 3;
/// DDB captures at most 5 MiB, and a message buffer is smaller.
const MAX_TEXTDUMP_MEMBER: u64 = 64 << 20;
/// Many times what a pstore holds.
const MAX_PARTS: u64 = 16 << 20;
const MAX_INFO: u64 = 64 << 10;
/// In the order in which the kernel had them.
const TEXTDUMP_MEMBERS: [&str; 4] = ["version.txt", "msgbuf.txt", "panic.txt", "ddb.txt"];
const TAR_MAGIC_AT: usize = 257;

/// What a file turns out to hold. Each has the name of its file.
pub enum LogFile<'a> {
    Log(&'a str, Box<Traces<'a>>),
    /// savecore's `info.N`.
    Info(&'a str, DumpInfo),
    Unreadable(&'a str, io::Error),
}

/// An error of the visitor ends the search. One of a file is given to the visitor.
pub type Visitor<'v> = dyn FnMut(LogFile<'_>) -> io::Result<()> + 'v;

pub struct LogFinder<'v> {
    visit: &'v mut Visitor<'v>,
    files: usize,
    /// The files of pstore that came in a row. Together they make one log.
    parts: Vec<(String, Vec<u8>)>,
}

impl<'v> LogFinder<'v> {
    pub fn new(visit: &'v mut Visitor<'v>) -> Self {
        Self { visit, files: 0, parts: Vec::new() }
    }

    /// A file, or all the files in a folder.
    pub fn search(&mut self, path: &Path) -> io::Result<()> {
        self.path(path, 0)
    }

    /// Visits the last log, if that was waiting for more of its files.
    pub fn flush(&mut self) -> io::Result<()> {
        let mut parts = std::mem::take(&mut self.parts);
        let Some((name, _)) = parts.first().cloned() else { return Ok(()) };
        let traces = match parts.len() {
            1 => Traces::new(io::Cursor::new(parts.remove(0).1)),
            _ => Traces::of_members(parts),
        };
        (self.visit)(LogFile::Log(&name, Box::new(traces)))
    }

    /// A file that is open already. A pipe is read as a live log.
    pub fn search_open(&mut self, name: &str, file: File) -> io::Result<()> {
        if file.metadata()?.is_file() {
            return self.stored(name, Box::new(file), 0);
        }
        match unpack::open(file).and_then(peek_for_tar) {
            Ok((true, archive)) => self.archive(name, Box::new(archive), 0),
            Ok((false, log)) => (self.visit)(LogFile::Log(name, Box::new(Traces::live(log)))),
            Err(error) => self.fail(name, error),
        }
    }

    fn fail(&mut self, name: &str, error: io::Error) -> io::Result<()> {
        (self.visit)(LogFile::Unreadable(name, error))
    }

    /// Says whether one more file may be read.
    fn admit(&mut self, name: &str) -> io::Result<bool> {
        self.files += 1;
        if self.files == MAX_FILES + 1 {
            let why = format!("more than {MAX_FILES} files come before it; name fewer at once");
            self.fail(name, io::Error::other(why))?;
        }
        Ok(self.files <= MAX_FILES)
    }

    fn path(&mut self, path: &Path, depth: usize) -> io::Result<()> {
        let name = path.display().to_string();
        if !self.admit(&name)? {
            return Ok(());
        }
        if !path.is_dir() {
            return match File::open(path) {
                Ok(file) => self.search_open(&name, file),
                Err(error) => self.fail(&name, error),
            };
        }
        if depth > MAX_FOLDER_DEPTH {
            let why = format!("it lies more than {MAX_FOLDER_DEPTH} folders deep; name it itself");
            return self.fail(&name, io::Error::other(why));
        }
        let entries = fs::read_dir(path).and_then(|entries| entries.take(MAX_FILES + 1).collect());
        let mut entries: Vec<fs::DirEntry> = match entries {
            Ok(entries) => entries,
            Err(error) => return self.fail(&name, error),
        };
        // savecore's links to the last dump would count it twice, and a pipe would block.
        entries.retain(|entry| entry.file_type().is_ok_and(|kind| kind.is_file() || kind.is_dir()));
        entries.retain(|entry| !is_binary(&entry.file_name().to_string_lossy()));
        entries.sort_by_key(|entry| (entry.file_name().len(), entry.file_name()));
        entries.iter().try_for_each(|entry| self.path(&entry.path(), depth + 1))
    }

    fn stored(&mut self, name: &str, file: Box<dyn Read + '_>, depth: usize) -> io::Result<()> {
        let mut file = match unpack::open(file).and_then(peek_for_tar) {
            Ok((true, archive)) => return self.archive(name, Box::new(archive), depth),
            Ok((false, file)) => file,
            Err(error) => return self.fail(name, error),
        };
        let head = String::from_utf8_lossy(file.get_ref().0.get_ref());
        let first_line = head.lines().next().unwrap_or_default();
        let (is_info, is_part) =
            (first_line.starts_with("Dump header from"), pstore::header(first_line).is_some());
        let room =
            MAX_PARTS.saturating_sub(self.parts.iter().map(|(_, text)| text.len() as u64).sum());
        let limit = if is_info {
            MAX_INFO
        } else if is_part {
            room
        } else {
            0
        };
        let mut text = Vec::new();
        if let Err(error) = file.by_ref().take(limit).read_to_end(&mut text) {
            return self.fail(name, error);
        }
        let is_part = is_part && (text.len() as u64) < limit;
        let folder = |name| Path::new(name).parent();
        if !is_part
            || self.parts.last().is_some_and(|(last, _)| folder(last.as_str()) != folder(name))
        {
            self.flush()?;
        }
        if is_part {
            self.parts.push((name.to_owned(), text));
            Ok(())
        } else if is_info {
            (self.visit)(LogFile::Info(name, DumpInfo::parse(&text)))
        } else {
            (self.visit)(LogFile::Log(
                name,
                Box::new(Traces::new(io::Cursor::new(text).chain(file))),
            ))
        }
    }

    fn archive(&mut self, name: &str, file: Box<dyn Read + '_>, depth: usize) -> io::Result<()> {
        if depth == MAX_ARCHIVE_DEPTH {
            let why = format!("it lies inside {MAX_ARCHIVE_DEPTH} archives; unpack the outer one");
            return self.fail(name, io::Error::other(why));
        }
        let mut archive = tar::Archive::new(file);
        let (mut textdump, mut failure) = (Textdump::default(), None);
        for entry in archive.entries()? {
            let mut entry = match entry {
                Ok(entry) => entry,
                Err(error) => {
                    failure = Some(error);
                    break;
                }
            };
            let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            let (folder, member) = path.rsplit_once('/').unwrap_or(("", &path));
            let whole_name = format!("{name}/{path}");
            if !self.admit(&whole_name)? {
                break;
            }
            if !entry.header().entry_type().is_file() || is_binary(member) || member == "config.txt"
            {
                continue;
            }
            let Some(rank) = TEXTDUMP_MEMBERS.iter().position(|known| *known == member) else {
                self.stored(&whole_name, Box::new(entry), depth + 1)?;
                continue;
            };
            if textdump.folder != folder || textdump.members[rank].is_some() {
                self.textdump(name, std::mem::take(&mut textdump))?;
                textdump.folder = folder.to_owned();
            }
            if entry.size() > MAX_TEXTDUMP_MEMBER {
                let why = "it is larger than any textdump's member (64 MiB); unpack it and name it";
                self.fail(&whole_name, io::Error::other(why))?;
                continue;
            }
            let mut text = Vec::new();
            let outcome = entry.read_to_end(&mut text);
            let is_cut = (text.len() as u64) < entry.size();
            textdump.members[rank] = Some(text);
            if is_cut {
                failure = Some(
                    outcome.err().unwrap_or_else(|| io::Error::other("the archive is cut short")),
                );
                break;
            }
        }
        self.textdump(name, textdump)?;
        failure.map_or(Ok(()), |error| self.fail(name, error))
    }

    fn textdump(
        &mut self,
        archive: &str,
        Textdump { folder, mut members }: Textdump,
    ) -> io::Result<()> {
        let name = if matches!(&*folder, "" | ".") {
            archive.to_owned()
        } else {
            format!("{archive}/{folder}")
        };
        let [_, messages, panic, _] = &mut members;
        // The message buffer has the panic already, unless it was left out or has overflowed.
        *panic = panic.take().map(|text| [b"panic: ", text.trim_ascii()].concat()).filter(|line| {
            messages.as_ref().is_none_or(|text| memchr::memmem::find(text, line).is_none())
        });
        let named = TEXTDUMP_MEMBERS.iter().zip(members);
        let members: Vec<_> =
            named.filter_map(|(member, text)| Some((format!("{name}/{member}"), text?))).collect();
        if members.is_empty() {
            return Ok(());
        }
        (self.visit)(LogFile::Log(&name, Box::new(Traces::of_members(members))))
    }
}

#[derive(Default)]
struct Textdump {
    folder: String,
    members: [Option<Vec<u8>>; TEXTDUMP_MEMBERS.len()],
}

/// What lies beside crash reports and is no text: images of memory, and systemd's journals.
fn is_binary(file_name: &str) -> bool {
    let is_core = ["vmcore", "livecore"].iter().any(|start| file_name.starts_with(start));
    is_core && !file_name.contains("dmesg")
        || [".core", ".journal", ".journal~"].iter().any(|end| file_name.ends_with(end))
}

/// A tar header has no line end, so a live log never waits here for more than its first line.
fn peek_for_tar<R: Read>(mut input: R) -> io::Result<(bool, unpack::Whole<R>)> {
    let (mut head, mut buffer) = (Vec::new(), [0; 512]);
    while head.len() < buffer.len() && !head.contains(&b'\n') {
        let length = super::read_some(&mut input, &mut buffer)?;
        if length == 0 {
            break;
        }
        head.extend(&buffer[..length]);
    }
    let is_tar = head.get(TAR_MAGIC_AT..).is_some_and(|magic| magic.starts_with(b"ustar"));
    Ok((is_tar, io::Cursor::new(head).chain(input)))
}
