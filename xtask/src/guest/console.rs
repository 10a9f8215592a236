//! What the kernel's console says about a guest.

/// Parts of the messages with which WITNESS and INVARIANTS warn, and go on.
const WITNESS_REPORTS: [&str; 5] = [
    "lock order reversal",
    "acquiring duplicate lock",
    "non-sleepable locks held",
    "with the following locks held",
    "KASSERT failed",
];

/// Where a start-up that has failed comes to rest: our script, init, the kernel, the loader
/// and the firmware.
const DEAD_ENDS: [&str; 5] = [
    "guest: start-up failed",
    "Enter full pathname of shell",
    "mountroot>",
    "\nOK ",
    "UEFI Interactive Shell",
];

/// The kernel's panic message.
pub fn panic_in(console: &str) -> Option<&str> {
    console.lines().map(str::trim).find(|line| line.starts_with("panic: "))
}

/// The first line of the first warning about locks.
pub fn witness_report_in(console: &str) -> Option<&str> {
    console
        .lines()
        .map(str::trim)
        .find(|line| WITNESS_REPORTS.iter().any(|part| line.contains(part)))
}

pub fn start_up_failed(console: &str) -> bool {
    DEAD_ENDS.iter().any(|end| console.contains(end))
}

/// The last lines, without the control characters that firmware draws with.
pub fn tail(console: &str, count: usize) -> String {
    let lines: Vec<&str> = console.lines().collect();
    let mut text = lines[lines.len().saturating_sub(count)..].join("\n");
    text.retain(|c| !c.is_control() || c == '\n' || c == '\t');
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_is_a_line_of_its_own() {
        assert_eq!(
            panic_in("cpuid = 0\r\npanic: page fault\r\nUptime: 3s\r\n"),
            Some("panic: page fault")
        );
        assert_eq!(panic_in("debug.debugger_on_panic: 1 -> 0\r\n"), None);
    }

    #[test]
    fn witness_reports_are_told_from_its_banner() {
        let banner = "WARNING: WITNESS option enabled, expect reduced performance.\r\n";
        assert_eq!(witness_report_in(banner), None);
        for report in [
            "lock order reversal: (sleepable after non-sleepable)",
            "uma_zalloc_debug: zone \"malloc-64\" with the following non-sleepable locks held:",
            "acquiring duplicate lock of same type: \"process lock\"",
        ] {
            assert_eq!(witness_report_in(&format!("{banner}{report}\r\n")), Some(report));
        }
    }
}
