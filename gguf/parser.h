#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "carat/gguf.h"

namespace carat::gguf {

/// A checked header. It views the bytes and the file name that it was parsed with.
struct Header {
  std::vector<Value> metadata;
  std::vector<Tensor> tensors;
  std::unordered_map<std::string_view, std::size_t> key_index;
  std::unordered_map<std::string_view, std::size_t> tensor_index;
};

/// Reads the header of a whole file's bytes, touching none of its tensor data.
Header parse(std::string_view bytes, std::string_view file_name);

}  // namespace carat::gguf
