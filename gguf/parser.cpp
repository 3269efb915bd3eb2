#include "gguf/parser.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "gguf/layout.h"
#include "gguf/printable.h"

namespace carat::gguf {
namespace {

struct Signature {
  std::string_view start;
  std::string_view description;
};

constexpr std::string_view old_ggml = "a GGML file, the format that GGUF replaced";
constexpr std::string_view web_page = "an HTML page; download the file, not the page about it";

// These are in lower case, because the comparison ignores case.
constexpr std::array<Signature, 10> signatures = {{
    {"version https://git-lfs", "a Git LFS pointer; fetch the real file with 'git lfs pull'"},
    {"<!doctype html", web_page},
    {"<html", web_page},
    {"<?xml", "an XML document, perhaps a server's error message"},
    {"{", "a JSON document"},
    {"pk\x03\x04", "a ZIP archive, perhaps a PyTorch checkpoint"},
    {"\x1f\x8b", "a gzip archive; unpack it first"},
    {"lmgg", old_ggml},
    {"fmgg", old_ggml},
    {"tjgg", old_ggml},
}};

/// A safetensors file begins with a 64-bit length, far below 4 GiB, and then a JSON object.
bool is_safetensors(std::string_view bytes) {
  return bytes.size() > 8 && bytes.substr(4, 5) == std::string_view("\0\0\0\0{", 5);
}

/// The first bytes in lower case, without the byte-order mark and blanks that text may begin with.
std::string normalised_start(std::string_view bytes) {
  std::string start(bytes.substr(0, 256));
  start.erase(0, start.find_first_not_of("\xEF\xBB\xBF \t\r\n"));
  for (char& letter : start) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return start;
}

/// Describes a file that does not begin with "GGUF", and where it helps, says what to do about it.
std::string identify(std::string_view bytes) {
  if (bytes.empty()) return "an empty file";
  if (is_safetensors(bytes)) return "a safetensors file; convert it to GGUF first";
  if (std::ranges::count(bytes.substr(0, 64), '\0') == 64) {
    return "zeros, as in a download that has not finished";
  }
  const std::string start = normalised_start(bytes);
  for (const Signature& signature : signatures) {
    if (start.starts_with(signature.start)) return std::string(signature.description);
  }
  return fmt::format("one that begins with '{}'", printable(bytes.substr(0, 16)));
}

}  // namespace

/// Every byte is read through `take`, the one place that checks bounds.
class Parser {
 public:
  Parser(std::string_view bytes, std::string_view file_name)
      : bytes_(bytes), file_name_(file_name) {}

  Header parse() && {
    read_magic();
    read_version();
    const std::uint64_t tensors = read_count<std::uint64_t>(max_tensors, "tensors");
    const std::uint64_t keys = read_count<std::uint64_t>(max_keys, "keys");
    for (std::uint64_t i = 0; i < keys; ++i) read_entry();
    std::vector<std::uint64_t> offsets(tensors);
    for (std::uint64_t& offset : offsets) offset = read_tensor();
    const std::uint64_t alignment = find_alignment();
    for (std::uint64_t i = 0; i < tensors; ++i) locate(header_.tensors[i], offsets[i], alignment);
    return std::move(header_);
  }

 private:
  void read_magic() {
    if (bytes_.empty() || !magic.starts_with(bytes_.substr(0, magic.size()))) {
      throw Error(fmt::format("{}: expected a GGUF file, found {}", file_name_, identify(bytes_)));
    }
    take(magic.size());
  }

  void read_version() {
    const auto version = read<std::uint32_t>();
    if (version >= oldest_version && version <= newest_version) return;
    if (version != 0 && (version & 0xFFFFFF) == 0) {
      fail("expected a little-endian file, found a big-endian one");
    }
    fail(fmt::format("expected GGUF version {} or {}, found the {} version {}", oldest_version,
                     newest_version, version < oldest_version ? "obsolete" : "unknown", version));
  }

  void read_entry() {
    Value value;
    value.file_name_ = file_name_;
    value.key_ = read_name("key", header_.key_index);
    auto code = read<std::uint32_t>();
    value.is_array_ = code == array_code;
    if (value.is_array_) {
      code = read<std::uint32_t>();
      if (code == array_code) fail("arrays of arrays are not supported");
      value.size_ = read_count<std::uint64_t>(max_array_size, "elements");
    }
    value.type_ = static_cast<ValueType>(code);
    if (type_name(value.type_).empty()) fail(fmt::format("unknown type {}", code));
    value.bytes_ = read_elements(value.type_, value.size_);
    header_.metadata.push_back(value);
  }

  std::string_view read_elements(ValueType type, std::uint64_t count) {
    if (type != ValueType::string) return take(count * element_bytes(type));
    const std::size_t start = position_;
    for (std::uint64_t i = 0; i < count; ++i) read_string(max_string_bytes);
    return bytes_.substr(start, position_ - start);
  }

  /// Reads a tensor's description, and returns the offset of its data.
  std::uint64_t read_tensor() {
    Tensor& tensor = header_.tensors.emplace_back();
    tensor.name = read_name("tensor", header_.tensor_index);
    tensor.shape.resize(read_count<std::uint32_t>(max_rank, "dimensions"));
    for (std::int64_t& size : tensor.shape) size = read<std::int64_t>();
    tensor.type = read<TensorType>();
    fail_on(tensor_error(tensor.type, tensor.shape));
    return read<std::uint64_t>();
  }

  std::uint64_t find_alignment() {
    const auto found = header_.key_index.find(alignment_key);
    if (found == header_.key_index.end()) return default_alignment;
    enter("key", alignment_key);
    const auto alignment = header_.metadata[found->second].as<std::uint64_t>();
    fail_on(alignment_error(alignment));
    return alignment;
  }

  void locate(Tensor& tensor, std::uint64_t offset, std::uint64_t alignment) {
    enter("tensor", tensor.name);
    if (offset % alignment != 0) {
      fail(fmt::format("expected an offset that is a multiple of {}, found {}", alignment, offset));
    }
    // Only the offset can be large enough to make the sum wrap.
    const std::uint64_t start = round_up(position_, alignment) + offset;
    const std::uint64_t size = tensor_bytes(tensor.type, tensor.shape);
    if (offset > bytes_.size() || start + size > bytes_.size()) {
      fail_cut_short(fmt::format("its {} bytes at offset {}", size, offset));
    }
    // Tensors that share bytes would let a small file stand for a model of any size.
    data_bytes_ += size;
    if (data_bytes_ > bytes_.size()) {
      fail("the tensors overlap: they take more than the whole file");
    }
    tensor.data = std::as_bytes(std::span(bytes_).subspan(start, size));
  }

  /// Reads the name of the next key or tensor, which must be new, and makes it the current field.
  std::string_view read_name(std::string_view kind,
                             std::unordered_map<std::string_view, std::size_t>& index) {
    field_ = fmt::format("name of {} {}", kind, index.size());
    const std::string_view name = read_string(max_name_bytes);
    enter(kind, name);
    if (!index.emplace(name, index.size()).second) fail("the name is used twice");
    return name;
  }

  std::string_view read_string(std::uint64_t limit) {
    return take(read_count<std::uint64_t>(limit, "bytes"));
  }

  template <typename T>
  std::uint64_t read_count(std::uint64_t limit, std::string_view unit) {
    const auto count = read<T>();
    if (count > limit) fail(fmt::format("expected at most {} {}, found {}", limit, unit, count));
    return count;
  }

  template <typename T>
  T read() {
    return load_unaligned<T>(take(sizeof(T)).data());
  }

  std::string_view take(std::uint64_t size) {
    if (size > bytes_.size() - position_) fail_cut_short("this field");
    return bytes_.substr(std::exchange(position_, position_ + size), size);
  }

  void enter(std::string_view kind, std::string_view name) {
    field_ = fmt::format("{} '{}'", kind, printable(name));
  }

  void fail_on(const std::string& error) const {
    if (!error.empty()) fail(error);
  }

  [[noreturn]] void fail_cut_short(std::string_view missing) const {
    fail(fmt::format("the file ends after {} bytes, too soon for {}; is the download incomplete?",
                     bytes_.size(), missing));
  }

  [[noreturn]] void fail(std::string_view problem) const {
    throw Error(fmt::format("{}: {}: {}", file_name_, field_, problem));
  }

  std::string_view bytes_;
  std::string_view file_name_;
  std::size_t position_ = 0;
  std::size_t data_bytes_ = 0;
  std::string field_ = "header";
  Header header_;
};

Header parse(std::string_view bytes, std::string_view file_name) {
  return Parser(bytes, file_name).parse();
}

}  // namespace carat::gguf
