//! The SVG flame graphs, and the HTML report in headless Chromium.

mod browser;
mod html;
mod scenes;
mod svg;
