#include "examples/carat/bench/synthetic_models.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cstring>
#include <future>
#include <map>

#include "carat/error.h"
#include "examples/carat/bench/child.h"
#include "examples/carat/bench/provenance.h"
#include "examples/carat/cli/terminal.h"
#include "examples/carat/synth/model.h"

namespace carat::cli {
namespace {

constexpr std::array twin_names = {LadderTwins::bf16, LadderTwins::six_bits, LadderTwins::four_bits,
                                   LadderTwins::assistant};

void write_twin(const std::filesystem::path& path, const std::string& shape,
                const std::string& name, const synthetic::OnProgress& on_progress = {}) {
  if (name == LadderTwins::assistant) return synthetic::write_assistant(path, {shape}, on_progress);
  synthetic::write(path, {shape, name}, on_progress);
}

/// Found by abandoning the file at its first piece.
std::uint64_t twin_bytes(const std::filesystem::path& path, const std::string& shape,
                         const std::string& name) {
  struct Size {
    std::uint64_t bytes;
  };
  try {
    write_twin(path, shape, name, [](std::uint64_t, std::uint64_t total) { throw Size{total}; });
  } catch (const Size& size) {
    return size.bytes;
  }
  return 0;
}

}  // namespace

LadderTwins::LadderTwins(std::string shape, const std::filesystem::path& parent)
    : shape_(std::move(shape)) {
  std::string name = parent / "carat-ladder-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) {
    throw Error(
        fmt::format("cannot make a folder in {}: {}", parent.string(), std::strerror(errno)));
  }
  folder_ = name;
}

LadderTwins::~LadderTwins() {
  std::error_code failure;
  std::filesystem::remove_all(folder_, failure);
}

std::filesystem::path LadderTwins::path(const std::string& name) const {
  return folder_ / fmt::format("{}-{}.gguf", shape_, name);
}

Report LadderTwins::write_all() const {
  const auto work = [&] {
    std::uint64_t needed = 0;
    for (const char* name : twin_names) needed += twin_bytes(path(name), shape_, name);
    const std::uint64_t free = std::filesystem::space(folder_).available;
    constexpr std::uint64_t margin = 128 << 20;  // covers the vocabularies
    if (needed + margin > free) {
      throw Error(fmt::format("the twins need {}, and {} has {} free; --twin-dir names another",
                              format_size(needed + margin), folder_.parent_path().string(),
                              format_size(free)));
    }
    notify(fmt::format("writing {} of twins to {}, to be removed at the end", format_size(needed),
                       folder_.string()));

    std::map<std::string, std::future<Report>> jobs;
    for (const char* name : twin_names) {
      jobs[name] = std::async(std::launch::async, [this, name] {
        write_twin(path(name), shape_, name);
        return attest_file(path(name));
      });
    }
    Report files;
    for (const char* name : twin_names) files[name] = jobs[name].get();
    return Report{{"files", files}};
  };
  // In a child, so that the rungs inherit none of the memory and a signal stops it at once.
  return in_child(work).at("files");
}

}  // namespace carat::cli
