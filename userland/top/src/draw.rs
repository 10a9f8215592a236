//! The screen: tabs, the opening, a view or a page, and a line of keys.

use crate::{
    app::{App, Field},
    pages::Page,
    sheet::View,
};
use ratatui::{
    Frame,
    layout::{Constraint, Layout, Rect},
    style::{Color, Style, Stylize},
    text::{Line, Span, Text},
    widgets::{List, ListState, Row, Table, TableState},
};
use sample_report::wrap;
use std::env;

const KEYS: &str = "? help  Enter open  p t j filter  o sort  Space pause  s save  q quit";
const PAGE_KEYS: &str = "Esc back  Up Down PgUp PgDn scroll  q quit";
/// The lines below a table that tell all of the selected row.
const NOTE_LINES: u16 = 3;

pub fn draw(app: &mut App, frame: &mut Frame<'_>) {
    let [tabs, body, foot] =
        Layout::vertical([Constraint::Length(1), Constraint::Fill(1), Constraint::Length(1)])
            .areas(frame.area());
    frame.render_widget(tab_line(app), tabs);
    frame.render_widget(foot_line(app), foot);
    app.height = body.height.into();
    if let Some(page) = &mut app.page {
        return draw_page(page, frame, body);
    }
    let width = usize::from(body.width);
    let mut opening =
        Vec::from_iter(app.sheet.opening.iter().flat_map(|it| wrap("", it, 2, width)));
    if opening.is_empty() {
        opening.push("Waiting for the first samples.".into());
    }
    let height = (opening.len() as u16 + 1).min(body.height / 3);
    let [head, rest] =
        Layout::vertical([Constraint::Length(height), Constraint::Fill(1)]).areas(body);
    frame.render_widget(Text::from_iter(opening), head);
    match app.view {
        View::Findings => draw_findings(app, frame, rest),
        View::Threads | View::Functions => draw_table(app, frame, rest),
    }
}

/// A colour, unless the user wants none.
fn colour(colour: Color) -> Style {
    let is_plain = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    if is_plain { Style::new() } else { Style::new().fg(colour) }
}

fn tab_line(app: &App) -> Line<'static> {
    let mut spans = Vec::from_iter(View::ALL.map(|view| {
        let tab = Span::raw(format!(" {} {} ", view as usize + 1, view.title()));
        if view == app.view { tab.reversed() } else { tab }
    }));
    let mut mark = |text: String| spans.push(Span::styled(text, colour(Color::Yellow).bold()));
    if app.has_ended {
        mark(" ENDED".into());
    }
    if app.is_paused {
        mark(" PAUSED".into());
    }
    for (field, word) in Field::ALL.iter().zip(&app.wanted).filter(|(_, word)| !word.is_empty()) {
        mark(format!(" {}={word}", field.name()));
    }
    let order = app.view.orders().get(app.orders[app.view as usize]);
    spans.extend(order.map(|order| Span::raw(format!(" by {order}"))));
    Line::from(spans)
}

fn foot_line(app: &App) -> Line<'static> {
    match &app.prompt {
        Some((field, text)) => {
            let question = format!("Keep {} (id or name; empty for all): {text}", field.name());
            Line::from(vec![question.into(), " ".reversed()])
        }
        None if !app.status.is_empty() => Line::from(app.status.clone()).bold(),
        None if app.page.is_some() => Line::styled(PAGE_KEYS, colour(Color::Cyan)),
        None => {
            let notes = match app.notes {
                0 => String::new(),
                1 => "  1 note".into(),
                count => format!("  {count} notes"),
            };
            let notes = Span::styled(notes, colour(Color::Yellow).bold());
            Line::from(vec![Span::styled(KEYS, colour(Color::Cyan)), notes])
        }
    }
}

fn draw_findings(app: &mut App, frame: &mut Frame<'_>, area: Rect) {
    let items = app.sheet.findings.iter().enumerate().map(|(place, account)| {
        let [headline, details] = account.lines(place + 1, area.width.into());
        let style = if account.is_trouble() { colour(Color::Red) } else { Style::new() };
        let style = if place == app.selected { style.reversed() } else { style.bold() };
        let headline = headline.into_iter().map(|line| Line::styled(line, style));
        let lines = headline.chain(details.into_iter().map(Line::raw)).chain([Line::default()]);
        // A list leaves out an item that is taller than itself.
        Text::from_iter(lines.take(area.height.into()))
    });
    let mut state = ListState::default().with_offset(app.offset).with_selected(Some(app.selected));
    frame.render_stateful_widget(List::new(items), area, &mut state);
    app.offset = state.offset();
}

fn draw_table(app: &mut App, frame: &mut Frame<'_>, area: Rect) {
    let [area, below] =
        Layout::vertical([Constraint::Fill(1), Constraint::Length(NOTE_LINES)]).areas(area);
    let columns = app.view.columns();
    let row = |cells: Vec<&str>| {
        Row::new(cells.into_iter().zip(&columns).map(|(text, column)| {
            let line = Line::raw(text.to_owned());
            if column.is_figure { line.right_aligned() } else { line }
        }))
    };
    // Only the rows in sight are made, as there can be 100,000.
    app.height = usize::from(area.height).saturating_sub(1).max(1);
    app.offset = app.offset.clamp((app.selected + 1).saturating_sub(app.height), app.selected);
    let rows = app.sheet.rows.iter().skip(app.offset).take(app.height);
    let rows = rows.map(|it| row(it.cells.iter().map(String::as_str).collect()));
    let widths = columns.iter().map(|column| match column.width {
        0 => Constraint::Fill(1),
        width => Constraint::Length(width),
    });
    let table = Table::new(rows, widths)
        .header(row(columns.iter().map(|column| column.title).collect()).bold())
        .row_highlight_style(Style::new().reversed());
    let mut state = TableState::default().with_selected(app.selected - app.offset);
    frame.render_stateful_widget(table, area, &mut state);
    if let Some(selected) = app.sheet.rows.get(app.selected) {
        let note = wrap("> ", &selected.note, 2, below.width.into());
        frame.render_widget(Text::from_iter(note), below);
    }
}

fn draw_page(page: &mut Page, frame: &mut Frame<'_>, area: Rect) {
    let lines = Vec::from_iter(page.lines.iter().flat_map(|line| {
        let style = if line.is_heading { Style::new().bold() } else { Style::new() };
        let parts = wrap(&" ".repeat(line.indent), &line.text, line.indent + 2, area.width.into());
        parts.into_iter().map(move |part| Line::styled(part, style))
    }));
    page.scroll = page.scroll.min(lines.len().saturating_sub(area.height.into()));
    frame.render_widget(Text::from_iter(lines.into_iter().skip(page.scroll)), area);
}
