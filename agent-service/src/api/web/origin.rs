//! Keeping other sites out: the checks of `Host` and `Origin`, and the headers that confine the page.

use std::{net::IpAddr, sync::Arc};

use axum::{
    extract::{Request, State},
    http::{HeaderValue, StatusCode, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};
use reqwest::Url;

use super::Site;

/// xterm.js writes style sheets of its own. A style can fetch nothing, so it can give nothing away.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; \
                              img-src 'self' blob:; connect-src 'self'; base-uri 'none'; form-action 'none'; \
                              frame-ancestors 'none'; require-trusted-types-for 'script'";

const HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", CONTENT_POLICY),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-cache"),
];

/// How a request that has passed the checks reached the console.
#[derive(Clone, Copy)]
pub struct Route {
    pub port: Option<u16>,
    pub is_https: bool,
}

pub async fn check(State(site): State<Arc<Site>>, mut request: Request, next: Next) -> Response {
    let mut response = match site.route(&request) {
        Ok(route) => {
            request.extensions_mut().insert(route);
            next.run(request).await
        }
        Err(reason) => (StatusCode::FORBIDDEN, reason).into_response(),
    };
    for (name, value) in HEADERS {
        let value = HeaderValue::from_static(value);
        response.headers_mut().insert(name, value);
    }
    response
}

impl Site {
    fn route(&self, request: &Request) -> Result<Route, &'static str> {
        let headers = request.headers();
        let named = headers.get(header::HOST);
        let named = named.and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let host = named.or_else(|| request.uri().authority().cloned());
        let host = host.filter(|host| self.answers_to(host.host())).ok_or(
            "The console does not answer to this Host. The operator names it with --web-url.",
        )?;
        let public = self.url.as_ref().filter(|_| self.is_public(host.host()));
        let mut is_https = self.has_tls || public.is_some_and(|url| url.scheme() == "https");
        if let Some(origin) = headers.get(header::ORIGIN) {
            let origin = origin.to_str().ok().and_then(|text| Url::parse(text).ok());
            let origin = origin
                .filter(|origin| self.is_own(origin, &host, is_https))
                .ok_or("The console takes no request from another Origin.")?;
            is_https |= origin.scheme() == "https";
        }
        Ok(Route {
            port: host.port_u16(),
            is_https,
        })
    }

    /// Another site can point a name of its own at this address, but cannot make that name an address or `localhost`.
    fn answers_to(&self, host: &str) -> bool {
        let is_address = host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        is_address || host.eq_ignore_ascii_case("localhost") || self.is_public(host)
    }

    fn is_public(&self, host: &str) -> bool {
        let public = self.url.as_ref().and_then(Url::host_str);
        public.is_some_and(|public| public.eq_ignore_ascii_case(host))
    }

    fn is_own(&self, origin: &Url, host: &Authority, is_https: bool) -> bool {
        let scheme = if is_https { "https" } else { "http" };
        let direct = Url::parse(&format!("{scheme}://{host}")).ok();
        let mut own = direct.iter().chain(&self.url);
        own.any(|own| own.origin() == origin.origin())
    }
}
