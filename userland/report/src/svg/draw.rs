//! Lays out a weighted tree as boxes, and writes them as SVG.

use super::tree::Visit;
use std::{
    fmt::{self, Display},
    io::{self, Write},
};

const WIDTH: f64 = 1200.0;
const MARGIN: f64 = 12.0;
const ROW: usize = 18;
const LINE: usize = 17;
/// The advance of a monospace letter in a box.
const LETTER: f64 = 6.7;
/// A narrower box is left out, with all that it calls. Its parent still counts it.
const NARROWEST: f64 = 1.0;
/// Past this many boxes the narrowest are left out too, up to those of [`ALWAYS_DRAWN`] pixels.
const MOST_BOXES: usize = 10_000;
const ALWAYS_DRAWN: f64 = 12.0;
/// The most letters of a name in a tooltip, which every box repeats.
const LONGEST_NAME: usize = 1000;

/// The text around the boxes.
pub(super) struct Frame<'a> {
    pub title: &'a str,
    pub notes: &'a [String],
    pub legend: &'a [(Colour, &'a str)],
}

/// How one box looks, and what its tooltip says.
pub(super) struct Look<'a> {
    pub name: &'a str,
    pub figures: String,
    pub class: &'static str,
    pub colour: Colour,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Colour(pub [u8; 3]);

impl Display for Colour {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [red, green, blue] = self.0;
        write!(out, "#{red:02x}{green:02x}{blue:02x}")
    }
}

/// Text as it must be written in XML or HTML. It must already be printable.
pub(crate) struct Escaped<'a>(pub &'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|letter| match letter {
            '&' => out.write_str("&amp;"),
            '<' => out.write_str("&lt;"),
            '>' => out.write_str("&gt;"),
            '"' => out.write_str("&quot;"),
            _ => fmt::Write::write_char(out, letter),
        })
    }
}

/// Draws `visits`, a tree in preorder, with the root at the top: one deep stack would
/// otherwise push all the rest off the first screen. `widths` goes by node.
pub(super) fn draw<'a, Label: Copy>(
    frame: &Frame<'_>,
    visits: &[Visit<Label>],
    widths: &[f64],
    look: impl Fn(Visit<Label>) -> Look<'a>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let boxes = place(visits, widths);
    let rows = boxes.iter().map(|(visit, ..)| visit.depth + 1).max().unwrap_or(1);
    let mut notes = frame.notes.to_vec();
    if !boxes.is_empty() && boxes.len() < visits.iter().filter(|v| widths[v.node] > 0.0).count() {
        notes.push(
            "Calls too narrow to see are left out. They still count in their callers.".into(),
        );
    }
    let frame = &Frame { notes: &notes, ..*frame };
    let legend_y = 46 + frame.notes.len() * LINE + 4;
    let top = legend_y + 12;
    let bottom = top + rows * ROW;
    write_frame(frame, legend_y, bottom, out)?;
    if boxes.is_empty() {
        writeln!(out, r#"<text x="{MARGIN}" y="{bottom}">No samples</text>"#)?;
    }
    writeln!(
        out,
        r#"<g id="boxes" data-letter="{LETTER}" font-family="monospace" font-size="11">"#
    )?;
    for (visit, x, width) in boxes {
        let Look { name, figures, class, colour } = look(visit);
        let y = top + visit.depth * ROW;
        let (whole, label) = (shorten(name, LONGEST_NAME), shorten(name, letters_in(width)));
        writeln!(
            out,
            r#"<g class="{class}"><title>{} ({})</title><rect x="{x:.3}" y="{y}" width="{width:.3}" height="{}" rx="2" fill="{colour}"/><text x="{:.1}" y="{}">{}</text></g>"#,
            Escaped(&whole),
            Escaped(&figures),
            ROW - 1,
            x + 4.0,
            y + 12,
            Escaped(&label),
        )?;
    }
    let script = include_str!("flame.js");
    writeln!(out, "</g>\n<script><![CDATA[\n{script}]]></script>\n</svg>")
}

/// The left edge and the width of each box that is wide enough.
fn place<Label: Copy>(visits: &[Visit<Label>], widths: &[f64]) -> Vec<(Visit<Label>, f64, f64)> {
    let scale = if widths[0] > 0.0 { (WIDTH - 2.0 * MARGIN) / widths[0] } else { 0.0 };
    let mut next_x = vec![MARGIN];
    let placed = visits.iter().map(|&visit| {
        let (x, width) = (next_x[visit.depth], widths[visit.node] * scale);
        next_x.truncate(visit.depth);
        next_x.extend([x + width, x]);
        (visit, x, width)
    });
    let mut boxes = Vec::from_iter(placed.filter(|&(.., width)| width >= NARROWEST));
    if boxes.len() > MOST_BOXES {
        let mut widths = Vec::from_iter(boxes.iter().map(|&(.., width)| width));
        let too_narrow = *widths.select_nth_unstable_by(MOST_BOXES, |a, b| b.total_cmp(a)).1;
        boxes.retain(|&(.., width)| width > too_narrow || width >= ALWAYS_DRAWN);
    }
    boxes
}

fn write_frame(
    frame: &Frame<'_>,
    legend_y: usize,
    bottom: usize,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (height, right) = (bottom + 12, WIDTH - MARGIN);
    let (style, title) = (include_str!("flame.css"), shorten(frame.title, 80));
    writeln!(
        out,
        r##"<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12" fill="#1b2029">
<style>
{style}</style>
<rect width="100%" height="100%" fill="#ffffff"/>
<text x="{MARGIN}" y="26" font-size="16" font-weight="bold">{}</text>
<text id="search" class="control" x="{right}" y="26"/>
<text id="hint" class="note" text-anchor="end" x="{right}" y="{legend_y}"/>"##,
        Escaped(&title),
    )?;
    for (line, note) in frame.notes.iter().enumerate() {
        let y = 46 + line * LINE;
        writeln!(out, r#"<text class="note" x="{MARGIN}" y="{y}">{}</text>"#, Escaped(note))?;
    }
    let mut x = MARGIN;
    for (colour, label) in frame.legend {
        writeln!(
            out,
            r#"<rect x="{x:.0}" y="{}" width="10" height="10" rx="2" fill="{colour}"/><text class="note" x="{:.0}" y="{legend_y}">{}</text>"#,
            legend_y - 9,
            x + 15.0,
            Escaped(label),
        )?;
        x += 36.0 + label.len() as f64 * 6.6;
    }
    Ok(())
}

fn letters_in(width: f64) -> usize {
    ((width - 7.0) / LETTER) as usize
}

/// Cuts text to so many columns. Under three, a cut label would say nothing and is left out.
fn shorten(text: &str, columns: usize) -> String {
    let columns_of = |letter: char| if letter < '\u{2e80}' { 1 } else { 2 };
    if text.chars().take(columns + 1).map(columns_of).sum::<usize>() <= columns {
        return text.to_owned();
    }
    let mut used = 1;
    let kept = text.chars().take_while(|&letter| {
        used += columns_of(letter);
        used <= columns
    });
    if columns < 3 { String::new() } else { kept.chain(['\u{2026}']).collect() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_are_cut_between_letters() {
        for (text, columns, label) in [
            ("Vec<T>", 6, "Vec<T>"),
            ("Vec<T>", 5, "Vec<…"),
            ("Vec<T>", 2, ""),
            ("f", 1, "f"),
            ("äöüäöü", 4, "äöü…"),
            ("関数の名前", 6, "関数…"),
        ] {
            assert_eq!(shorten(text, columns), label);
        }
    }
}
