//! Follows the kernel's pointers with no lock. A read cannot fault, but what it gives can be stale
//! or another's, so each caller checks it.

use crate::Kernel;
use sample_arch::PAGE_BYTES;
use zerocopy::{FromBytes, IntoBytes};

/// Declares [`Offsets`].
macro_rules! offsets {
    ($($field:ident)*) => {
        /// Where members lie in the kernel's structures. The shim takes them from the headers.
        #[derive(Clone, Copy, Debug, Default)]
        #[repr(C)]
        #[allow(missing_docs, reason = "each is named for its member")]
        pub struct Offsets {
            $(pub $field: u64,)*
        }

        impl Offsets {
            /// The fields, in order.
            pub const NAMES: &[&str] = &[$(stringify!($field)),*];
        }
    };
}

offsets! {
    p_pid lo_name pipe_size pipe_peer
    v_type v_mount v_rdev v_lockf v_bufobj bo_numoutput b_lock b_xflags b_bufobj bio_dev bio_to
    si_name si_mountpt f_mntonname mnt_data nmcom_mountp
    ls_active lf_link lf_type lf_start lf_end lf_owner lf_vnode lo_flags lo_id lo_pid
    kq_knlist kq_knlistsize kn_link kn_kq kn_status event_filter
    so_proto so_options so_pcb so_vnet pr_domain pr_protocol dom_family
    unp_socket unp_conn unp_addr
    inp_socket inp_flags inp_vflag local_port remote_port local_address remote_address
}

/// Fills `out` from the kernel's memory, if all of that is ordinary RAM.
pub fn read_kernel(kernel: &impl Kernel, mut address: u64, mut out: &mut [u8]) -> Option<()> {
    // Each turn reads at least a byte.
    while !out.is_empty() {
        let in_page = out.len().min((PAGE_BYTES - address % PAGE_BYTES) as usize);
        let (piece, rest) = out.split_at_mut_checked(in_page)?;
        kernel.copy_ram(kernel.physical_address(address)?, piece).then_some(())?;
        (address, out) = (address.wrapping_add(in_page as u64), rest);
    }
    Some(())
}

/// The member at `offset` of the structure at `base`.
pub(crate) fn member<T: FromBytes + IntoBytes>(
    kernel: &impl Kernel,
    base: u64,
    offset: u64,
) -> Option<T> {
    let mut value = T::new_zeroed();
    read_kernel(kernel, base.wrapping_add(offset), value.as_mut_bytes())?;
    Some(value)
}

/// As [`member`], for a pointer that is not null.
pub(crate) fn pointer(kernel: &impl Kernel, base: u64, offset: u64) -> Option<u64> {
    member(kernel, base, offset).filter(|&pointer| pointer != 0)
}

/// Copies a string to `out`. Gives its length, or 0 if it cannot be read or does not fit.
pub(crate) fn copy_text(kernel: &impl Kernel, address: u64, out: &mut [u8]) -> usize {
    const PIECE: u64 = 64;
    let mut len = 0;
    // Each turn reads at least a byte, and never past the page that the string is known to reach.
    while len < out.len() {
        let at = address.wrapping_add(len as u64);
        let end = out.len().min(len + (PIECE - at % PIECE) as usize);
        let Some(piece) = out.get_mut(len..end) else { break };
        if read_kernel(kernel, at, piece).is_none() {
            break;
        }
        if let Some(nul) = piece.iter().position(|&byte| byte == 0) {
            return len + nul;
        }
        len = end;
    }
    0
}
