// The input is a whole file. It is parsed where it lies, since ASan cannot see the end of a
// mapping.
#include "gguf/parser.h"

#include <algorithm>

#include "tests/fuzz/fuzz.h"

namespace carat::fuzz {
namespace {

template <typename T>
void read_as(const gguf::Value& value) {
  try {
    require(value.as_vector<T>().size() == value.size(), "every element is read");
  } catch (const Error& error) {
    check_message(error);
  }
}

void check(std::string_view bytes) {
  const gguf::Header header = gguf::parse(bytes, "fuzz");
  for (const gguf::Value& value : header.metadata) {
    if (value.type() == gguf::ValueType::string) {
      read_as<std::string_view>(value);
      continue;
    }
    read_as<bool>(value);
    read_as<int>(value);
    read_as<std::uint64_t>(value);
    read_as<double>(value);
  }
  for (const gguf::Tensor& tensor : header.tensors) {
    const auto start = reinterpret_cast<const char*>(tensor.data.data()) - bytes.data();
    require(start > 0 && start % 8 == 0, "data is aligned");
    require(!tensor.data.empty() && tensor.data.size() <= bytes.size() &&
                start + tensor.data.size() <= bytes.size(),
            "data is inside the file");
  }
}

}  // namespace
}  // namespace carat::fuzz

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    carat::fuzz::check({reinterpret_cast<const char*>(data), size});
  } catch (const carat::Error& error) {
    carat::fuzz::check_message(error);
  }
  return 0;
}
