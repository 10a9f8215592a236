//! Where to push, and as whom.

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use std::{net::IpAddr, sync::Arc, time::Duration};
use ureq::{
    Agent, Proxy,
    config::Config,
    http::{HeaderMap, HeaderValue, Uri},
    tls::{Certificate, TlsConfig},
};

const PATH: &str = "/push.v1.PusherService/Push";
/// The longest that a request may take.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(20);

/// What proves to a server who pushes. It cannot be printed.
pub struct Credentials {
    header: HeaderValue,
    /// The forms in which a server might repeat the secret.
    secrets: Vec<String>,
}

impl Credentials {
    /// Reads `USER:PASSWORD`, or a bearer token, which never has a colon.
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let token = text.strip_prefix("Bearer ").map(str::trim_start);
        let (scheme, encoded, secret) = match text.split_once(':').filter(|_| token.is_none()) {
            Some((_, password)) => ("Basic", BASE64_STANDARD.encode(text), password),
            None => ("Bearer", token.unwrap_or(text).to_owned(), token.unwrap_or(text)),
        };
        ensure!(
            !text.is_empty()
                && !text.contains(char::is_control)
                && encoded.bytes().all(|byte| byte.is_ascii_graphic()),
            "the credentials must be one line of UTF-8, with USER:PASSWORD or a token"
        );
        let mut header = HeaderValue::try_from(format!("{scheme} {encoded}"))?;
        header.set_sensitive(true);
        Ok(Self { header, secrets: vec![encoded, secret.to_owned()] })
    }
}

/// A Pyroscope server.
pub struct Server {
    pub(crate) url: Uri,
    pub(crate) headers: HeaderMap,
    pub(crate) config: Config,
    secrets: Vec<String>,
}

impl Server {
    /// Checks the settings. No error quotes the URL, which may hold a password.
    pub fn new(url: &str, tenant: Option<&str>, credentials: Option<Credentials>) -> Result<Self> {
        const FORM: &str = "write the server's URL, such as https://pyroscope.example:4040";
        if url.contains(['@', '?', '#']) {
            bail!(
                "the URL may have no user, password or query, as anyone can read a command line; \
                 use --push-auth FILE or SAMPLE_PUSH_AUTH"
            );
        }
        let base = url.trim().trim_end_matches('/').trim_end_matches(PATH);
        let url: Uri = format!("{base}{PATH}").parse().ok().context(FORM)?;
        let (scheme, host) = url.scheme_str().zip(url.host()).context(FORM)?;
        ensure!(["http", "https"].contains(&scheme) && !host.is_empty(), FORM);
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
        let is_local = host == "localhost" || address.is_ok_and(|it| it.is_loopback());
        ensure!(
            scheme == "https" || is_local || credentials.is_none(),
            "over http, anyone on the way could read the credentials; use https"
        );

        let mut headers = HeaderMap::new();
        headers.insert("content-type", HeaderValue::from_static("application/proto"));
        headers.insert("content-encoding", HeaderValue::from_static("gzip"));
        if let Some(tenant) = tenant {
            let value = HeaderValue::try_from(tenant).ok().filter(|it| !it.is_empty());
            headers.insert("x-scope-orgid", value.context("a tenant is a word, such as team-a")?);
        }
        let secrets = credentials.map_or_else(Vec::new, |Credentials { header, secrets }| {
            headers.insert("authorization", header);
            secrets
        });
        let roots = (scheme == "https").then(trusted_roots).transpose()?.unwrap_or_default();
        #[allow(
            deprecated,
            reason = "the other provider is far harder to build for another system"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .root_certs(roots.into())
            .unversioned_rustls_crypto_provider(provider);
        let config = Agent::config_builder()
            .tls_config(tls.build())
            // To a proxy, such a host would mean its own machine.
            .proxy(Proxy::try_from_env().filter(|_| !is_local))
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_global(Some(TIMEOUT))
            .user_agent(concat!("sample/", env!("CARGO_PKG_VERSION")));
        Ok(Self { url, headers, config: config.build(), secrets })
    }

    /// Makes a line for the log of what the server said.
    pub(crate) fn quote(&self, text: &str) -> String {
        let secrets = self.secrets.iter().filter(|secret| !secret.is_empty());
        let text = secrets.fold(text.to_owned(), |text, secret| text.replace(secret, "[secret]"));
        Vec::from_iter(text[..text.floor_char_boundary(300)].split_whitespace()).join(" ")
    }
}

fn trusted_roots() -> Result<Vec<Certificate<'static>>> {
    let found = rustls_native_certs::load_native_certs().certs;
    ensure!(!found.is_empty(), "this system trusts no certificates; name some in SSL_CERT_FILE");
    Ok(found.iter().map(|root| Certificate::from_der(root).to_owned()).collect())
}
