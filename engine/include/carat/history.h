#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "carat/chat.h"
#include "carat/export.h"

namespace carat {

/// Returns a history as a JSON array, in the form of OpenAI's `messages`. Attachments keep every
/// pixel and sample that the model reads. Throws Error if an offset is out of order or outside its
/// text.
CARAT_EXPORT std::string history_to_json(std::span<const Message> history);

/// Reads what `history_to_json` has written, or OpenAI's `messages` without attachments. Throws an
/// Error that names the field for anything else.
CARAT_EXPORT std::vector<Message> history_from_json(std::string_view json);

}  // namespace carat
