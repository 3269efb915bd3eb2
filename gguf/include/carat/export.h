// carat is compiled with hidden visibility, so a shared library exports only what is marked.
#pragma once

/// Marks a public class or function that is defined in a library, or that is thrown from one.
#define CARAT_EXPORT [[gnu::visibility("default")]]

/// Marks a private type nested in an exported class, which would otherwise be exported with it.
#define CARAT_HIDDEN [[gnu::visibility("hidden")]]
