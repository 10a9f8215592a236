//! File calls as jobs. A reply ends with an errno, which is 0 on success.

use crate::{Channel, Claim, Error, Guard, Job, Metadata};
use std::{
    ffi::OsStr,
    fs, io,
    mem::{self, ManuallyDrop},
    os::{
        fd::{AsFd, BorrowedFd, FromRawFd, IntoRawFd, RawFd},
        unix::{ffi::OsStrExt, fs::FileExt},
    },
    path::Path,
    ptr,
};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

/// The failures that have no errno.
const NOT_REGULAR: i32 = -1;
const CHANGED: i32 = -2;
const UNCLAIMED: i32 = -3;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct ReadRequest {
    descriptor: i64,
    offset: u64,
    length: u64,
    /// What the file must still be, unless `may_change` is set.
    metadata: Metadata,
    may_change: u64,
    /// The address of a [`Job`] to run on the bytes, or 0.
    digest: u64,
}

/// The bytes of a [`Claim`], which are zeros for none, and then the path.
fn open_request(path: &Path, claim: Option<Claim>) -> Vec<u8> {
    [claim.unwrap_or_else(Claim::new_zeroed).as_bytes(), path.as_os_str().as_bytes()].concat()
}

fn open_in_worker(request: &[u8]) -> io::Result<(fs::File, Metadata)> {
    let (claim, path) =
        Claim::read_from_prefix(request).map_err(|_| io::ErrorKind::InvalidInput)?;
    let path = Path::new(OsStr::from_bytes(path));
    if claim == Claim::new_zeroed() {
        return crate::open_regular(path);
    }
    crate::regular::open_claimed(path, claim)?.ok_or(io::Error::from_raw_os_error(UNCLAIMED))
}

/// Opens, reads and closes `path`, to learn whether its file system answers.
pub fn probe(guard: &mut Guard, path: &Path, claim: Option<Claim>) -> Result<(), Error> {
    let job: Job =
        |request| reply(|| open_in_worker(request)?.0.read_at(&mut [0], 0).map(|_| Vec::new()));
    call(guard, job, &open_request(path, claim)).map(drop)
}

/// Gives a descriptor that is open in the worker.
pub fn open(
    guard: &mut Guard,
    path: &Path,
    claim: Option<Claim>,
) -> Result<(RawFd, Metadata), Error> {
    let job: Job = |request| {
        reply(|| {
            let (file, metadata) = open_in_worker(request)?;
            Ok([metadata.as_bytes(), file.into_raw_fd().as_bytes()].concat())
        })
    };
    let reply = call(guard, job, &open_request(path, claim))?;
    let (metadata, rest) = Metadata::read_from_prefix(&reply).map_err(|_| Error::WorkerDied)?;
    Ok((RawFd::read_from_bytes(rest).map_err(|_| Error::WorkerDied)?, metadata))
}

/// Gives the bytes, fewer at the end of the file, or else what `digest` makes of them.
pub fn read(
    guard: &mut Guard,
    descriptor: RawFd,
    (offset, length): (u64, u64),
    unchanged: Option<Metadata>,
    digest: Option<Job>,
) -> Result<Vec<u8>, Error> {
    let digest = digest.map_or(0, |job| job as usize as u64);
    let (metadata, may_change) = unchanged.map_or((Metadata::new_zeroed(), 1), |it| (it, 0));
    let request =
        ReadRequest { descriptor: descriptor.into(), offset, length, metadata, may_change, digest };
    call(guard, |request| reply(|| read_in_worker(request)), request.as_bytes())
}

fn read_in_worker(request: &[u8]) -> io::Result<Vec<u8>> {
    let request = ReadRequest::read_from_bytes(request).map_err(|_| io::ErrorKind::InvalidInput)?;
    // SAFETY: `open` left this descriptor open in this worker, and it is not closed here.
    let file = ManuallyDrop::new(unsafe { fs::File::from_raw_fd(request.descriptor as RawFd) });
    let bytes = crate::regular::read_range(&file, request.offset, request.length)?;
    // Writing over a file in place, as cp does, keeps its inode.
    if request.may_change == 0 && crate::regular::metadata(&file)? != request.metadata {
        return Err(io::Error::from_raw_os_error(CHANGED));
    }
    if request.digest == 0 {
        return Ok(bytes);
    }
    let digest = ptr::with_exposed_provenance(request.digest as usize);
    // SAFETY: `read` put the address of a `Job` there, and the worker is a fork of its process.
    Ok(unsafe { mem::transmute::<*const (), Job>(digest) }(&bytes))
}

pub fn listed_inode(guard: &mut Guard, descriptor: RawFd) -> Result<Option<(u64, u64)>, Error> {
    let job: Job = |request| {
        let Ok(descriptor) = RawFd::read_from_bytes(request) else { return Vec::new() };
        // SAFETY: `open` left this descriptor open in this worker, and it is not closed here.
        let file = ManuallyDrop::new(unsafe { fs::File::from_raw_fd(descriptor) });
        crate::listed_inode(&file)
            .map_or(Vec::new(), |pair| <[u64; 2]>::from(pair).as_bytes().into())
    };
    let reply = guard.call(job, descriptor.as_bytes())?;
    Ok(<[u64; 2]>::read_from_bytes(&reply).ok().map(Into::into))
}

pub fn lend(guard: &mut Guard, descriptor: RawFd, borrower: &Channel) -> Result<(), Error> {
    outcome(guard.exchange(descriptor.as_bytes(), Some(borrower.as_fd()))?).map(drop)
}

pub fn lend_in_worker(request: &[u8], borrower: &Channel) -> Vec<u8> {
    reply(|| {
        let descriptor =
            RawFd::read_from_bytes(request).map_err(|_| io::ErrorKind::InvalidInput)?;
        // SAFETY: `open` left this descriptor open in this worker, and it is not closed here.
        let sent = borrower.send_with(&[], Some(unsafe { BorrowedFd::borrow_raw(descriptor) }));
        sent.map(|()| Vec::new()).map_err(|_| rustix::io::Errno::PIPE.into())
    })
}

pub fn close(guard: &mut Guard, descriptor: RawFd) -> Result<(), Error> {
    let job: Job = |request| {
        if let Ok(descriptor) = RawFd::read_from_bytes(request) {
            // SAFETY: `open` left this descriptor open in this worker, and nothing else owns it.
            drop(unsafe { fs::File::from_raw_fd(descriptor) });
        }
        Vec::new()
    };
    guard.call(job, descriptor.as_bytes()).map(drop)
}

fn reply(work: impl FnOnce() -> io::Result<Vec<u8>>) -> Vec<u8> {
    let (mut bytes, errno) = match work() {
        Ok(bytes) => (bytes, 0),
        Err(error) => (Vec::new(), error.raw_os_error().unwrap_or(NOT_REGULAR)),
    };
    bytes.extend(errno.to_ne_bytes());
    bytes
}

fn call(guard: &mut Guard, job: Job, request: &[u8]) -> Result<Vec<u8>, Error> {
    outcome(guard.call(job, request)?)
}

fn outcome(mut reply: Vec<u8>) -> Result<Vec<u8>, Error> {
    let (bytes, errno) = reply.split_last_chunk().ok_or(Error::WorkerDied)?;
    match i32::from_ne_bytes(*errno) {
        0 => reply.truncate(bytes.len()),
        NOT_REGULAR => return Err(crate::regular::not_regular().into()),
        CHANGED => return Err(Error::Changed),
        UNCLAIMED => return Err(Error::Unclaimed),
        errno => return Err(io::Error::from_raw_os_error(errno).into()),
    }
    Ok(reply)
}
