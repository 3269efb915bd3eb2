#include "engine/kv/session_file.h"

#include <fmt/format.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "carat/error.h"

namespace carat {
namespace {

static_assert(std::endian::native == std::endian::little, "numbers are written as they lie");

struct SessionHeader {
  std::array<char, 8> magic = {'C', 'A', 'R', 'A', 'T', 'S', 'E', 'S'};
  std::uint32_t version = 1;
  SessionKind kind = {};
};

/// The index begins with this, and the three lists follow it.
struct IndexHeader {
  Fingerprint model;
  Fingerprint mmproj;
  gguf::TensorType type;
  std::array<std::uint32_t, 2> token_bytes;
  std::uint32_t num_tokens;
  std::uint32_t num_checkpoints;
  std::uint32_t num_blocks;

  std::uint64_t index_bytes() const {
    return sizeof(IndexHeader) + sizeof(Token) * num_tokens +
           sizeof(std::int32_t) * num_checkpoints + sizeof(KvBlock) * num_blocks;
  }
};

static_assert(sizeof(SessionHeader) == 16 && sizeof(IndexHeader) == 56 && sizeof(KvBlock) == 8);

using Checksum = std::uint64_t;
constexpr std::size_t section_overhead = sizeof(std::uint64_t) + sizeof(Checksum);
constexpr std::uint32_t max_saved_tokens = 1 << 30;

template <typename T>
std::span<const std::byte> bytes_in(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

template <typename T>
T read_at(const InputFile& file, std::uint64_t offset) {
  T value = {};
  file.read(offset, std::as_writable_bytes(std::span(&value, 1)));
  return value;
}

Checksum checksum_of(std::span<const std::byte> bytes, std::uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

IndexHeader header_of(const CacheIndex& index) {
  const auto count = [](const auto& list) { return static_cast<std::uint32_t>(list.size()); };
  return {index.origin.model,       index.mmproj,        index.origin.type,
          index.origin.token_bytes, count(index.tokens), count(index.checkpoints),
          count(index.blocks)};
}

Checksum write_section(AtomicFile& file, std::span<const std::byte> bytes, std::uint64_t seed) {
  const Checksum checksum = checksum_of(bytes, seed);
  file.write(bytes_in(std::uint64_t{bytes.size()}));
  file.write(bytes);
  file.write(bytes_in(checksum));
  return checksum;
}

std::string_view kind_name(SessionKind kind) {
  if (kind == SessionKind::chat) return "a saved chat";
  if (kind == SessionKind::sequence) return "a saved sequence";
  return kind == SessionKind::prefix ? "a cached prefix" : "an unknown kind of session";
}

}  // namespace

std::size_t CacheIndex::bytes_of(KvBlock block) const {
  const std::size_t left = tokens.size() - static_cast<std::size_t>(block.number) * block_tokens;
  return std::min<std::size_t>(left, block_tokens) * origin.token_bytes[block.pool];
}

std::uint64_t session_bytes(std::size_t history_bytes, const CacheIndex& index) {
  std::uint64_t bytes =
      sizeof(SessionHeader) + 2 * section_overhead + history_bytes + header_of(index).index_bytes();
  for (const KvBlock block : index.blocks) bytes += index.bytes_of(block) + sizeof(Checksum);
  return bytes;
}

void write_session(AtomicFile& file, SessionKind kind, std::span<const std::byte> history,
                   const CacheIndex& index,
                   const std::function<void(KvBlock, std::span<std::byte>)>& fill) {
  file.write(bytes_in(SessionHeader{.kind = kind}));
  Checksum seed = write_section(file, history, static_cast<std::uint32_t>(kind));

  const IndexHeader header = header_of(index);
  std::vector<std::byte> bytes;
  for (const std::span<const std::byte> part :
       {bytes_in(header), std::as_bytes(std::span(index.tokens)),
        std::as_bytes(std::span(index.checkpoints)), std::as_bytes(std::span(index.blocks))}) {
    bytes.insert(bytes.end(), part.begin(), part.end());
  }
  seed = write_section(file, bytes, seed);

  for (const KvBlock block : index.blocks) {
    bytes.resize(index.bytes_of(block));
    fill(block, bytes);
    file.write(bytes);
    file.write(bytes_in(checksum_of(bytes, seed++)));
  }
}

SessionReader::SessionReader(const std::filesystem::path& path, SessionKind kind)
    : file_(path), offset_(sizeof(SessionHeader)), checksum_(static_cast<std::uint32_t>(kind)) {
  if (file_.size() < offset_)
    fail(fmt::format("expected a session file, found only {} bytes", file_.size()));
  const auto header = read_at<SessionHeader>(file_, 0);
  const SessionHeader expected;
  if (header.magic != expected.magic) fail("not a session file: it does not begin with CARATSES");
  if (header.version != expected.version) {
    throw Error(fmt::format("{}: expected version {} of the session format, found {}",
                            path.string(), expected.version, header.version));
  }
  if (header.kind != kind)
    fail(fmt::format("expected {}, found {}", kind_name(kind), kind_name(header.kind)));
  history_ = read_section("the history");
}

const CacheIndex& SessionReader::read_index() {
  const std::string section = read_section("the KV cache");
  IndexHeader header = {};
  std::memcpy(&header, section.data(), std::min(section.size(), sizeof header));
  if (section.size() != header.index_bytes() || header.num_tokens > max_saved_tokens)
    fail("the KV cache is damaged: its index has the wrong size");

  index_ = {{header.model, header.type, header.token_bytes}, header.mmproj};
  const char* next = section.data() + sizeof header;
  const auto take = [&]<typename T>(std::vector<T>& list, std::size_t count) {
    list.resize(count);
    std::copy_n(next, count * sizeof(T), reinterpret_cast<char*>(list.data()));
    next += count * sizeof(T);
  };
  take(index_.tokens, header.num_tokens);
  take(index_.checkpoints, header.num_checkpoints);
  take(index_.blocks, header.num_blocks);

  const auto is_outside = [&](std::int64_t position) {
    return position < 0 || position > header.num_tokens;
  };
  if (std::ranges::any_of(index_.checkpoints, is_outside))
    fail("the KV cache is damaged: a checkpoint lies outside its tokens");
  for (const KvBlock block : index_.blocks) {
    if ((block.pool != global_pool && block.pool != sliding_pool) ||
        is_outside(std::int64_t{block.number} * block_tokens + 1)) {
      fail("the KV cache is damaged: a block lies outside its tokens");
    }
    block_offsets_.push_back(offset_);
    offset_ += index_.bytes_of(block) + sizeof(Checksum);
    if (offset_ > file_.size()) fail("the KV cache is damaged: the file is cut short");
  }
  return index_;
}

std::span<const std::byte> SessionReader::read_block(int place) {
  block_.resize(index_.bytes_of(index_.blocks.at(place)));
  file_.read(block_offsets_[place], block_);
  if (checksum_of(block_, checksum_ + place) !=
      read_at<Checksum>(file_, block_offsets_[place] + block_.size())) {
    fail("the KV cache is damaged: a checksum does not match");
  }
  return block_;
}

std::string SessionReader::read_section(std::string_view name) {
  const std::uint64_t left = file_.size() - offset_;
  const std::uint64_t size = left < section_overhead ? 0 : read_at<std::uint64_t>(file_, offset_);
  if (left < section_overhead || size > left - section_overhead)
    fail(fmt::format("{} is damaged: the file is cut short", name));

  std::string section(size, '\0');
  const std::span bytes = std::as_writable_bytes(std::span(section));
  file_.read(offset_ + sizeof size, bytes);
  offset_ += size + section_overhead;
  checksum_ = checksum_of(bytes, checksum_);
  if (checksum_ != read_at<Checksum>(file_, offset_ - sizeof(Checksum)))
    fail(fmt::format("{} is damaged: its checksum does not match", name));
  return section;
}

void SessionReader::fail(std::string_view problem) const {
  throw DamagedFile(fmt::format("{}: {}", path().string(), problem));
}

}  // namespace carat
