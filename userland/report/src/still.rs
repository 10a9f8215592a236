//! Who blocks whom in a kernel that has stopped, as a dump shows it: a profile of one round.

use crate::{findings::Teller, json, text};
use sample_analysis::{Functions, Selection};
use sample_profile::Profile;
use serde_json::Value;
use std::io::{self, Write};

/// Writes the deadlocks and chains as the text report does, but with no ages.
pub fn write_still(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let (selection, functions) = (Selection::still(profile), Functions::new(profile));
    text::hangs::write(&Teller::new(&selection, &functions), out)
}

/// An object with the JSON report's `deadlocks`, `deadlock_search_complete` and `chains`. Every
/// age in it is 0 and not exact.
pub fn describe_still(profile: &Profile) -> Value {
    let (selection, functions) = (Selection::still(profile), Functions::new(profile));
    let mut hangs = json::hangs::describe(&Teller::new(&selection, &functions));
    hangs.as_object_mut().map(|object| object.remove("long_waits"));
    hangs
}
