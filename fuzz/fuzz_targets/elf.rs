//! Any ELF file: a lookup ends, and names no function that begins after the address.
#![no_main]

use sample_symbols::{Detail, Files};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(image) = Files::direct().from_memory("fuzz", bytes.into()) else { return };
    let symbols = image.symbols().take(8).map(|symbol| symbol.address.wrapping_add(1));
    for address in symbols.chain([0, image.entry(), u64::MAX]) {
        let location = image.lookup(address, Detail::Lines);
        assert!(location.function.is_none_or(|function| function.start <= address));
        assert!(image.function_range(address).is_none_or(|range| range.contains(&address)));
        image
            .offset_of_address(address)
            .and_then(|offset| image.layout().address_of_offset(offset));
        image.code(address, 0..u64::MAX);
        image.go_frame(address);
    }
});
