// The first byte chooses what the rest is. A mutation seldom gets past a checksum, so most choices
// make a file with the right checksums around it. The demo model then loads that file.
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <cstring>

#include "carat/carat.h"
#include "engine/kv/session_file.h"
#include "tests/fuzz/fuzz.h"
#include "tests/support/temporary_folder.h"

namespace carat::fuzz {
namespace {

const Model& demo_model() {
  static const Model model = Model::load(CARAT_SOURCE_DIR "/examples/demo/carat-demo-draft.gguf",
                                         {.device = Device::cpu, .context = 300, .threads = 1});
  return model;
}

const std::filesystem::path& scratch_path() {
  static const test::TemporaryFolder folder;
  static const std::filesystem::path path = folder / "session";
  return path;
}

template <typename Number>
std::string bytes_of(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

std::string chat_file(std::string_view history, std::string_view index) {
  std::string file = "CARATSES" + bytes_of(1) + bytes_of(SessionKind::chat);
  auto checksum = static_cast<std::uint64_t>(SessionKind::chat);
  for (const std::string_view section : {history, index}) {
    checksum = XXH3_64bits_withSeed(section.data(), section.size(), checksum);
    file += bytes_of(std::uint64_t{section.size()}) + std::string(section) + bytes_of(checksum);
  }
  return file;
}

void load_chat(std::string_view bytes) {
  const MemoryFile file(bytes);
  Chat chat(demo_model());
  chat.history() = {{.text = "before"}};
  try {
    chat.load(file.path());
  } catch (const Error& error) {
    check_message(error);
    require(chat.history().size() == 1 && chat.history()[0].text == "before", "it is unchanged");
    return;
  }
  const std::string json = history_to_json(chat.history());
  require(history_to_json(history_from_json(json)) == json, "a history passes through JSON");
}

/// Two bytes give the number of tokens. Each further one is a checkpoint or a block.
void load_sequence(std::string_view bytes) {
  static const CacheOrigin origin = [] {
    Sequence(demo_model()).save(scratch_path());
    return SessionReader(scratch_path(), SessionKind::sequence).read_index().origin;
  }();
  if (bytes.size() < 2) return;
  const auto byte = [&](std::size_t at) { return static_cast<unsigned char>(bytes[at]); };
  CacheIndex index = {.origin = origin, .tokens = std::vector<Token>(byte(0) + byte(1) % 64, 7)};
  const int size = static_cast<int>(index.tokens.size());
  for (std::size_t at = 2; at < std::min<std::size_t>(bytes.size(), 20); ++at) {
    if (byte(at) >= 128) index.checkpoints.push_back(byte(at) % 128 * 3);
    const KvBlock block = {byte(at) % 2, byte(at) / 2 % 8};
    if (byte(at) < 128 && block.number * block_tokens < size) index.blocks.push_back(block);
  }
  AtomicFile file(scratch_path());
  write_session(
      file, SessionKind::sequence, std::as_bytes(std::span(index.tokens)), index,
      [](KvBlock, std::span<std::byte> rows) { std::memset(rows.data(), 0, rows.size()); });
  file.commit();

  Sequence sequence(demo_model());
  try {
    sequence.load(scratch_path());
  } catch (const ContextFull&) {
    return;
  }
  require(std::ranges::equal(sequence.tokens(), index.tokens), "the tokens are the file's");
  sequence.rewind(std::max(size - byte(1) / 64 * 40 - 1, 0));
  Sequence copy = sequence;
  require(copy.feed(std::array{Token{7}}, Logits::none), "computing can go on");
}

}  // namespace
}  // namespace carat::fuzz

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace carat::fuzz;
  if (size == 0) return 0;
  const std::string_view rest(reinterpret_cast<const char*>(data) + 1, size - 1);
  if (data[0] == 'h') {
    load_chat(chat_file(rest, {}));
  } else if (data[0] == 'i') {
    load_chat(chat_file(R"([{"role":"system"}])", rest));
  } else if (data[0] == 's') {
    load_sequence(rest);
  } else {
    load_chat(rest);
  }
  return 0;
}
