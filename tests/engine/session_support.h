// What the tests of saved sessions and of the disk cache share.
#pragma once

#include <filesystem>
#include <fstream>
#include <iterator>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "tests/engine/runtime/support.h"
#include "tests/support/temporary_folder.h"

namespace carat::test {

inline std::string contents_of(const std::filesystem::path& path) {
  std::string bytes(file_size(path), '\0');
  std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes));
  return bytes;
}

inline void overwrite(const std::filesystem::path& path, const std::string& bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
}

inline std::vector<std::filesystem::path> files_in(const std::filesystem::path& folder) {
  return {std::filesystem::directory_iterator(folder), {}};
}

/// A model that is loaded anew, as after a restart, and keeps its notices.
class Restarted {
 public:
  Restarted(const std::filesystem::path& path, LoadOptions options)
      : model(Model::load(path, noting(std::move(options)))) {
    notices();
  }

  /// Returns those since the last call.
  std::string notices() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(notices_, {});
  }

 private:
  LoadOptions noting(LoadOptions options) {
    options.on_notice = [this](std::string_view notice) {
      const std::scoped_lock lock(mutex_);
      notices_ += std::string(notice) + '\n';
    };
    return options;
  }

  std::mutex mutex_;
  std::string notices_;

 public:
  Model model;
};

/// Options whose answers show the bits of the logits.
inline ChatOptions with_logprobs(int max_tokens) {
  return {.sampling = greedy_without_end(), .max_tokens = max_tokens, .logprobs = 3};
}

inline Floats bits_of(const Reply& reply) {
  Floats all;
  for (const Logprobs& position : reply.logprobs) {
    for (const Logprob& best : position.best) all.push_back(best.logprob);
  }
  REQUIRE(!all.empty());
  return all;
}

}  // namespace carat::test
