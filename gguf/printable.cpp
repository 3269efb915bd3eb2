#include "gguf/printable.h"

#include <fmt/format.h>

namespace carat::gguf {

std::string printable(std::string_view text) {
  constexpr std::size_t longest = 100;
  std::string shown;
  for (const char byte : text.substr(0, longest)) {
    if (byte >= ' ' && byte <= '~') {
      shown += byte;
    } else {
      shown += fmt::format("\\x{:02X}", static_cast<unsigned char>(byte));
    }
  }
  return text.size() > longest ? shown + "..." : shown;
}

}  // namespace carat::gguf
