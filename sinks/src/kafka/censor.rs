//! Makes librdkafka's texts fit for the log. They quote its settings, and whatever a broker says.

use gpuwhy_model::text::printable;

/// The most bytes of a text that are kept.
const LONGEST: usize = 400;
/// librdkafka cuts its texts short, so a secret is known by this much of its start.
const START: usize = 24;

#[derive(Clone, Default)]
pub struct Censor {
    secrets: Vec<String>,
}

impl Censor {
    pub(super) fn add(&mut self, option: &str, value: &str) {
        let is_credential = ["username", "password", "passphrase", "secret"]
            .iter()
            .any(|word| option.ends_with(word));
        // Hiding every `1`, `true` and `broker` would leave no text to read.
        let is_common = value.len() < 6 || value.parse::<f64>().is_ok() || option == "debug";
        if !value.is_empty() && (is_credential || !is_common) {
            self.secrets.push(value.to_owned());
        }
    }

    pub fn clean(&self, text: &str) -> String {
        let mut out = String::new();
        let mut hidden_until = 0;
        for (at, c) in text.char_indices().take_while(|&(at, _)| at < LONGEST) {
            if let Some(length) = self.secret_at_start_of(&text[at..]) {
                if at >= hidden_until {
                    out.push_str("***");
                }
                hidden_until = hidden_until.max(at + length);
            }
            if at >= hidden_until {
                out.push(c);
            }
        }
        printable(&out).into_owned()
    }

    fn secret_at_start_of(&self, text: &str) -> Option<usize> {
        let starts = |secret: &&String| {
            let start = &secret.as_bytes()[..secret.len().min(START)];
            text.as_bytes().starts_with(start)
        };
        self.secrets.iter().filter(starts).map(String::len).max()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_hidden_even_when_short_nested_or_cut() {
        let long = "0123456789abcdef".repeat(40);
        let mut censor = Censor::default();
        for (option, value) in [
            ("sasl.username", "bob"),
            ("sasl.password", "bob's word"),
            ("ssl.key.password", ""),
            ("client.rack", &long),
            ("batch.size", "1000000"),
        ] {
            censor.add(option, value);
        }
        assert_eq!(
            censor.clean(&format!("é\x1b bob, bob's word, 1000000, {}", &long[..99])),
            r"é\u{1b} ***, ***, 1000000, ***"
        );
        assert_eq!(censor.clean(&"x".repeat(9999)).len(), LONGEST);
    }
}
