// Moves a sequence's KV cache to and from a session file.
#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <vector>

#include "engine/kv/session_file.h"
#include "engine/runtime/loaded_model.h"

namespace carat {

/// Returns what the model's KV cache is good for.
CacheOrigin cache_origin(LoadedModel& model);

/// Writes the history, and the KV cache of as many of the first `limit` tokens as computing can go
/// on from. If it throws, the file is as it was.
void save_session(LoadedModel& model, const std::filesystem::path& path, SessionKind kind,
                  std::span<const std::byte> history, SequenceState& sequence, int limit);

/// Takes the tokens that a file's cache was computed from, and returns them as they are in this
/// process. It throws Error if they do not suit the file's history.
using ResolveTokens = std::function<std::vector<Token>(std::vector<Token>)>;

/// Makes the file's KV cache, and its tokens, the whole sequence. If it cannot be used, this leaves
/// the sequence empty and gives a notice.
void restore_cache(LoadedModel& model, SessionReader& file, SequenceState& sequence,
                   const ResolveTokens& resolve);

}  // namespace carat
