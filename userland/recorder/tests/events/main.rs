//! Made-up runs. Their user code is generated code, which needs no binary.

mod run;

use run::{CODE, Run, SECOND_ROUNDS, leaves};
use sample_capture::{
    AddressSpace, Backing, Blocker, Event, FileIdentity, KernelImage, MappedFile, Mapping,
    ProcessKey, ProcessMemory, Resource, Wait,
};
use sample_profile::{Profile, Truncation};
use sample_recorder::{Cutting, Naming, Settings};
use sample_symbols::Files;
use std::{fs, process::Command, sync::Arc, time::Duration};

const TEN_SECONDS: Duration = Duration::from_secs(10);

fn named() -> Settings {
    Settings { naming: Naming::Lines, ..Settings::default() }
}

fn missing_file(path: &str, inode: u64) -> Arc<AddressSpace> {
    let identity = Some(FileIdentity { inode: Some((1, inode)), ..FileIdentity::default() });
    let file = MappedFile { path: path.into(), candidates: Vec::new(), root: None, identity };
    let backing = Backing::File(Arc::new(file));
    AddressSpace::new(vec![Mapping { range: CODE..CODE + 0x1000, offset: 0x2000, backing }])
}

#[test]
fn a_reused_pid_and_address_keep_each_lifetimes_names() {
    let folder = tempfile::tempdir().unwrap();
    let mut run = Run::new(named());
    for (key, name) in [(1, "first"), (2, "second")] {
        run.jit_process(key, 7, name, folder.path(), &format!("{CODE:x} 100 {name}_hot\n"));
        run.running(key, 7, &[CODE + 16]);
        run.name_all();
        // This place is first named when the map is already the next program's.
        run.running(key, 7, &[CODE + 32]);
        run.recorder.event(Event::ProcessGone { key: ProcessKey(key), ended: None });
    }
    let expected = ["first first_hot", "first first_hot", "second second_hot", "second second_hot"];
    assert_eq!(leaves(&run.finish()), expected);
}

#[test]
fn each_sample_goes_by_what_was_mapped_at_its_time() {
    let mut run = Run::new(named());
    run.process(1, 7, "host");
    for (path, inode) in [("/gone/liba.so", 1), ("/gone/libb.so", 2), ("/gone/liba.so", 3)] {
        run.space = missing_file(path, inode);
        run.running(1, 7, &[CODE + 16]);
    }
    let profile = run.finish();
    let [a, b] = ["host /gone/liba.so+0x2010", "host /gone/libb.so+0x2010"];
    assert_eq!(leaves(&profile), [a, b, a]);
    assert_eq!(profile.images.len(), 3, "two files at one path are two images");
    assert!(profile.notices.iter().any(|line| line.contains("/gone/libb.so")));
    let mut stacks = profile.stacks.rows().iter();
    assert!(stacks.all(|stack| stack.truncation == Some(Truncation::NoUnwindInfo)));
}

#[test]
fn places_met_before_and_after_early_naming_all_get_names() {
    let folder = tempfile::tempdir().unwrap();
    let (source, path) = (folder.path().join("code.c"), folder.path().join("code.so"));
    fs::write(&source, "static void early(void) {}\nvoid late(void) { early(); }\n").unwrap();
    for (debugging, has_lines) in [("-g0", false), ("-g", true)] {
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", debugging, "-o"]).args([&path, &source]);
        assert!(cc.status().unwrap().success());
        let bytes = fs::read(&path).unwrap();
        let range = CODE..CODE + bytes.len() as u64;
        let image: Arc<[u8]> = bytes.into();
        let file = Files::direct().from_memory("code", image.clone()).unwrap();
        let at = |name| CODE + file.offset_of_address(file.symbols_named(name)[0].address).unwrap();

        let mut settings = named();
        settings.name_early = true;
        let mut run = Run::new(settings);
        let backing = Backing::Memory { name: "code", image };
        run.space = AddressSpace::new(vec![Mapping { range, offset: 0, backing }]);
        run.process(1, 7, "host");
        run.running(1, 7, &[at("early")]);
        run.pass(1);
        run.running(1, 7, &[at("late")]);
        let profile = run.finish();
        assert_eq!(leaves(&profile), ["host early", "host late"]);
        assert!(profile.locations.rows().iter().all(|place| place.source.is_empty() != has_lines));
    }
}

#[test]
fn a_module_replaces_the_one_that_had_its_addresses() {
    let mut run = Run::new(Settings::default());
    run.process(1, 0, "kernel");
    run.kernel = vec![0x9010];
    run.running(1, 1, &[]);
    for name in ["a.ko", "b.ko"] {
        let (name, start, end) = (name.into(), 0x9000, 0xa000);
        let image = KernelImage { name, path: None, is_module: true, start, end, build_id: None };
        run.recorder.event(Event::KernelImage(&image));
        run.running(1, 1, &[]);
    }
    let expected = ["kernel +0x9010", "kernel a.ko+0x10", "kernel b.ko+0x10"];
    assert_eq!(leaves(&run.finish()), expected);
}

#[test]
fn segments_stay_small_and_named_while_processes_come_and_go() {
    let rows = |profile: &Profile| {
        profile.samples.len() + profile.calls.len() + profile.images.len() + profile.processes.len()
    };
    let folder = tempfile::tempdir().unwrap();
    for (cutting, segments) in
        [(Cutting::BySize, 3..8), (Cutting::ForWindow(TEN_SECONDS), 600..601)]
    {
        let mut run = Run::new(Settings { cutting, name_early: true, ..named() });
        run.jit_process(0, 1, "lasting", folder.path(), &format!("{CODE:x} 1000 hot\n"));
        let (generated, brief) = (Arc::clone(&run.space), missing_file("/gone/brief", 1));
        for second in 1..3000 {
            run.process(second, 2, "brief");
            run.space = Arc::clone(&brief);
            (0..10).for_each(|place| run.running(second, 2, &[CODE + place]));
            run.recorder.event(Event::ProcessGone { key: ProcessKey(second), ended: None });
            run.space = Arc::clone(&generated);
            run.running(0, 1, &[CODE + second % 500]);
            run.pass(SECOND_ROUNDS);
        }
        run.name_all();
        assert!(segments.contains(&run.segments.len()), "{}", run.segments.len());
        let sizes = Vec::from_iter(run.segments.iter().map(rows));
        assert!(sizes.iter().all(|&size| size <= sizes[0] * 5 / 4), "rows kept growing: {sizes:?}");
        let leaves = Vec::from_iter(run.segments.iter().flat_map(leaves));
        let lasting = leaves.iter().filter(|leaf| *leaf == "lasting hot").count();
        assert_eq!((lasting, leaves.len()), (2999, 11 * 2999));
    }
}

/// Zeros, but for some words.
#[derive(Debug)]
struct Words(Vec<(u64, u64)>);

impl ProcessMemory for Words {
    fn read(&self, address: u64, bytes: &mut [u8]) -> Option<()> {
        for (chunk, at) in bytes.chunks_mut(8).zip((address..).step_by(8)) {
            let word = self.0.iter().find(|word| word.0 == at).map_or(0, |word| word.1);
            chunk.copy_from_slice(&word.to_ne_bytes());
        }
        Some(())
    }
}

#[test]
fn a_lock_on_the_heap_is_named_by_the_one_variable_that_points_at_it() {
    let folder = tempfile::tempdir().unwrap();
    let (source, path) = (folder.path().join("code.c"), folder.path().join("code.so"));
    fs::write(&source, "void *ledger_lock, *cache[16];\nvoid take(void) {}\n").unwrap();
    let mut cc = Command::new("cc");
    assert!(cc.args(["-shared", "-fPIC", "-o"]).args([&path, &source]).status().unwrap().success());
    let image: Arc<[u8]> = fs::read(&path).unwrap().into();
    let file = Files::direct().from_memory("code", image.clone()).unwrap();
    let at = |name| CODE + file.symbols_named(name)[0].address;

    let mut run = Run::new(named());
    let (range, backing) = (CODE..at("take") + 1, Backing::Memory { name: "code", image });
    run.space = AddressSpace::new(vec![Mapping { range, offset: 0, backing }]);
    run.process(1, 7, "db");
    run.running(1, 7, &[at("take")]);
    let locks = [1 << 40, 2 << 40, 3 << 40, 4 << 40];
    let places = [at("ledger_lock"), at("cache") + 0x40, at("cache"), at("cache") + 8];
    let memory = Words(places.into_iter().zip([locks[0], locks[1], locks[2], locks[2]]).collect());
    let wait_for = |address| {
        let blocker = Blocker { resource: Resource::PthreadMutex, address, owners: Vec::new() };
        Wait { blocker: Some(blocker), ..Wait::default() }
    };
    for (tid, address) in (10..).zip(locks) {
        run.waiting(1, tid, &wait_for(address), &memory);
    }
    // A search that found nothing, as when a page could not be read, is not the last.
    let later = Words(vec![(at("cache") + 0x10, locks[3])]);
    (20..23).for_each(|tid| run.waiting(1, tid, &wait_for(locks[3]), &later));
    run.pass(1);
    let profile = run.finish();
    let mut waits = profile.waits.rows().to_vec();
    waits.sort_by_key(|wait| wait.blocker.as_ref().map(|blocker| blocker.address));
    let names = Vec::from_iter(waits.iter().map(|wait| wait.lock_name.as_deref()));
    assert_eq!(names, [Some("ledger_lock"), Some("cache+0x40"), None, None, Some("cache+0x10")]);
}
