//! Methods that several builders have alike.

/// For a builder with a field `terms`.
macro_rules! terms_options {
    () => {
        /// Names the person or service behind the change.
        pub fn author(mut self, author: impl Into<String>) -> Self {
            self.terms.author = Some(author.into());
            self
        }

        /// Adds a note that the log shows with the commit.
        pub fn message(mut self, message: impl Into<String>) -> Self {
            self.terms.message = Some(message.into());
            self
        }

        /// Commits only as the very next commit after `head`, and otherwise fails with `head_moved`.
        pub fn expected_head(mut self, head: ferryline_protocol::CommitId) -> Self {
            self.terms.expected_head = Some(head);
            self
        }
    };
}

/// For a builder with a field `scope`.
macro_rules! scope_options {
    () => {
        /// Only this type, and any others that are named so. No other table is opened.
        pub fn type_name(mut self, name: impl Into<String>) -> Self {
            self.scope.types.push(name.into());
            self
        }

        /// Only nodes, or only edges.
        pub fn kind(mut self, kind: ferryline_protocol::TypeKind) -> Self {
            self.scope.kind = Some(kind);
            self
        }

        /// Compares and shows rows by this column alone, and any others that are named so.
        pub fn column(mut self, name: impl Into<String>) -> Self {
            self.scope.columns.push(name.into());
            self
        }
    };
}

pub(super) use {scope_options, terms_options};

/// The most rows, and commits, in a page, unless the caller says.
pub const PAGE_LIMIT: usize = 1000;
