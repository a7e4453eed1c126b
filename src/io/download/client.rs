//! The HTTP client. It trusts the system's roots, or those of `SSL_CERT_FILE`, and obeys the usual
//! proxy variables.

use std::time::Duration;

use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Proxy};

/// How long a host may stay silent.
const PATIENCE: Duration = Duration::from_secs(30);

/// The environment's proxy. Its exceptions are listed anew, since `ureq` keeps the spaces in
/// `no_proxy` and, unlike curl and Python, does not take a domain to include its hosts.
fn proxy() -> Result<Option<Proxy>, ureq::Error> {
    let Some(found) = Proxy::try_from_env() else { return Ok(None) };
    let mut proxy = Proxy::builder(found.protocol()).host(found.host()).port(found.port());
    proxy = found.username().into_iter().fold(proxy, |own, name| own.username(name));
    proxy = found.password().into_iter().fold(proxy, |own, word| own.password(word));
    let exceptions =
        ["NO_PROXY", "no_proxy"].map(|name| std::env::var(name).unwrap_or_default()).join(",");
    for host in exceptions.split([',', ' ', '\t']).filter(|host| !host.is_empty()) {
        proxy = proxy.no_proxy(host).no_proxy(&format!(".{host}"));
    }
    proxy.build().map(Some)
}

pub(super) fn agent() -> Result<Agent, ureq::Error> {
    #[allow(deprecated, reason = "its successor needs minutes to build, and the data is public")]
    let provider = rustls::crypto::ring::default_provider();
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(provider.into())
        .root_certs(RootCerts::PlatformVerifier);
    let config = Agent::config_builder().tls_config(tls.build()).proxy(proxy()?);
    Ok(config.timeout_connect(Some(PATIENCE)).timeout_per_read(Some(PATIENCE)).build().new_agent())
}
