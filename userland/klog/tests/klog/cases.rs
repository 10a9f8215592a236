//! Whole logs: their frames, and what else is known of each trace.

use sample_klog::{Format, Frame, Kind, Trace, Unique, Verdict, Writer};
use serde_json::{Map, Value};

use crate::{all_cases, case, parse, place, summary};

fn traces_of(name: &str) -> Vec<Trace> {
    parse(case(name).log)
}

fn interrupted(trace: &Trace) -> Vec<&Frame> {
    trace.frames.iter().filter(|frame| frame.interrupted).collect()
}

fn register(frame: &Frame, name: &str) -> Option<u64> {
    frame.registers.iter().find(|register| register.name == name).map(|register| register.value)
}

pub fn render(traces: &[Trace], format: Format) -> String {
    let mut out = Vec::new();
    let mut writer = Writer::new(&mut out, format);
    traces.iter().for_each(|trace| writer.write(trace).unwrap());
    writer.finish().unwrap();
    String::from_utf8(out).unwrap()
}

#[test]
fn every_case_has_its_frames() {
    let wrong: Vec<String> = (all_cases().iter())
        .map(|case| (case, summary(&parse(&case.log))))
        .filter(|(case, found)| *found != case.expected)
        .map(|(case, found)| format!("{}:\nexpected {}found    {found}", case.name, case.expected))
        .collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn every_case_has_its_facts() {
    let cases = Vec::from_iter(all_cases().into_iter().filter(|case| !case.facts.is_empty()));
    assert!(cases.len() >= 15, "the facts are missing");
    for case in cases {
        let traces = parse(&case.log);
        assert_eq!(traces.len(), case.facts.lines().count(), "{}", case.name);
        for (trace, facts) in traces.iter().zip(case.facts.lines()) {
            let trace = serde_json::to_value(trace).unwrap();
            let has = |text: &Value| {
                trace["message"].as_str().unwrap_or("").contains(text.as_str().unwrap())
            };
            for (key, value) in serde_json::from_str::<Map<_, _>>(facts).unwrap() {
                let holds = match key.as_str() {
                    "kind" => value.as_array().unwrap().contains(&trace["kind"]),
                    "message_has" => has(&value),
                    "message_lacks" => !has(&value),
                    "task_name" => trace["task"]["name"] == value,
                    "pid" => trace["task"]["pid"] == value,
                    _ => panic!("{}: no such fact as {key}", case.name),
                };
                assert!(holds, "{}: {key} {value} in {trace}", case.name);
            }
        }
    }
}

#[test]
fn a_trace_has_its_kind_message_cpu_task_and_lines() {
    let table = [
        (
            "freebsd-amd64-panic",
            0,
            Kind::Panic,
            "panic: page fault",
            Some(3),
            "if_io_tqg_3",
            (4, 37),
        ),
        (
            "freebsd-opnsense-newest-first",
            0,
            Kind::Panic,
            "panic: page",
            Some(2),
            "pf purge",
            (5, 34),
        ),
        ("freebsd-powerpc64-doubled", 0, Kind::Panic, "panic: data", Some(12), "ifconfig", (1, 47)),
        ("freebsd-textdump-alltrace", 3, Kind::Debugger, "", Some(0), "idle", (38, 48)),
        ("freebsd-witness-lor", 1, Kind::Witness, "lock order reversal", None, "", (13, 20)),
        ("freebsd-procstat-kk", 7, Kind::Thread, "", None, "python3.11", (11, 11)),
        ("linux-x86-64-oops", 0, Kind::Oops, "BUG: kernel NULL", Some(5), "backupd", (1, 49)),
        ("linux-hung-task-dmesg-t", 1, Kind::HungTask, "INFO: task rm", None, "rm", (19, 44)),
        ("linux-printk-caller", 0, Kind::Warning, "WARNING: CPU: 0", Some(0), "rmdir", (1, 33)),
        ("linux-soft-lockup-kmsg", 0, Kind::SoftLockup, "watchdog", Some(1), "kcompactd0", (4, 21)),
        ("linux-sysrq-l", 1, Kind::Sysrq, "sysrq: Show", Some(3), "dd", (23, 45)),
        ("linux-lockdep", 2, Kind::Lockdep, "WARNING: possible", Some(3), "losetup", (45, 57)),
    ];
    for (name, index, kind, message, cpu, task, lines) in table {
        let trace = &traces_of(name)[index];
        let task_name = trace.task.as_ref().and_then(|task| task.name.as_deref()).unwrap_or("");
        let found = (trace.kind, trace.cpu, task_name, (trace.first_line, trace.last_line));
        assert_eq!(found, (kind, cpu, task, lines), "{name}");
        assert!(trace.message.as_deref().unwrap_or("").starts_with(message), "{name}: {trace:?}");
    }
}

#[test]
fn each_dump_goes_to_its_interrupted_frame() {
    type Expected = &'static [(&'static str, &'static str, Option<u64>)];
    let table: [(&str, usize, Expected); 14] = [
        (
            "freebsd-amd64-ddb-trap",
            0,
            &[("bridge_delete_member+0x4a", "rbp", Some(0xfffffe0081e973d0))],
        ),
        ("freebsd-amd64-panic", 0, &[("0xffffffff80ef64ae", "rax", None)]),
        ("freebsd-arm64-ddb", 0, &[("usbd_transfer_drain+0x24", "x1", Some(0xffffa00001c12460))]),
        ("freebsd-armv7-ddb", 0, &[("m_adj+0x1c", "r1", Some(0xd79a3640))]),
        (
            "freebsd-riscv64-serial",
            0,
            &[("tmpfs_free_dirent+0x12", "ra", Some(0xffffffc00082626a))],
        ),
        ("linux-x86-64-oops", 0, &[("nft_lookup_eval+0x3d", "rax", Some(0xffff888104684d08))]),
        ("linux-printk-caller", 1, &[("default_idle+0xb", "rax", Some(0x131))]),
        ("linux-i386-markdown", 0, &[("snd_pcm_stop+0x17", "eax", Some(0x124))]),
        ("linux-arm32-mail-quoted", 0, &[("arch_cpu_idle+0x38", "r1", Some(0xc4712d20))]),
        ("linux-mips-oops", 0, &[("skb_release_data+0x58", "$5", Some(0x8318d550))]),
        ("linux-s390x-oops", 0, &[("qeth_l2_set_offline+0x46", "r9", Some(0))]),
        (
            "linux-riscv64-quoted-printable",
            0,
            &[("dw_mci_start_request_with_stop_cmd+0x2e", "t0", Some(3))],
        ),
        (
            "linux-arm64-oops",
            0,
            &[
                ("bcm2835_spi_interrupt+0x4c", "x5", Some(0x7f)),
                ("__arch_copy_to_user+0x190", "x5", None),
            ],
        ),
        (
            "linux-ppc64-oops",
            0,
            &[
                ("ibmveth_poll+0x1a4", "r2", Some(0x19)),
                ("__copy_tofrom_user_power7+0x24c", "r2", Some(0xb2)),
            ],
        ),
    ];
    for (name, index, expected) in table {
        let traces = traces_of(name);
        let frames = interrupted(&traces[index]);
        assert_eq!(frames.len(), expected.len(), "{name}");
        for (frame, &(expected_place, name_of_register, value)) in frames.iter().zip(expected) {
            assert_eq!(place(frame), expected_place, "{name}");
            assert_eq!(register(frame, name_of_register), value, "{name}");
        }
    }
}

#[test]
fn guesses_above_the_interrupted_frame_belong_to_the_handler() {
    let trace = &traces_of("linux-x86-64-oops")[0];
    let in_handler = trace.frames.iter().filter(|frame| frame.verdict == Some(Verdict::Handler));
    assert_eq!(
        in_handler.map(place).collect::<Vec<_>>(),
        ["__die+0x23", "page_fault_oops+0x171", "exc_page_fault+0x7f", "asm_exc_page_fault+0x26"]
    );
}

#[test]
fn equal_traces_are_counted() {
    let mut unique = Unique::default();
    traces_of("freebsd-procstat-kk").into_iter().for_each(|trace| unique.add(trace));
    let counts: Vec<u64> = unique.into_traces().iter().map(|trace| trace.count).collect();
    assert_eq!(counts, [1, 2, 1, 1, 1, 1, 1]);
}

#[test]
fn json_has_the_promised_fields() {
    let json = render(&traces_of("freebsd-messages-unresolved"), Format::Json);
    let document: Value = serde_json::from_str(&json).unwrap();
    let frame = &document["traces"][0]["frames"][6];
    let expected = serde_json::json!({
        "symbol": null, "offset": null, "address": "0xffffffff824c3081", "module": null,
        "reliable": true, "interrupted": true, "source": [],
    });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(frame.get(field), Some(value), "{field}");
    }
    assert_eq!(render(&[], Format::Json), "{\"traces\": []}\n");
}

#[test]
fn text_shows_the_boundaries() {
    let log = "panic: \x1b]0;title\x07bad\x07 thing\ncpuid = 1\nKDB: stack backtrace:\n\
        calltrap() at calltrap+0x8/frame 0xfffffe0081e972d0\n\
        --- trap 0xc, rip = 0xffffffff80a04daa, rsp = 0x10, rbp = 0 ---\n\
        work() at work+0x4a/frame 0xfffffe0081e97410\n";
    let expected = "\
Trace 1: panic, lines 1-6, CPU 1
Diagnosis: the kernel panicked: bad thing, in work
Signature: panic \"bad thing\" in work
panic: bad thing
  #0  calltrap+0x8
  --- trap 0xc ---
  #1  work+0x4a  (interrupted)
         rip ffffffff80a04daa    rsp 0000000000000010    rbp 0000000000000000
";
    assert_eq!(render(&parse(log), Format::Text), expected);
}
