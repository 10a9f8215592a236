//! The process that writes a store and removes its oldest files.
//!
//! A thread that waits for a file system that hangs would keep the recorder from exiting. A process
//! can be left behind.

use crate::folder::{Claim, SegmentFile, list, private_file};
use anyhow::{Result, anyhow, bail};
use sample_guard::{Channel, Error, Worker};
use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, ErrorKind},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

/// How long the keeper may take to start, and to read a request.
const PATIENCE: Duration = Duration::from_secs(20);
/// A file is counted as whole blocks of this size.
const BLOCK: u64 = 4096;

/// How much a store keeps. Where both are given, both hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Keep {
    /// The most bytes of segments.
    pub bytes: Option<u64>,
    /// How long a segment stays after its end.
    pub age: Option<Duration>,
}

impl Default for Keep {
    fn default() -> Self {
        Self { bytes: Some(1_000_000_000), age: None }
    }
}

/// Bytes for a file. To send them again does no harm.
#[derive(Serialize, Deserialize)]
pub(crate) struct Write<'a> {
    pub name: &'a str,
    pub offset: u64,
    pub bytes: &'a [u8],
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    /// The folder is claimed, and this is the highest number of a segment in it.
    Ready(u64),
    /// The bytes are on the disk.
    Written,
    /// The earlier part of the file has been removed.
    Gone,
    Failed(String),
}

/// The recorder's end.
pub(crate) struct Keeper(Worker);

impl Keeper {
    /// Its first reply is [`Reply::Ready`], or says why not.
    pub fn start(folder: &Path, keep: Keep) -> io::Result<Self> {
        Worker::start(PATIENCE, |channel| serve(&channel, folder, keep)).map(Self)
    }

    /// Waits for the first reply, and gives the highest number of a segment.
    pub fn ready(&self) -> Result<u64> {
        match self.reply(PATIENCE)? {
            Some(Reply::Ready(highest)) => Ok(highest),
            Some(Reply::Failed(why)) => Err(anyhow!(why)),
            _ => bail!("its file system does not answer"),
        }
    }

    /// Send one only when the last has its reply.
    pub fn send(&self, write: &Write<'_>) -> Result<()> {
        Ok(self.0.channel.send(&postcard::to_stdvec(write)?)?)
    }

    /// The next reply, if it comes within `limit`.
    pub fn reply(&self, limit: Duration) -> Result<Option<Reply>> {
        match self.0.channel.wait(limit) {
            Err(Error::TimedOut) => Ok(None),
            _ => Ok(Some(postcard::from_bytes(&self.0.channel.receive()?.0)?)),
        }
    }
}

fn serve(channel: &Channel, folder: &Path, keep: Keep) {
    let answer = |reply: Result<Reply>| {
        let reply = reply.unwrap_or_else(|error| Reply::Failed(format!("{error:#}")));
        postcard::to_stdvec(&reply).is_ok_and(|bytes| channel.send(&bytes).is_ok())
    };
    let mut stock = match Stock::open(folder, keep) {
        Ok(stock) => stock,
        Err(error) => {
            answer(Err(error));
            return;
        }
    };
    answer(Ok(Reply::Ready(stock.files.keys().next_back().map_or(0, |file| file.number))));
    while let Ok((request, _)) = channel.receive() {
        let Ok(write) = postcard::from_bytes(&request) else { return };
        answer(stock.write(&write));
    }
}

/// What is in the folder.
struct Stock {
    folder: PathBuf,
    keep: Keep,
    claim: Claim,
    /// The room that each file takes, and when it was last written.
    files: BTreeMap<SegmentFile, (u64, SystemTime)>,
}

impl Stock {
    fn open(folder: &Path, keep: Keep) -> Result<Self> {
        let claim = Claim::take(folder)?;
        let mut stock = Self { folder: folder.into(), keep, claim, files: BTreeMap::new() };
        stock.take_stock()?;
        Ok(stock)
    }

    /// An operator may have removed files, or put some back.
    fn take_stock(&mut self) -> io::Result<()> {
        let known = std::mem::take(&mut self.files);
        let measured = list(&self.folder)?.into_iter().filter_map(|file| {
            let measure = || {
                let metadata = self.folder.join(file.name()).metadata().ok()?;
                Some((metadata.len().next_multiple_of(BLOCK), metadata.modified().ok()?))
            };
            known.get(&file).copied().or_else(measure).map(|measure| (file, measure))
        });
        self.files = measured.collect();
        Ok(())
    }

    fn write(&mut self, &Write { name, offset, bytes }: &Write<'_>) -> Result<Reply> {
        if !self.claim.holds(&self.folder) {
            self.claim = Claim::take(&self.folder)?;
        }
        let (path, is_new) = (self.folder.join(name), offset == 0);
        let segment =
            SegmentFile::from_name(name).ok_or(io::Error::from(ErrorKind::InvalidInput))?;
        if is_new {
            self.take_stock()?;
        } else if match path.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => true,
            metadata => metadata?.len() < offset,
        } {
            return Ok(Reply::Gone);
        }
        let room = (offset + bytes.len() as u64).next_multiple_of(BLOCK);
        self.files.insert(segment.clone(), (room, SystemTime::now()));
        self.prune(&segment)?;
        let file = private_file().create(is_new).open(&path)?;
        if let Err(error) = file.write_all_at(bytes, offset).and_then(|()| file.sync_data()) {
            // A disk that stays full must not fill with empty files as well.
            let _ = is_new.then(|| fs::remove_file(&path));
            return Err(error.into());
        }
        if is_new {
            // Not every file system can sync a folder.
            let _ = File::open(&self.folder).and_then(|folder| folder.sync_all());
        }
        Ok(Reply::Written)
    }

    /// Removes what is not to be kept of the files before `current`, oldest first.
    fn prune(&mut self, current: &SegmentFile) -> io::Result<()> {
        let mut total: u64 = self.files.values().map(|&(room, _)| room).sum();
        let expired = self.keep.age.and_then(|age| SystemTime::now().checked_sub(age));
        let is_due = |_: &SegmentFile, &mut (room, written): &mut (u64, SystemTime)| {
            let is_due =
                self.keep.bytes.is_some_and(|most| total > most) || Some(written) < expired;
            total -= if is_due { room } else { 0 };
            is_due
        };
        for (file, _) in self.files.extract_if(..current.clone(), is_due) {
            match fs::remove_file(self.folder.join(file.name())) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }
}
