//! Tokens that say what they are: providers' prefixes, and JWTs.

use std::ops::{Range, RangeInclusive};
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind, Input, MatchKind};

use crate::bytes::{Set, head, skip, starts_word};
use crate::kind::{Kind, Span};
use crate::line::Aim;
use crate::values;

/// How much of a token's body is judged.
const JUDGED: usize = 64;
/// Providers lengthen their tokens, so most have no greatest length.
const ANY: usize = usize::MAX;

const PLAIN: &Set = &Set::alphanumeric_and(b"");
const SNAKE: &Set = &Set::alphanumeric_and(b"_");
const URL_SAFE: &Set = &Set::alphanumeric_and(b"_-");
const DOTTED: &Set = &Set::alphanumeric_and(b"_-.");

pub(crate) struct Provider {
    pub kind: Kind,
    /// With a space between each two.
    prefixes: &'static str,
    body: &'static Set,
    /// Of the body. The greatest is `ANY`, or less than `JUDGED`.
    length: RangeInclusive<usize>,
}

const fn row(
    name: &'static str,
    prefixes: &'static str,
    body: &'static Set,
    length: RangeInclusive<usize>,
) -> Provider {
    Provider { kind: Kind::provider(name), prefixes, body, length }
}

pub(crate) static PROVIDERS: &[Provider] = &[
    row("age-key", "AGE-SECRET-KEY-1", PLAIN, 50..=ANY),
    row("anthropic-key", "sk-ant-", URL_SAFE, 20..=ANY),
    row("atlassian-token", "ATATT3", URL_SAFE, 60..=ANY),
    row("aws-key", "AKIA ASIA ABIA ACCA", PLAIN, 16..=16),
    row("digitalocean-token", "dop_v1_ doo_v1_ dor_v1_", PLAIN, 40..=ANY),
    row("docker-token", "dckr_pat_ dckr_oat_", URL_SAFE, 24..=ANY),
    row("github-token", "ghp_ gho_ ghu_ ghr_ github_pat_", SNAKE, 30..=ANY),
    row("github-token", "ghs_", DOTTED, 30..=ANY),
    row("gitlab-token", "glpat- gloas- gldt- glrt- glcbt- glptt- glft- glimt- glagent-", DOTTED, 20..=ANY),
    row("google-key", "AIza", URL_SAFE, 35..=35),
    row("google-token", "GOCSPX- ya29.", DOTTED, 24..=ANY),
    row("grafana-token", "glsa_", SNAKE, 32..=ANY),
    row("groq-key", "gsk_", PLAIN, 40..=ANY),
    row("huggingface-token", "hf_", PLAIN, 30..=ANY),
    row("linear-key", "lin_api_", PLAIN, 32..=ANY),
    row("npm-token", "npm_", PLAIN, 36..=ANY),
    row("openai-key", "sk-proj- sk-svcacct- sk-admin-", URL_SAFE, 20..=ANY),
    row("openai-key", "sk-", PLAIN, 32..=ANY),
    row("openrouter-key", "sk-or-v1-", PLAIN, 40..=ANY),
    row("perplexity-key", "pplx-", PLAIN, 40..=ANY),
    row("pypi-token", "pypi-Ag", URL_SAFE, 50..=ANY),
    row("replicate-token", "r8_", PLAIN, 37..=40),
    row("sendgrid-key", "SG.", DOTTED, 60..=ANY),
    row("shopify-token", "shpat_ shpca_ shppa_ shpss_", PLAIN, 32..=ANY),
    row(
        "slack-token",
        "xoxa- xoxb- xoxc- xoxe- xoxp- xoxr- xoxs- xoxe.xoxb- xoxe.xoxp- xapp- xwfp-",
        URL_SAFE,
        20..=ANY,
    ),
    row("stripe-key", "sk_live_ sk_test_ rk_live_ rk_test_ whsec_", PLAIN, 16..=ANY),
    row("tailscale-key", "tskey-", URL_SAFE, 30..=ANY),
    row("vault-token", "hvs. hvb. hvr.", URL_SAFE, 24..=ANY),
    row("xai-key", "xai-", PLAIN, 40..=ANY),
];

/// `{"` and a letter in base64, with which a JWT's header starts.
const JWT: &str = "eyJ";

/// The searcher, and the provider of each of its patterns but the last, which is [`JWT`].
static PREFIXES: LazyLock<(AhoCorasick, Vec<&Provider>)> = LazyLock::new(|| {
    let rows = PROVIDERS.iter().flat_map(|provider| provider.prefixes.split(' ').map(move |prefix| (prefix, provider)));
    let (prefixes, providers): (Vec<_>, _) = rows.unzip();
    let mut builder = AhoCorasick::builder();
    builder.match_kind(MatchKind::LeftmostLongest).kind(Some(AhoCorasickKind::DFA));
    (builder.build(prefixes.into_iter().chain([JWT])).expect("a few short words"), providers)
});

pub(crate) fn find(text: &[u8], run: Range<usize>, aim: Aim, spans: &mut Vec<Span>) {
    let (searcher, providers) = &*PREFIXES;
    let (mut from, mut jwts_from) = (run.start, 0);
    while let Some(prefix) = searcher.find(Input::new(text).range(from..run.end)) {
        from = prefix.start() + 1;
        let span = match providers.get(prefix.pattern().as_usize()) {
            _ if !starts_word(text, prefix.start()) => None,
            Some(provider) => provider.end(text, prefix.end(), aim).map(|end| provider.kind.at(prefix.start()..end)),
            None if prefix.start() < jwts_from => None,
            None => {
                let token = prefix.start()..end_of_run(text, prefix.start(), DOTTED);
                jwts_from = token.end;
                is_jwt(&text[token.clone()], aim).then(|| Kind::JWT.at(token))
            }
        };
        if let Some(span) = span {
            from = span.range.end;
            spans.push(span);
        }
    }
}

impl Provider {
    fn end(&self, text: &[u8], start: usize, aim: Aim) -> Option<usize> {
        let body = &text[start..skip(text, start, JUDGED, |byte| self.body.has(byte))];
        let fits = self.length.contains(&body.len())
            && (self.kind.name() != "aws-key" || !body.iter().any(u8::is_ascii_lowercase))
            && !values::is_phrase(body)
            && (aim == Aim::Redact || !values::is_sample_token(body));
        fits.then(|| end_of_run(text, start, self.body))
    }
}

/// The full stop of a sentence is no part of a token.
fn end_of_run(text: &[u8], start: usize, class: &Set) -> usize {
    let run = &text[start..class.end(text, start)];
    start + run.iter().rposition(|&byte| byte != b'.').map_or(0, |last| last + 1)
}

/// A token with no signature grants nothing, but its claims have no place in a log either.
fn is_jwt(token: &[u8], aim: Aim) -> bool {
    let mut parts = token.split(|&byte| byte == b'.');
    let [header, claims, signature] = [(); 3].map(|()| parts.next().unwrap_or_default());
    let is_signed = signature.len() >= 16;
    header.len() >= 12
        && match aim {
            Aim::Redact => is_signed || claims.starts_with(JWT.as_bytes()),
            Aim::Scan => is_signed && !values::is_sample_token(head(signature, JUDGED)),
        }
}
