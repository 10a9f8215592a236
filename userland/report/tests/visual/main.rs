//! The SVG flame graphs, and the HTML report in headless Chromium and Firefox.

mod browser;
mod chromium;
mod driver;
mod firefox;
mod html;
mod scenes;
mod svg;
