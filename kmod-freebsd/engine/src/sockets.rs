//! Reads a socket's two ends, with no lock.

use crate::{
    Kernel,
    peek::{member, pointer, read_kernel},
};
use sample_abi::{Descriptor, DescriptorFlags, Family};

/// The shim asserts these.
const SO_ACCEPTCONN: u32 = 2;
const INP_ANONPORT: u32 = 0x40;
const INP_IPV6: u8 = 2;
const PATH_OFFSET: u64 = 2;

/// Completes a descriptor whose `object` is a socket. A socket and its protocol's block point at
/// each other, which those that have been freed do not.
pub fn read_socket(kernel: &impl Kernel, mut descriptor: Descriptor) -> Option<Descriptor> {
    let (at, socket) = (kernel.offsets(), descriptor.object);
    let protocol = pointer(kernel, socket, at.so_proto)?;
    descriptor.family = member(kernel, pointer(kernel, protocol, at.pr_domain)?, at.dom_family)?;
    descriptor.protocol = member(kernel, protocol, at.pr_protocol)?;
    descriptor.network = member(kernel, socket, at.so_vnet)?;
    let options: u32 = member(kernel, socket, at.so_options)?;
    descriptor.flags.set(DescriptorFlags::LISTENING, options & SO_ACCEPTCONN != 0);
    let block = |back| {
        pointer(kernel, socket, at.so_pcb).filter(|&it| pointer(kernel, it, back) == Some(socket))
    };
    match descriptor.family {
        Family::LOCAL => read_local(kernel, block(at.unp_socket)?, &mut descriptor)?,
        Family::INET | Family::INET6 => read_inet(kernel, block(at.inp_socket)?, &mut descriptor)?,
        _ => {}
    }
    Some(descriptor)
}

fn read_inet(kernel: &impl Kernel, block: u64, descriptor: &mut Descriptor) -> Option<()> {
    let at = kernel.offsets();
    let port = |offset| member(kernel, block, offset).map(u16::from_be);
    descriptor.ports = [port(at.local_port)?, port(at.remote_port)?];
    descriptor.addresses =
        [member(kernel, block, at.local_address)?, member(kernel, block, at.remote_address)?];
    // An IPv6 socket can have an IPv4 connection.
    if member::<u8>(kernel, block, at.inp_vflag)? & INP_IPV6 == 0 {
        descriptor.family = Family::INET;
    }
    let flags: u32 = member(kernel, block, at.inp_flags)?;
    descriptor.flags.set(DescriptorFlags::CLIENT, flags & INP_ANONPORT != 0);
    Some(())
}

/// A socket that was accepted has its listener's path, and a client as a rule has none.
fn read_local(kernel: &impl Kernel, block: u64, descriptor: &mut Descriptor) -> Option<()> {
    let at = kernel.offsets();
    let peer = pointer(kernel, block, at.unp_conn);
    descriptor.peer = peer.and_then(|peer| pointer(kernel, peer, at.unp_socket)).unwrap_or(0);
    let own = pointer(kernel, block, at.unp_addr);
    let Some(address) = own.or_else(|| pointer(kernel, peer?, at.unp_addr)) else {
        return Some(());
    };
    descriptor.flags.set(DescriptorFlags::CLIENT, own.is_none());
    // The address begins with its length.
    let bytes = u64::from(member::<u8>(kernel, address, 0)?).checked_sub(PATH_OFFSET)?;
    let path = descriptor.path.get_mut(..bytes as usize)?;
    read_kernel(kernel, address.wrapping_add(PATH_OFFSET), path)
}
