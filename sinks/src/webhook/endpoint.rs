//! One POST with its headers and signature, and what the answer means.

use std::time::{Duration, SystemTime};

use gpuwhy_config::webhook::{self, Auth, Webhook};
use hmac::{Hmac, KeyInit, Mac};
use percent_encoding::percent_decode_str;
use reqwest::header::{CONTENT_TYPE, DATE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Response, StatusCode, Url};
use sha2::Sha256;

use super::payload::Payload;
use crate::redact::Redactor;
use crate::{OpenError, Reach, http};

/// How much of an answer is read. Reading to its end lets the connection be used again.
const LONGEST_ANSWER: usize = 16 << 10;

pub(super) struct Endpoint {
    client: Client,
    url: Url,
    headers: HeaderMap,
    signer: Option<(HeaderName, Hmac<Sha256>)>,
    redactor: Redactor,
    clock_lag: Duration,
}

/// Each text is for the log.
pub(super) enum Answer {
    Accepted,
    TooLarge(String),
    Refused(String),
    /// Worth another try, and not before this long if the peer says so.
    Later(Option<Duration>, String),
}

impl Endpoint {
    pub(super) fn open(settings: &Webhook, payload: &Payload) -> Result<Self, OpenError> {
        let client = http::client(&settings.tls, settings.timeout)?;
        let url = settings.url.reveal().map_err(OpenError::new)?;
        let mut redactor = Redactor::default();
        redactor.hide(payload.secret());
        redactor.hide(url.as_str());
        redactor.hide(&percent_decode_str(url.as_str()).decode_utf8_lossy());

        let mut request = client.post(url);
        match &settings.auth {
            Some(Auth::Bearer(token)) => request = request.bearer_auth(token.reveal()?),
            Some(Auth::Basic { username, password }) => {
                let password = password.reveal()?;
                redactor.hide(&password);
                request = request.basic_auth(username, Some(password));
            }
            None => {}
        }
        let request = request.build().map_err(|error| {
            OpenError::new(format!(
                "cannot use `url` or `auth`: {}",
                http::describe(error)
            ))
        })?;
        let mut headers = HeaderMap::new();
        // Credentials in the URL have become a header too. Those of `auth` come later, and win.
        for (name, value) in request.headers() {
            headers.insert(name, value.clone());
        }
        for (name, value) in &settings.headers {
            let value = HeaderValue::try_from(value.0.reveal()?).map_err(|_| {
                OpenError::new(format!(
                    "`headers.{}` holds a control character",
                    name.as_str()
                ))
            })?;
            headers.insert(header_name(name)?, value);
        }
        for value in headers.values_mut() {
            value.set_sensitive(true);
            redactor.hide(&String::from_utf8_lossy(value.as_bytes()));
        }
        let content_type = HeaderValue::try_from(payload.content_type()).map_err(OpenError::new)?;
        headers.insert(CONTENT_TYPE, content_type);

        let mut signer = None;
        if let Some(hmac) = &settings.hmac {
            let secret = hmac.secret.reveal()?;
            if secret.is_empty() {
                return Err(OpenError::new("`hmac.secret` is empty"));
            }
            redactor.hide(&secret);
            let key = Hmac::new_from_slice(secret.as_bytes()).map_err(OpenError::new)?;
            signer = Some((header_name(&hmac.header)?, key));
        }
        Ok(Self {
            client,
            url: request.url().clone(),
            headers,
            signer,
            redactor,
            clock_lag: Duration::ZERO,
        })
    }

    /// The most by which the peer's clock is behind ours, going by its last answer.
    pub(super) fn clock_lag(&self) -> Duration {
        self.clock_lag
    }

    pub(super) async fn post(&mut self, body: Vec<u8>) -> Answer {
        let mut request = self
            .client
            .post(self.url.clone())
            .headers(self.headers.clone());
        if let Some((header, key)) = &self.signer {
            request = request.header(header, signature(key, &body));
        }
        match request.body(body).send().await {
            Ok(response) => self.judge(response).await,
            Err(error) => Answer::Later(None, http::describe(error)),
        }
    }

    /// A POST could page someone, so it asks with HEAD. Most peers refuse that, which is an answer too.
    pub(super) async fn reach(&self) -> Reach {
        let request = self.client.head(self.url.clone());
        let status = match request.headers(self.headers.clone()).send().await {
            Ok(response) => response.status(),
            Err(error) => return Reach::Silent(http::describe(error)),
        };
        let detail = format!("the peer answers HEAD with {status}");
        match status.as_u16() {
            300..=399 | 401 | 403 | 404 | 407 | 502..=504 => Reach::Doubtful(detail),
            _ => Reach::Answers(detail),
        }
    }

    async fn judge(&mut self, response: Response) -> Answer {
        let status = response.status();
        let after = http::retry_after(response.headers());
        self.clock_lag = age(response.headers()).unwrap_or_default();
        let body = http::body(response, LONGEST_ANSWER).await;
        let detail = || match self.redactor.quote(&body) {
            quote if quote.is_empty() => format!("the peer answered {status}"),
            quote => format!("the peer answered {status}: {quote}"),
        };
        match status {
            _ if status.is_success() => Answer::Accepted,
            _ if status.is_redirection() => Answer::Refused(format!(
                "the peer answered {status}, and a redirect is not followed: set `url` to the final address"
            )),
            _ if status.is_server_error() => Answer::Later(after, detail()),
            StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => {
                Answer::Later(after, detail())
            }
            StatusCode::PAYLOAD_TOO_LARGE => Answer::TooLarge(detail()),
            _ => Answer::Refused(detail()),
        }
    }
}

fn header_name(name: &webhook::HeaderName) -> Result<HeaderName, OpenError> {
    HeaderName::try_from(name.as_str()).map_err(OpenError::new)
}

fn signature(key: &Hmac<Sha256>, body: &[u8]) -> String {
    let digest = key.clone().chain_update(body).finalize().into_bytes();
    let digits: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
    format!("sha256={digits}")
}

fn age(headers: &HeaderMap) -> Option<Duration> {
    let date = httpdate::parse_http_date(headers.get(DATE)?.to_str().ok()?).ok()?;
    SystemTime::now().duration_since(date).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_signature_is_that_of_the_second_case_in_rfc_4231() {
        let key = Hmac::new_from_slice(b"Jefe").unwrap();
        assert_eq!(
            signature(&key, b"what do ya want for nothing?"),
            "sha256=5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843"
        );
    }
}
