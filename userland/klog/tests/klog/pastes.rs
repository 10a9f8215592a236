//! Each kind of pasted log in more of its forms, and the lines that cannot be placed.

use sample_klog::{Kind, Traces};

use crate::{all_cases, parse, summary};

fn unplaced(log: &str) -> Vec<u64> {
    let mut traces = Traces::new(log.as_bytes());
    traces.by_ref().for_each(drop);
    traces.into_remainder().unplaced.map_or(Vec::new(), |unplaced| unplaced.lines)
}

#[test]
fn frames() {
    let table = [
        // `uniq -c` of the stacks alone, with and without offsets.
        (
            "  37 mi_switch sleepq_wait _sleep fork_exit\n",
            "mi_switch+0x0 sleepq_wait+0x0 _sleep+0x0 fork_exit+0x0\n",
        ),
        (
            "   2 nfsd nfsd: service mi_switch+0xc2 _cv_wait+0x11 \n",
            "mi_switch+0xc2 _cv_wait+0x11\n",
        ),
        (
            "  9 100009 a b - mi_switch+0x1 f+0x2\n 10 100010 c - mi_switch+0x1 f+0x2",
            "mi_switch+0x1 f+0x2\nmi_switch+0x1 f+0x2\n",
        ),
        // OpenWrt, whose kernels have no names.
        (
            "Call Trace:\n[<8e4a1234>] 0x8e4a1234 [mt76@8e4a0000+0x9a00]\n[<80011008>] 0x80011008\n",
            "0x8e4a1234 0x80011008\n",
        ),
        (
            "Call trace:\n 0xffffffc000a01234 [ath11k@000000001a2b3c4d+0x55000]\n 0xffffffc008010004\n",
            "0xffffffc000a01234 0xffffffc008010004\n",
        ),
        (
            "[<bf0a1234>] (f [ath10k_core@bf090000+0x60000]) from [<bf0a2008>] (g+0x8/0x20 [ath10k_core@bf090000+0x60000])\n",
            "g+0x8\n",
        ),
        // kmemleak, from syzbot and in the kernel's own log.
        (
            "unreferenced object 0xffff888001 (size 8):\n backtrace:\n [<000000001a2b3c4d>] f_a mm/a.c:3\n [<000000002a2b3c4d>] g include/b.h:5 [inline]\n [<000000002a2b3c4d>] h+0x1/0x9 mm/c.c:7\n",
            "f_a+0x0 h+0x1\n",
        ),
        (
            "kmemleak: unreferenced object 0xffff888001 (size 8):\nkmemleak:   backtrace (crc 1a2b):\nkmemleak:     f_a\nkmemleak:     g_b [m]\n",
            "f_a+0x0 g_b+0x0\n",
        ),
        // decode_stacktrace.sh, with old kernels' addresses and on arm64.
        (
            "Call Trace:\n[<ffffffff81000001>] f (fs/a.c:1)\n? g (fs/a.c:2)\nh (./include/b.h:3 fs/a.c:4 (discriminator 1)) m\n",
            "f+0x0 h+0x0\n",
        ),
        (
            "pc : f (fs/a.c:1)\nlr : g (fs/a.c:2)\nCall trace:\nf (fs/a.c:1) (P)\ng (fs/a.c:2)\n",
            "f+0x0 g+0x0\n",
        ),
        // Lines run together.
        (
            "Mar  1 11:58:32 a kernel: Call Trace: Mar  1 11:58:32 a kernel: f+0x1/0x9 Mar  1 11:58:32 a kernel: g+0x2/0x9 [m]\n",
            "f+0x1 g+0x2\n",
        ),
        (
            "<4>[    1.000001] Call Trace:<4>[    1.000002]  f+0x1/0x9<4>[    1.000003]  g+0x2/0x9\n",
            "f+0x1 g+0x2\n",
        ),
        ("[    1.000001] Call Trace: [    1.000002] f+0x1/0x9 [m] Any ideas?\n", "f+0x1\n"),
        // Vendors' prefixes.
        (
            "<4>[   12.000001] (2)[311:kworker/2:1] f+0x1/0x9\n<4>[   12.000002] (2)[311:kworker/2:1] g+0x2/0x9\n",
            "f+0x1 g+0x2\n",
        ),
        (
            "[   12.000001]  [3:  kworker/3:0:  28] f+0x1/0x9\n[   12.000002]  [3:  kworker/3:0:  28] g+0x2/0x9\n",
            "f+0x1 g+0x2\n",
        ),
        // Traps with no list.
        (
            "Fatal data abort:\n  x0: 0x0000000000000000\n elr: 0xffff0000004a1234\n far: 0x0000000000000018\npanic: vm_fault failed\n",
            "0xffff0000004a1234\n",
        ),
        (
            "Fatal trap 12: page fault while in user mode\ninstruction pointer = 0x43:0x800a01234\n",
            "",
        ),
        // An older kgdb, and gdb on a program.
        (
            "#0  doadump (textdump=1) at pcpu.h:2\n#1  0xffffffff80000001 in calltrap () at exception.S:3\n#2  0xffffffff82000002 in f () from /boot/modules/m.ko\n",
            "doadump+0x0 calltrap+0x0 f+0x0\n",
        ),
        (
            "#0  0x0000000800a01234 in f (a=1) at a.c:1\n#1  0x0000000000201a50 in main () at a.c:2\n",
            "",
        ),
    ];
    let wrong =
        table.iter().map(|(log, expected)| (log, expected, summary(&parse(log)), unplaced(log)));
    let wrong = Vec::from_iter(
        wrong.filter(|(_, expected, found, lost)| found != *expected || !lost.is_empty()),
    );
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn causes() {
    let (linux, freebsd) =
        ("Call Trace:\n f+0x1/0x9\n", "KDB: stack backtrace:\n#0 0xffffffff80000001 at f+0x1\n");
    let table = [
        (
            "NETDEV WATCHDOG: eth0 timed out\n------------[ cut here ]------------\nWARNING: CPU: 0 PID: 0 at a.c:1 f+0x1/0x9\n",
            linux,
            Kind::Warning,
            "eth0 timed out",
        ),
        (
            "------------[ cut here ]------------\nlist_add double add\nkernel BUG at lib/list_debug.c:33!\ninvalid opcode: 0000 [#1]\n",
            linux,
            Kind::Oops,
            "double add",
        ),
        (
            "PANIC: zfs: adding existent segment to range tree\nShowing stack for process 7\n",
            linux,
            Kind::Panic,
            "existent segment",
        ),
        (
            "VERIFY0(error) failed (0 == 5)\nPANIC at dmu.c:1:f()\n",
            linux,
            Kind::Panic,
            "VERIFY0(error)",
        ),
        ("nvme0: resetting failed\n", freebsd, Kind::Warning, "resetting failed"),
        (
            "em0: link state changed to Dpanic: bad dir\ncpuid = 0\n",
            freebsd,
            Kind::Panic,
            "panic: bad dir",
        ),
    ];
    for (header, list, kind, words) in table {
        let trace = parse(format!("{header}{list}")).remove(0);
        assert!(trace.kind == kind && trace.message.as_ref().unwrap().contains(words), "{trace:?}");
    }
}

#[test]
fn a_list_ends_before_the_next_header() {
    let trap = "Fatal trap 9: x\ninstruction pointer = 0x20:0xffffffff80000009\nrdi: 0000000000000000\n\
        KDB: stack backtrace:\n#0 0xffffffff80000001 at calltrap+0x1\n";
    let lines =
        Vec::from_iter(parse(trap.repeat(2)).iter().map(|it| (it.first_line, it.last_line)));
    assert_eq!(lines, [(1, 5), (6, 10)]);
}

#[test]
fn the_loading_of_a_module_is_no_cause() {
    let log =
        "m: module verification failed: key missing - tainting kernel\nCall Trace:\n f+0x1/0x9\n";
    assert_eq!(parse(log)[0].kind, Kind::Backtrace);
}

#[test]
fn a_frame_that_is_in_no_trace_is_counted() {
    assert_eq!(unplaced("Call Trace:\n f+0x1/0x9\nnoise g+0x2/0x9\n"), [3]);
    assert_eq!(
        unplaced(
            "KDB: stack backtrace:\n#0 0xffffffff8000 at\n#1 0xffffffff80000001 at f+0x1\n#2 0xffffffff80000002 at g+\n"
        ),
        [2, 4]
    );
    assert_eq!(unplaced("Call Trace:\n dump_stack\n do_work [m]\n"), [2, 3]);
    assert_eq!(
        unplaced("/boot/kernel/kernel data=0x180+0xe80 data=0xfb0+0x90 0x8+0xf78\n"),
        [0; 0]
    );
    for case in all_cases() {
        let is_cut = case.name == "linux-truncated";
        assert_eq!(unplaced(&case.log).len(), usize::from(is_cut), "{}", case.name);
    }
}
