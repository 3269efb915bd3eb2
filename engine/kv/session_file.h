// The session file, whose format docs/guide/sessions.md describes:
//
//   | magic, version, kind | history | index of the KV cache | block | block | ... |
//
// Each part has a checksum of its own, so a damaged cache leaves the history readable.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "carat/tokenizer.h"
#include "engine/kv/system.h"
#include "engine/model/fingerprint.h"

namespace carat {

enum class SessionKind : std::uint32_t { chat = 1, sequence, prefix };

inline constexpr int block_tokens = 64;

/// Stands in a file for each token of an attachment, whose own are valid in one process only.
inline constexpr Token media_token = -1;

/// The keys and values of one pool's layers, for the positions from `number * block_tokens` on.
struct KvBlock {
  std::int32_t pool = 0;
  std::int32_t number = 0;

  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 misreads the comparison with 0
  auto operator<=>(const KvBlock&) const = default;
};

/// What a KV cache is good for.
struct CacheOrigin {
  Fingerprint model = {};
  gguf::TensorType type = gguf::TensorType::f16;
  std::array<std::uint32_t, 2> token_bytes = {};  ///< in a block of each pool

  bool operator==(const CacheOrigin&) const = default;
};

struct CacheIndex {
  CacheOrigin origin;
  Fingerprint mmproj = {};  ///< zero unless there are media tokens
  std::vector<Token> tokens = {};
  std::vector<std::int32_t> checkpoints = {};  ///< those that the sequence held, oldest first
  std::vector<KvBlock> blocks = {};            ///< in the order of the file

  /// The last block has only as many rows as there are tokens.
  std::size_t bytes_of(KvBlock block) const;
};

/// Returns the size of the file that `write_session` would write.
std::uint64_t session_bytes(std::size_t history_bytes, const CacheIndex& index);

/// `fill` gives each block its rows. The file is left for the caller to commit.
void write_session(AtomicFile& file, SessionKind kind, std::span<const std::byte> history,
                   const CacheIndex& index,
                   const std::function<void(KvBlock, std::span<std::byte>)>& fill);

/// Each function throws a DamagedFile that names the file, if the part that it reads is damaged. A
/// file that cannot be opened, or that is of another version, is a plain Error.
class SessionReader {
 public:
  /// Reads and checks the history.
  SessionReader(const std::filesystem::path& path, SessionKind kind);

  const std::filesystem::path& path() const { return file_.path(); }
  const std::string& history() const { return history_; }

  /// Returns the index, whose blocks all lie among its tokens and within the file.
  const CacheIndex& read_index();

  /// Returns the rows of one of the index's blocks, which are valid until the next call.
  std::span<const std::byte> read_block(int place);

  /// The checksum of the index, which covers the history and the tokens.
  std::uint64_t checksum() const { return checksum_; }

 private:
  std::string read_section(std::string_view name);
  [[noreturn]] void fail(std::string_view problem) const;

  InputFile file_;
  std::uint64_t offset_ = 0;    ///< of the next section
  std::uint64_t checksum_ = 0;  ///< of the last section, which is the seed of the next one's
  std::string history_;
  CacheIndex index_;
  std::vector<std::uint64_t> block_offsets_;
  std::vector<std::byte> block_;
};

}  // namespace carat
