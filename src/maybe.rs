//! Passing on to a builder the options that a command or a request may leave out.

pub trait Maybe: Sized {
    /// Calls the builder's method `set` with the value, if there is one. `value` is an `Option`, or a
    /// reference to one.
    fn maybe<T>(
        self,
        value: impl IntoIterator<Item = T>,
        set: impl FnMut(Self, T) -> Self,
    ) -> Self {
        value.into_iter().fold(self, set)
    }
}

impl<Builder> Maybe for Builder {}
