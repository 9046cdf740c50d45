//! Lance's SQL expressions as Ferryline's. They differ in quotes, in the case of names, and in `_rowid`.

use std::cell::RefCell;
use std::collections::BTreeSet;

use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer, Word};
use ferryline_protocol::text::quoted;

use crate::lancedb::unsupported;
use crate::{Error, HIDDEN_KEY, Result, TypeDef};

pub const ROW_ID: &str = "_rowid";

pub struct Dialect<'a> {
    def: &'a TypeDef,
    /// What to put for each name before a dot, with that dot.
    qualifiers: &'a [(&'a str, &'a str)],
    sees_hidden_key: bool,
    /// The columns that it has met.
    named: RefCell<BTreeSet<String>>,
}

impl<'a> Dialect<'a> {
    /// For a query, which reads the table with its hidden key.
    pub fn of_queries(def: &'a TypeDef) -> Self {
        Self {
            sees_hidden_key: true,
            ..Self::of_changes(def)
        }
    }

    pub fn of_changes(def: &'a TypeDef) -> Self {
        Self {
            def,
            qualifiers: &[],
            sees_hidden_key: false,
            named: RefCell::default(),
        }
    }

    pub fn with_qualifiers(self, qualifiers: &'a [(&'a str, &'a str)]) -> Self {
        Self { qualifiers, ..self }
    }

    /// The columns that say which row is which.
    pub fn key(&self) -> Vec<&'a str> {
        match self.def.is_keyless() {
            true => vec![HIDDEN_KEY],
            false => self.def.key().map(|column| &*column.name).collect(),
        }
    }

    pub fn named(&self) -> BTreeSet<String> {
        self.named.borrow().clone()
    }

    pub fn column(&self, name: &str) -> String {
        self.named.borrow_mut().insert(name.to_owned());
        quote(name)
    }

    /// One expression, in brackets that nothing in it can close.
    pub fn translate(&self, text: &str) -> Result<String> {
        let malformed = |fault: &dyn std::fmt::Display| {
            Error::invalid(format!("{} is no SQL expression: {fault}", quoted(text)))
                .with_hint("give one expression over the table's columns")
        };
        let tokens = Tokenizer::new(&GenericDialect, text)
            .with_unescape(false)
            .tokenize()
            .map_err(|fault| malformed(&fault))?;
        let (mut sql, mut depth, mut before, mut at) = (String::from("("), 0_usize, &Token::EOF, 0);
        // The depths at which a call of `regexp_match` is open.
        let mut matches = Vec::new();
        while let Some(token) = tokens.get(at) {
            at += 1;
            let next = tokens[at..]
                .iter()
                .position(|token| !matches!(token, Token::Whitespace(_)));
            let after = next.map_or(&Token::EOF, |next| &tokens[at + next]);
            match token {
                Token::Whitespace(_) => {
                    sql.push(' ');
                    continue;
                }
                Token::Placeholder(_) | Token::SemiColon => {
                    return Err(malformed(&format_args!("it has {token}")));
                }
                Token::Word(word)
                    if *after == Token::Period
                        && let Some(qualifier) = self.qualifier(word) =>
                {
                    sql.push_str(qualifier);
                    at += next.unwrap_or(0) + 1;
                }
                // Lance takes it for a condition that is never null.
                Token::Word(word)
                    if *after == Token::LParen
                        && word.value.eq_ignore_ascii_case("regexp_match") =>
                {
                    sql.push_str("coalesce(regexp_like");
                    matches.push(depth);
                }
                Token::Word(word) => sql.push_str(&self.word(before, word, after)?),
                other => sql.push_str(&other.to_string()),
            }
            depth += usize::from(*token == Token::LParen);
            depth = depth
                .checked_sub(usize::from(*token == Token::RParen))
                .ok_or_else(|| malformed(&"a bracket is never opened"))?;
            if matches
                .pop_if(|open| *open == depth && *token == Token::RParen)
                .is_some()
            {
                sql.push_str(", false)");
            }
            before = token;
        }
        Ok(sql + ")")
    }

    fn qualifier(&self, word: &Word) -> Option<&'a str> {
        self.qualifiers
            .iter()
            .find(|(name, _)| word.value.eq_ignore_ascii_case(name))
            .map(|(_, new)| *new)
    }

    fn word(&self, before: &Token, word: &Word, after: &Token) -> Result<String> {
        let is_a_type = matches!(
            before,
            Token::DoubleColon
                | Token::Word(Word {
                    keyword: Keyword::AS,
                    ..
                })
        ) || matches!(after, Token::SingleQuotedString(_));
        Ok(match word.quote_style {
            // To Lance, that is a string. A client that means a name sends backticks.
            Some('"') => format!("'{}'", word.value.replace("\"\"", "\"").replace('\'', "''")),
            Some(_) if *before == Token::Period => quote(&word.value),
            Some(_) => self
                .name(&word.value)?
                .unwrap_or_else(|| quote(&word.value)),
            None if *before == Token::Period
                || *after == Token::LParen
                || is_a_type
                || word.keyword == Keyword::END =>
            {
                word.value.clone()
            }
            None => self
                .name(&word.value)?
                .unwrap_or_else(|| word.value.clone()),
        })
    }

    /// The SQL for a column, whatever the case of its name.
    pub fn name(&self, name: &str) -> Result<Option<String>> {
        if name != ROW_ID {
            let mut columns = self.def.columns().iter();
            return Ok(columns
                .find(|column| column.name.to_lowercase() == name.to_lowercase())
                .map(|column| self.column(&column.name)));
        }
        if self.def.is_keyless() && !self.sees_hidden_key {
            return Err(unsupported(
                "_rowid in a write, or in the filter of a search",
                "pick the rows by their columns",
            ));
        }
        Ok(Some(format!(
            "row_id({})",
            Vec::from_iter(self.key().iter().map(|name| self.column(name))).join(", ")
        )))
    }
}

pub fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Schema;

    fn translated(text: &str) -> Result<String> {
        let schema = Schema::from_toml(
            "node.T = { key = [], columns = { Age = 'int64', 'a-b' = 'string', text = 'string' } }",
        )?;
        let dialect =
            Dialect::of_queries(schema.require("T")?).with_qualifiers(&[("target", "old.")]);
        dialect.translate(text)
    }

    #[test]
    fn names_and_strings_keep_their_meaning() {
        for (lance, ours) in [
            ("age > 1 -- )", r#"("Age" > 1  )"#),
            (r#"`a-b` = "it's""#, r#"("a-b" = 'it''s')"#),
            ("'target.age' = 'it''s'", "('target.age' = 'it''s')"),
            ("TARGET . age", r#"(old. "Age")"#),
            ("CAST(text AS TEXT)", r#"(CAST("text" AS TEXT))"#),
            (
                "NOT regexp_match((text), ')')",
                r#"(NOT coalesce(regexp_like(("text"), ')'), false))"#,
            ),
            ("_rowid IN (1)", r#"(row_id("_ferryline_key") IN (1))"#),
        ] {
            assert_eq!(translated(lance).unwrap(), ours);
        }
    }

    #[test]
    fn nothing_gets_out_of_the_brackets() {
        for text in [
            "true) UNION SELECT (1",
            "true; SELECT 1",
            "age = $1",
            "'open",
            "/* open",
        ] {
            assert!(translated(text).is_err(), "{text}");
        }
    }
}
