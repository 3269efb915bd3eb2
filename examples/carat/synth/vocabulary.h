#pragma once

#include "carat/gguf.h"

namespace carat::synthetic {

/// Sets the `tokenizer.` keys. Markers, newlines and bytes have their real ids; the other tokens
/// are the printable ASCII characters and every short run of lower-case letters that fits.
void set_vocabulary(gguf::Writer& writer, int size);

}  // namespace carat::synthetic
