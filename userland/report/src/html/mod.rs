//! The HTML report: one file with the page's style, its scripts and the recording as JSON.
//!
//! The page loads nothing, and its content security policy forbids it to.

mod data;
mod findings;
mod tables;

use crate::svg::Escaped;
use sample_analysis::Selection;
use std::io::{self, Write};

/// In the order in which they need each other. They share one scope.
const SCRIPT: &str = concat!(
    "\"use strict\";\n",
    include_str!("assets/dom.js"),
    include_str!("assets/format.js"),
    include_str!("assets/recording.js"),
    include_str!("assets/select.js"),
    include_str!("assets/address.js"),
    include_str!("assets/range.js"),
    include_str!("assets/timeline.js"),
    include_str!("assets/flame.js"),
    include_str!("assets/tree.js"),
    include_str!("assets/findings.js"),
    include_str!("assets/summary.js"),
    include_str!("assets/blocked.js"),
    include_str!("assets/main.js"),
);
const STYLE: &str = concat!(
    include_str!("assets/theme.css"),
    include_str!("assets/page.css"),
    include_str!("assets/views.css")
);
const BODY: &str = include_str!("assets/body.html");

pub(crate) fn write(selection: &Selection<'_>, out: &mut dyn Write) -> io::Result<()> {
    let recording = data::Recording::new(selection)?;
    write!(
        out,
        r#"<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'">
<title>{} · sample</title>
<style>
{STYLE}</style>
</head>
<body>
{BODY}<script id="recording" type="application/json">"#,
        Escaped(&recording.title),
    )?;
    let mut json = serde_json::Serializer::with_formatter(io::BufWriter::new(&mut *out), NoMarkup);
    serde::Serialize::serialize(&recording, &mut json)?;
    json.into_inner().flush()?;
    writeln!(out, "</script>\n<script>\n{SCRIPT}</script>\n</body>\n</html>")
}

/// JSON without `<`, the only letter that can end a script element or open a comment in one.
struct NoMarkup;

impl serde_json::ser::Formatter for NoMarkup {
    fn write_string_fragment<W>(&mut self, out: &mut W, text: &str) -> io::Result<()>
    where
        W: ?Sized + Write,
    {
        out.write_all(text.replace('<', "\\u003c").as_bytes())
    }
}
