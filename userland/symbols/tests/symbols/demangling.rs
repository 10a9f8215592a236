//! Each language's names by its own rules.

use crate::support::{Lab, lines, name};
use sample_symbols::demangle;

#[test]
fn names_are_demangled_by_their_own_languages_rules() {
    for (mangled, plain) in [
        ("_ZN4pool12Vec$LT$T$GT$4push17h0123456789abcdefE", "pool::Vec<T>::push"),
        ("_ZN4pool4take17h0123456789abcdefE.llvm.123", "pool::take"),
        ("_RNvCs1234_4pool4take", "pool::take"),
        ("_RNvCs1234_4pool4take.llvm.123", "pool::take"),
        ("_RINvCs1234_4pool4takeAhj4_EB2_", "pool::take::<[u8; 4]>"),
        ("_ZN12_GLOBAL__N_14spinIiEEvT_", "void (anonymous namespace)::spin<int>(int)"),
        ("_ZN4pool4takeEv.llvm.123", "pool::take()"),
        ("_ZN4pool4takeEv.cold", "pool::take() [clone .cold]"),
        // Rust's rules would undo the escapes, and drop the last part as a hash.
        ("_ZN4pool6a$LT$b3habE", "pool::a$LT$b::hab"),
    ] {
        assert_eq!(demangle(mangled), plain);
    }
}

#[test]
fn junk_is_left_unchanged() {
    let nested = format!("_Z1f{}i", "P".repeat(100_000));
    // Each argument holds the one before it twice.
    let doubling: String =
        "0123456789ABCDEFGHIJKLMNOPQRSTUV".chars().map(|n| format!("S_IS{n}_S{n}_E")).collect();
    let doubling = format!("_Z1f1aIiE{doubling}");
    for junk in [
        "_Rx",
        "_R",
        "_Z",
        "_ZN",
        "_ZN3foo",
        "i",
        "main",
        "RNvC1a1b",
        "_Zé17hé",
        "",
        &nested,
        &doubling,
    ] {
        assert_eq!(demangle(junk), junk);
    }
}

#[test]
fn a_cpp_function_has_its_scope_even_where_dwarf_leaves_it_out() {
    require!("g++", "clang++");
    let source = "namespace { template <class T> __attribute__((noinline)) void spin(T x) { volatile T y = x; } }
int main(int count, char **) { spin(count); }";
    let lab = Lab::with(&[("a.cc", source)]);
    for compiler in ["g++ -g", "clang++ -g", "clang++ -gline-tables-only"] {
        lab.run(&format!("{compiler} -O1 a.cc -o a"));
        let (image, spin) = (lab.open("a"), lab.symbol("a", "_ZN12_GLOBAL__N_14spinIiEEvT_").start);
        let expected = "void (anonymous namespace)::spin<int>(int)";
        assert_eq!(name(&image, spin).as_deref(), Some(expected), "{compiler}");
        assert_eq!(lines(&image, spin), [format!("{expected} a.cc:1")], "{compiler}");
    }
}
