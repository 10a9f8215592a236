//! What happened, in whose code, the signature, and what the text folds.

use sample_klog::{Format, Trace};

use crate::cases::render;
use crate::{case, parse};

fn first(log: &str) -> Trace {
    parse(log).remove(0)
}

#[test]
fn one_line_says_what_failed_and_where() {
    let table = [
        (
            "freebsd-amd64-ddb-trap",
            0,
            "a read of address 0xc0, which is a null pointer plus 192, in bridge_delete_member",
        ),
        (
            "freebsd-amd64-panic",
            0,
            "a read of address 0x30, which is a null pointer plus 48, in 0xffffffff80ef64ae, under in_pcblookup_mbuf",
        ),
        (
            "freebsd-arm64-ddb",
            0,
            "a read of address 0x70, which is a null pointer plus 112, in usbd_transfer_drain",
        ),
        ("freebsd-textdump-alltrace", 0, "the kernel panicked, in deadlkres"),
        (
            "freebsd-core-txt",
            1,
            "a read of address 0x18, which is a null pointer plus 24, in lagg_ioctl (lagg_port_is_up, if_lagg.c:712)",
        ),
        (
            "linux-x86-64-warn-journal",
            0,
            "the kernel warned: refcount_t: underflow; use-after-free., in nbd_config_put [nbd]",
        ),
        ("linux-kmemleak", 0, "memory was allocated and then lost, in gauge_add_channel [gauge]"),
        (
            "linux-zfs-verify",
            0,
            "an assertion failed: VERIFY3(used_bytes >= delta) failed (4096 >= 131072), in dsl_dir_diduse_space [zfs]",
        ),
        (
            "linux-soft-lockup-kmsg",
            1,
            "the kernel panicked: softlockup: hung tasks, in zs_page_migrate",
        ),
    ];
    for (name, index, summary) in table {
        assert_eq!(parse(case(name).log)[index].diagnosis.summary, summary, "{name}");
    }
}

#[test]
fn an_address_tells_where_it_came_from() {
    let table = [
        ("0x0", "a null pointer"),
        ("0xdeadc0de", "freed memory (0xdeadc0de)"),
        ("0xdeadc0dedeadc0f6", "freed memory (0xdeadc0de)"),
        ("0xfffffffffffffff4", "minus 12, or an error code used as a pointer"),
        ("0xfffff80003a24830", "the bad address 0xfffff80003a24830"),
    ];
    for (address, ending) in table {
        let what =
            first(&case("freebsd-amd64-ddb-trap").log.replace("= 0xc0", &format!("= {address}")))
                .diagnosis
                .what;
        assert!(what.ends_with(ending), "{what}");
    }
}

#[test]
fn a_signature_follows_the_bug_and_not_the_build() {
    let oops = |address: &str, pc: &str, caller: &str| {
        let log = format!(
            "BUG: kernel NULL pointer dereference, address: {address}\nRIP: 0010:{pc}\nCall Trace:\n {caller}\n"
        );
        first(&log).diagnosis.signature
    };
    let signature = oops("0000000000000018", "f+0x1/0x9 [m]", "g+0x2/0x9");
    assert_eq!(signature, "null pointer in f");
    assert_eq!(oops("0000000000000020", "f.isra.0+0x31/0x90", "h+0x7/0x9"), signature);
    assert_ne!(oops("0000000000000018", "e+0x1/0x9 [m]", "g+0x2/0x9"), signature);
    let nameless = |pc| oops("0000000000000018", pc, "");
    assert_ne!(nameless("0xffffffff81000001"), nameless("0xffffffff81200002"));

    let panic = |text: &str| {
        first(&format!("panic: {text}\nKDB: stack backtrace:\n#0 0xffffffff80000001 at f+0x1\n"))
            .diagnosis
            .signature
    };
    assert_eq!(panic("bad dir ino 48 on /data"), panic("bad dir ino 7 on /usr/home"));
    assert_ne!(panic("bad dir ino 48"), panic("freeing free inode 48"));
}

#[test]
fn machinery_and_recursion_are_folded_unless_all_is_asked_for() {
    let log = format!(
        "Call Trace:\n dump_stack+0x1/0x9\n panic+0x1/0x9\n{} root+0x1/0x9\n",
        " f+0x1/0x9\n g+0x2/0x9\n".repeat(50)
    );
    let expected = "  ... 2 frames of traps, panics or locks, up to panic
  #2  f+0x1
  #3  g+0x2
  ... the 2 frames above, 49 more times
  #102 root+0x1
";
    let text = render(&parse(&log), Format::Text);
    assert!(text.ends_with(expected), "{text}");
    assert_eq!(render(&parse(&log), Format::FullText).matches("  #").count(), 103);
}
