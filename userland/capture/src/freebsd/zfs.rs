//! What a wait in ZFS is for: which pool, which of its threads, which device.
//!
//! ZFS waits on condition variables, which have no owner. But each lies in a structure that leads
//! to the cause, and its wait message is the expression that it was set up with.

use super::{
    lookups::{KernelPart, Lookups},
    peek::{Peek, is_still_waiting},
};
use crate::{Blocker, Owner, Resource, Wait};
use sample_abi as abi;
use std::collections::BTreeSet;

#[rustfmt::skip]
const ZFS: KernelPart = KernelPart {
    module: "zfs.ko",
    structures: &[
        "spa", "dsl_pool", "tx_state", "zio", "zio_link", "vdev", "zil_commit_waiter", "lwb",
        "zilog", "rrwlock", "spa_config_lock", "dmu_buf_impl", "objset", "arc_callback", "list",
        "avl_tree", "thread", "proc",
    ],
    variables: &["spa_namespace_avl"],
};
/// The most requests that are looked at for one wait, and the most pools.
const MAX_REQUESTS: usize = 512;
const MAX_POOLS: usize = 1024;
/// More devices than this say that the whole pool is slow, which its name says too.
const MAX_DEVICES: usize = 4;
/// How much later than it asked for a throttled writer can be woken.
const THROTTLE_SLACK_NS: u64 = 20_000_000;

/// What was found behind a wait.
#[derive(Default)]
struct Cause {
    /// The pool's `spa_t`.
    pool: Option<u64>,
    owner: Option<Owner>,
    devices: BTreeSet<String>,
}

type Finder = fn(&Zfs<'_>, &abi::Waiting) -> Option<Cause>;

/// The kind of a wait, and how to find its cause.
fn kind_of(message: &str) -> Option<(Resource, Finder)> {
    use Resource::{IntentLog, Io, PoolSync, SuspendedPool, WriteThrottle, ZfsLock};
    Some(match message.rsplit("->").next()? {
        "tx_sync_done_cv" => (PoolSync, |zfs, it| {
            zfs.transactions(it.wait.channel, "tx_state.tx_sync_done_cv", "tx_state.tx_sync_thread")
        }),
        "tx_quiesce_done_cv" => (PoolSync, |zfs, it| {
            let thread = "tx_state.tx_quiesce_thread";
            zfs.transactions(it.wait.channel, "tx_state.tx_quiesce_done_cv", thread)
        }),
        "dp_spaceavail_cv" => (WriteThrottle, |zfs, it| {
            let pool = zfs.0.container(it.wait.channel, "dsl_pool.dp_spaceavail_cv")?;
            zfs.thread_of(pool, "tx_state.tx_sync_thread")
        }),
        "usleep_range" => (WriteThrottle, |zfs, it| zfs.throttling_pool(it)),
        "spa_suspend_cv" => (SuspendedPool, |zfs, it| {
            zfs.in_pool(zfs.0.container(it.wait.channel, "spa.spa_suspend_cv")?)
        }),
        "io_cv" => (Io, |zfs, it| {
            zfs.while_waiting(it, || zfs.request(zfs.0.container(it.wait.channel, "zio.io_cv")?))
        }),
        "acb_wait_cv" => (Io, |zfs, it| {
            let callback = zfs.0.container(it.wait.channel, "arc_callback.acb_wait_cv")?;
            let head = || zfs.0.follow(callback, &["arc_callback.acb_zio_head"]);
            zfs.while_waiting(it, || zfs.request(head()?))
        }),
        "db_changed" => (Io, |zfs, it| {
            let buffer = zfs.0.container(it.wait.channel, "dmu_buf_impl.db_changed")?;
            let pool = || zfs.0.follow(buffer, &["dmu_buf_impl.db_objset", "objset.os_spa"]);
            zfs.while_waiting(it, || zfs.in_pool(pool()?))
        }),
        "zcw_cv" => (IntentLog, |zfs, it| zfs.while_waiting(it, || zfs.commit(it.wait.channel))),
        "zl_lwb_io_cv" => (IntentLog, |zfs, it| {
            let log = zfs.0.container(it.wait.channel, "zilog.zl_lwb_io_cv")?;
            zfs.while_waiting(it, || zfs.in_pool(zfs.0.follow(log, &["zilog.zl_spa"])?))
        }),
        "rr_cv" => {
            (ZfsLock, |zfs, it| zfs.while_waiting(it, || zfs.reentrant_lock(it.wait.channel)))
        }
        "scl_cv" => (ZfsLock, |zfs, it| {
            let lock = zfs.0.container(it.wait.channel, "spa_config_lock.scl_cv")?;
            let owner = || zfs.owner(zfs.0.follow(lock, &["spa_config_lock.scl_writer"])?);
            zfs.while_waiting(it, || Some(Cause { owner: owner(), ..Cause::default() }))
        }),
        // A lock on a range of a file keeps no owner.
        "lr_write_cv" | "lr_read_cv" | "spa_namespace_cv" => (ZfsLock, |_, _| None),
        _ => return None,
    })
}

/// Completes `wait` if it is one of ZFS's. Gives whether it is.
pub fn explain(lookups: &mut dyn Lookups, waiting: &abi::Waiting, wait: &mut Wait) -> bool {
    let Some((mut resource, find)) = kind_of(&wait.message) else { return false };
    let zfs = Zfs(Peek::new(lookups, ZFS));
    let Cause { pool, mut owner, devices } = find(&zfs, waiting).unwrap_or_default();
    let is_suspended =
        |pool| zfs.0.value(pool, "spa.spa_suspended").is_some_and(|why: u32| why != 0);
    if resource != Resource::ZfsLock && pool.is_some_and(is_suspended) {
        (resource, owner) = (Resource::SuspendedPool, None);
    }
    wait.pool = pool.and_then(|pool| zfs.0.text(zfs.0.address_of(pool, "spa.spa_name")?));
    let are_few = (1..=MAX_DEVICES).contains(&devices.len());
    wait.device = are_few.then(|| Vec::from_iter(devices).join(","));
    owner.take_if(|owner| owner.tid == Some(waiting.thread.tid));
    wait.blocker = Some(Blocker { resource, address: wait.channel, owners: Vec::from_iter(owner) });
    true
}

struct Zfs<'a>(Peek<'a>);

impl Zfs<'_> {
    /// For what lasts only as long as the wait. A pool lasts longer, and is checked by itself.
    fn while_waiting(
        &self,
        waiting: &abi::Waiting,
        find: impl FnOnce() -> Option<Cause>,
    ) -> Option<Cause> {
        let lasts = || is_still_waiting(self.0.lookups, &waiting.wait);
        lasts().then(find)?.filter(|_| lasts())
    }

    /// A pool's two structures point at each other, which stale memory and wrong offsets do not.
    fn in_pool(&self, spa: u64) -> Option<Cause> {
        let is_pool = self.0.follow(spa, &["spa.spa_dsl_pool", "dsl_pool.dp_spa"]) == Some(spa);
        is_pool.then(|| Cause { pool: Some(spa), ..Cause::default() })
    }

    fn in_dsl_pool(&self, pool: u64) -> Option<Cause> {
        let spa = self.0.follow(pool, &["dsl_pool.dp_spa"])?;
        self.in_pool(spa).filter(|_| self.0.follow(spa, &["spa.spa_dsl_pool"]) == Some(pool))
    }

    fn owner(&self, thread: u64) -> Option<Owner> {
        let process = self.0.follow(thread, &["thread.td_proc"])?;
        Some(Owner {
            pid: self.0.value(process, "proc.p_pid")?,
            tid: Some(self.0.value(thread, "thread.td_tid")?),
            name: self.0.text(self.0.address_of(process, "proc.p_comm")?)?,
        })
    }

    fn transactions(&self, channel: u64, variable: &str, thread: &str) -> Option<Cause> {
        let state = self.0.container(channel, variable)?;
        self.thread_of(self.0.container(state, "dsl_pool.dp_tx")?, thread)
    }

    fn thread_of(&self, pool: u64, thread: &str) -> Option<Cause> {
        let thread = self.0.follow(self.0.address_of(pool, "dsl_pool.dp_tx")?, &[thread]);
        Some(Cause { owner: thread.and_then(|it| self.owner(it)), ..self.in_dsl_pool(pool)? })
    }

    /// A throttled writer only pauses. Its pool has put off a writer at least that far.
    fn throttling_pool(&self, waiting: &abi::Waiting) -> Option<Cause> {
        let wakes = [waiting.thread.time, waiting.wait.timeout_ns];
        let wakes = wakes.into_iter().try_fold(self.0.lookups.origin_ns(), u64::checked_add)?;
        let tree = self.0.place_of("spa_namespace_avl")?;
        let mut nodes = Vec::from_iter(self.0.follow(tree, &["avl_tree.avl_root"]));
        let mut throttling = Vec::new();
        for _ in 0..MAX_POOLS {
            let Some(node) = nodes.pop() else { break };
            nodes.extend(self.0.at::<[u64; 2]>(node)?.into_iter().filter(|&child| child != 0));
            let pool = self.0.follow(self.0.container(node, "spa.spa_avl")?, &["spa.spa_dsl_pool"]);
            throttling.extend(pool.filter(|&pool| {
                let last = self.0.value::<u64>(pool, "dsl_pool.dp_last_wakeup");
                last.is_some_and(|last| last >= wakes.saturating_sub(THROTTLE_SLACK_NS))
            }));
        }
        let [pool] = throttling[..] else { return None };
        self.thread_of(pool, "tx_state.tx_sync_thread")
    }

    fn commit(&self, channel: u64) -> Option<Cause> {
        let waiter = self.0.container(channel, "zil_commit_waiter.zcw_cv")?;
        let block = self.0.follow(waiter, &["zil_commit_waiter.zcw_lwb"])?;
        let request = self.0.follow(block, &["lwb.lwb_root_zio"]).and_then(|it| self.request(it));
        request.or_else(|| self.in_pool(self.0.follow(block, &["lwb.lwb_zilog", "zilog.zl_spa"])?))
    }

    /// It is a pool's lock on its datasets, or a file system's against its unmounting.
    fn reentrant_lock(&self, channel: u64) -> Option<Cause> {
        let lock = self.0.container(channel, "rrwlock.rr_cv")?;
        let pool = self.0.container(lock, "dsl_pool.dp_config_rwlock");
        let owner = self.0.follow(lock, &["rrwlock.rr_writer"]).and_then(|it| self.owner(it));
        Some(Cause { owner, ..pool.and_then(|pool| self.in_dsl_pool(pool)).unwrap_or_default() })
    }

    /// A request is a tree that keeps only its unfinished parts. Those on devices are its leaves.
    fn request(&self, root: u64) -> Option<Cause> {
        let mut cause = self.in_pool(self.0.follow(root, &["zio.io_spa"])?)?;
        let (mut left, mut seen, mut devices) = (vec![root], BTreeSet::new(), BTreeSet::new());
        while let Some(request) = left.pop().filter(|_| seen.len() < MAX_REQUESTS) {
            if seen.insert(request) && self.0.follow(request, &["zio.io_spa"]) == cause.pool {
                devices.extend(self.0.follow(request, &["zio.io_vd"]));
                self.add_children(request, &mut left);
            }
        }
        for device in devices {
            let is_ours = self.0.follow(device, &["vdev.vdev_spa"]) == cause.pool;
            let path = self.0.follow(device, &["vdev.vdev_path"]).filter(|_| is_ours);
            let Some(path) = path.and_then(|path| self.0.text(path)) else { continue };
            cause.devices.insert(path.strip_prefix("/dev/").unwrap_or(&path).to_owned());
        }
        Some(cause)
    }

    fn add_children(&self, parent: u64, children: &mut Vec<u64>) -> Option<()> {
        let list = self.0.address_of(parent, "zio.io_child_list")?;
        let head = self.0.address_of(list, "list.list_head")?;
        let mut node = self.0.at(head)?;
        while node != head && children.len() < MAX_REQUESTS {
            let link = self.0.container(node, "zio_link.zl_child_node")?;
            (self.0.follow(link, &["zio_link.zl_parent"])? == parent).then_some(())?;
            children.push(self.0.follow(link, &["zio_link.zl_child"])?);
            node = self.0.at(node)?;
        }
        Some(())
    }
}
