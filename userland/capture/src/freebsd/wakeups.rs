//! Who woke whom, as DTrace tells it. Only DTrace may hook the scheduler's `wakeup` probe.

use crate::Waker;
use rustc_hash::FxHashMap;
use sample_abi::SEEN_WAITS;

/// Past this many, the older half of the wake-ups that nothing asked for is forgotten.
const MAX_WAKEUPS: usize = 1 << 17;
/// The line that the script begins with.
pub const READY: &str = "ready";

/// It prints a line only for a wait that a sweep has seen, which the module notes in the array at
/// `seen_waits`. So the sweep's budget bounds its output, however often threads wake.
pub fn script(seen_waits: u64) -> String {
    const TDF_TIMEOUT: u32 = 0x10;
    const PRI_ITHD: u32 = 1;
    format!(
        r#"BEGIN {{ printf("{READY}\n"); }}
        sched:::wakeup
        /((uint32_t *){seen_waits:#x})[((struct thread *)arg0)->td_tid % {SEEN_WAITS}] ==
            ((struct thread *)arg0)->td_generation/
        {{
            this->woken = (struct thread *)arg0;
            printf("%d %u %d %d %d\n", this->woken->td_tid, this->woken->td_generation, pid, tid,
                (this->woken->td_flags & {TDF_TIMEOUT}) != 0 ? 1 :
                curthread->td_intr_nesting_level != 0 || curthread->td_pri_class == {PRI_ITHD} ? 2 : 0);
        }}"#
    )
}

/// By thread, and its count of switches while it waited.
#[derive(Default)]
pub struct Wakeups {
    newer: FxHashMap<(u32, u32), Waker>,
    older: FxHashMap<(u32, u32), Waker>,
}

impl Wakeups {
    /// Takes a line of the script's output.
    pub fn add(&mut self, line: &str) -> Option<()> {
        let mut numbers = line.split(' ').map(|word| word.parse().ok());
        let [woken, switches, pid, tid, kind] = [(); 5].map(|()| numbers.next().flatten());
        let waker = match kind? {
            0 => Waker::Thread { pid: pid?, tid: tid? },
            1 => Waker::Timer,
            _ => Waker::Interrupt,
        };
        if self.newer.len() >= MAX_WAKEUPS / 2 {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert((woken?, switches?), waker);
        Some(())
    }

    pub fn take(&mut self, tid: u32, switches: u32) -> Option<Waker> {
        self.newer.remove(&(tid, switches)).or_else(|| self.older.remove(&(tid, switches)))
    }
}
