//! Text as the tokens that an index holds and a search looks for. They are part of the format.
//!
//! A text is first *folded* here, and then split and stemmed by the analyzer of Lance's that the index
//! names. Scripts that put no spaces between words are split into characters, and a word of theirs is
//! looked for as a phrase. So it is found even where a dictionary would have split the text elsewhere.

use ferryline_protocol::Language;
use lance_index::scalar::InvertedIndexParams;
use lance_index::scalar::inverted::document_tokenizer::LanceTokenizer;
use lance_tokenizer::IcuTokenizer;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use crate::error::{Error, Result};

pub fn analyzer_params(language: Option<Language>) -> Result<InvertedIndexParams> {
    let params = InvertedIndexParams::default()
        .with_position(true)
        .max_token_length(None)
        .remove_stop_words(false);
    let params = params.stem(language.is_some()).num_workers(1);
    match language {
        Some(language) => params
            .language(&format!("{language:?}"))
            .map_err(Error::internal),
        None => Ok(params),
    }
}

pub struct Analyzer(Box<dyn LanceTokenizer>);

impl Analyzer {
    pub fn new(language: Option<Language>) -> Result<Self> {
        analyzer_params(language)?
            .build()
            .map(Self)
            .map_err(Error::internal)
    }

    pub fn each_token(&mut self, text: &str, mut visit: impl FnMut(&str)) {
        let folded = folded(text);
        let mut tokens = self.0.token_stream_for_doc(&folded);
        while let Some(token) = tokens.next() {
            visit(&token.text);
        }
    }

    pub fn tokens(&mut self, text: &str) -> Vec<String> {
        let mut tokens = Vec::new();
        self.each_token(text, |token| tokens.push(token.to_owned()));
        tokens
    }
}

/// The words of a query. Each is one token, or in some scripts several.
pub fn words_of(query: &str) -> Vec<String> {
    let (plain, mut by_dictionary, mut words) = (
        String::from_iter(without_accents(query)),
        IcuTokenizer::default().analyzer(),
        Vec::new(),
    );
    for run in plain.split(|c: char| !c.is_alphanumeric() && !is_combining_mark(c)) {
        if run.chars().any(stands_alone) {
            by_dictionary
                .token_stream(run)
                .process(&mut |token| words.push(token.text.clone()));
        } else {
            words.push(run.to_owned());
        }
    }
    words
}

/// One spelling for all cases, accents and Unicode forms, with spaces around what stands alone.
pub fn folded(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    let mut folded = String::with_capacity(text.len());
    for c in without_accents(text) {
        match stands_alone(c) {
            true => folded.extend([' ', c, ' ']),
            false => folded.push(c),
        }
    }
    folded
}

fn without_accents(text: &str) -> impl Iterator<Item = char> {
    // Through upper case, so that the two sigmas and the two dotless forms of i each become one letter.
    let lower = text
        .nfkd()
        .flat_map(char::to_lowercase)
        .filter(|c| *c != IOTA_BELOW);
    let caseless = lower
        .flat_map(char::to_uppercase)
        .flat_map(char::to_lowercase);
    let mut before = ' ';
    // й is a letter of its own, on which the stems of Russian depend.
    caseless
        .filter(move |c| {
            (std::mem::replace(&mut before, *c), *c) == ('и', BREVE) || !is_optional(*c)
        })
        .nfc()
}

const BREVE: char = '\u{306}';
/// An accent whose upper case is a letter.
const IOTA_BELOW: char = '\u{345}';

/// Accents, the vowel points of Hebrew and Arabic, and what only shapes or breaks a word. The marks of
/// other scripts are as good as letters.
fn is_optional(c: char) -> bool {
    match c {
        '\u{590}'..='\u{6FF}' => is_combining_mark(c) || c == '\u{640}',
        _ => {
            matches!(c, '\u{AD}' | '\u{300}'..='\u{36F}' | '\u{1AB0}'..='\u{1AFF}' | '\u{1DC0}'..='\u{1DFF}' | '\u{200D}' | '\u{2060}' | '\u{20D0}'..='\u{20FF}' | '\u{FE00}'..='\u{FE0F}' | '\u{FE20}'..='\u{FE2F}' | '\u{E0100}'..='\u{E01EF}')
        }
    }
}

/// Whether it is of a script whose words are not set apart by spaces. Korean's take endings without one.
fn stands_alone(c: char) -> bool {
    matches!(c,
        '\u{E00}'..='\u{109F}' // Thai, Lao, Tibetan and Myanmar
        | '\u{1780}'..='\u{17FF}' // Khmer
        | '\u{1950}'..='\u{1AAF}' // The Tai scripts and Buginese
        | '\u{1B00}'..='\u{1B7F}' // Balinese
        | '\u{2E80}'..='\u{A4CF}' // Han, kana, Bopomofo and Yi
        | '\u{A980}'..='\u{AADF}' // Javanese, Cham and more of Myanmar and Tai
        | '\u{AC00}'..='\u{D7FF}' // Hangul
        | '\u{F900}'..='\u{FAFF}' | '\u{20000}'..='\u{3FFFF}' // More of Han
    )
}
