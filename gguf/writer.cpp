#include <fmt/format.h>

#include <set>
#include <utility>

#include "carat/gguf.h"
#include "gguf/layout.h"
#include "gguf/printable.h"
#include "gguf/system.h"

namespace carat::gguf {
namespace {

struct PlannedTensor {
  std::string name;
  TensorType type;
  std::vector<std::int64_t> shape;
  std::uint64_t bytes;
};

using Names = std::set<std::string, std::less<>>;

}  // namespace

/// The writer refuses whatever the parser would refuse, and does so before it changes any state.
struct Writer::State {
  explicit State(const std::filesystem::path& target) : path(target), file(target) {}

  void check(std::string_view kind, std::string_view name, const std::string& error) const {
    if (error.empty()) return;
    throw Error(fmt::format("{}: {} '{}': {}", path.string(), kind, printable(name), error));
  }

  std::string name_error(std::string_view name, const Names& taken, std::uint64_t limit) const {
    if (header_written) return "cannot be added once data has been written";
    if (taken.contains(name)) return "the name is used twice";
    if (taken.size() == limit) return fmt::format("a file holds at most {}", limit);
    if (name.size() > max_name_bytes) {
      return fmt::format("expected at most {} bytes, found {}", max_name_bytes, name.size());
    }
    return {};
  }

  void write_header_once() {
    if (header_written) return;
    std::string header(magic);
    append(header, newest_version);
    append(header, std::uint64_t{tensors.size()});
    append(header, std::uint64_t{keys.size()});
    header += std::exchange(entries, {});
    std::uint64_t offset = 0;
    for (const PlannedTensor& tensor : tensors) {
      append(header, tensor.name);
      append(header, static_cast<std::uint32_t>(tensor.shape.size()));
      for (const std::int64_t size : tensor.shape) append(header, size);
      append(header, static_cast<std::uint32_t>(tensor.type));
      append(header, offset);
      offset += round_up(tensor.bytes, alignment);
    }
    file.write(header);
    pad_after(header.size());
    header_written = true;
  }

  void pad_after(std::uint64_t size) {
    file.write(std::string(round_up(size, alignment) - size, '\0'));
  }

  std::filesystem::path path;
  PendingFile file;
  Names keys;
  Names tensor_names;
  std::string entries;  ///< the metadata, encoded
  std::vector<PlannedTensor> tensors;
  std::uint64_t alignment = default_alignment;
  bool header_written = false;
  std::uint64_t bytes_missing = 0;  ///< of all tensors
  std::size_t current = 0;          ///< the tensor that the next byte belongs to
  std::uint64_t current_written = 0;
};

Writer::Writer(const std::filesystem::path& path) : state_(std::make_unique<State>(path)) {}
Writer::Writer(Writer&& other) noexcept = default;
Writer& Writer::operator=(Writer&& other) noexcept = default;
Writer::~Writer() = default;

void Writer::set(std::string_view key, const Value& value) {
  set_encoded(key, value.type_, value.is_array_, value.size_, value.bytes_);
}

void Writer::set_encoded(std::string_view key, ValueType type, bool is_array, std::size_t size,
                         std::string_view bytes) {
  State& state = *state_;
  state.check("key", key, state.name_error(key, state.keys, max_keys));
  if (size > max_array_size || bytes.size() > max_string_bytes) {
    state.check("key", key,
                fmt::format("expected at most {} elements in {} bytes, found {} in {}",
                            max_array_size, max_string_bytes, size, bytes.size()));
  }
  if (key == alignment_key) {
    if (type != ValueType::u32 || is_array) state.check("key", key, "expected one u32");
    const auto alignment = load_unaligned<std::uint32_t>(bytes.data());
    state.check("key", key, alignment_error(alignment));
    state.alignment = alignment;
  }
  state.keys.emplace(key);
  append(state.entries, key);
  if (is_array) append(state.entries, array_code);
  append(state.entries, static_cast<std::uint32_t>(type));
  if (is_array) append(state.entries, std::uint64_t{size});
  state.entries += bytes;
}

std::size_t Writer::add_tensor(std::string_view name, TensorType type,
                               const std::vector<std::int64_t>& shape) {
  State& state = *state_;
  state.check("tensor", name, state.name_error(name, state.tensor_names, max_tensors));
  state.check("tensor", name, tensor_error(type, shape));
  const std::uint64_t bytes = tensor_bytes(type, shape);
  state.tensor_names.emplace(name);
  state.tensors.push_back({std::string(name), type, shape, bytes});
  state.bytes_missing += bytes;
  return bytes;
}

void Writer::write(std::span<const std::byte> data) {
  State& state = *state_;
  if (data.size() > state.bytes_missing) {
    throw Error(fmt::format("{}: expected at most {} more bytes of tensor data, found {}",
                            state.path.string(), state.bytes_missing, data.size()));
  }
  state.write_header_once();
  for (std::string_view rest(reinterpret_cast<const char*>(data.data()), data.size());
       !rest.empty();) {
    const std::uint64_t size = state.tensors[state.current].bytes;
    const std::string_view piece = rest.substr(0, size - state.current_written);
    state.file.write(piece);
    rest.remove_prefix(piece.size());
    state.bytes_missing -= piece.size();
    state.current_written += piece.size();
    if (state.current_written == size) {
      state.pad_after(size);
      ++state.current;
      state.current_written = 0;
    }
  }
}

void Writer::finish() {
  State& state = *state_;
  if (state.bytes_missing > 0) {
    const PlannedTensor& tensor = state.tensors[state.current];
    state.check("tensor", tensor.name,
                fmt::format("expected {} bytes, found {}", tensor.bytes, state.current_written));
  }
  state.write_header_once();
  state.file.commit();
}

}  // namespace carat::gguf
