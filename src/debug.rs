//! `Debug` for types that hold a caller's values, which may be secret.

/// Implements `Debug` to show a type's name, and at most one figure that is safe to print.
macro_rules! opaque_debug {
    (
        $name:ident $(<$($parameter:tt $(: $bound:path)?),*>)?
        $(, $label:ident: |$this:ident| $figure:expr)?
    ) => {
        impl$(<$($parameter $(: $bound)?),*>)? std::fmt::Debug for $name$(<$($parameter),*>)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                $(let $this = self;)?
                f.debug_struct(stringify!($name))$(.field(stringify!($label), &$figure))?.finish_non_exhaustive()
            }
        }
    };
}
