#include "engine/hub/usability.h"

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <system_error>

#include "carat/gguf.h"
#include "carat/model.h"
#include "engine/hub/system.h"

namespace carat::hub {
namespace {

namespace fs = std::filesystem;

/// Options with which a plan depends on the files alone, and not on this machine's GPU or memory.
LoadOptions modest_options() { return {.device = Device::cpu, .context = 32, .threads = 1}; }

/// Stand-ins for remote files, in a temporary folder. Each has the true size and first bytes, and
/// the rest is a hole that takes no space.
class StandIns {
 public:
  StandIns() = default;
  StandIns(const StandIns&) = delete;
  StandIns& operator=(const StandIns&) = delete;
  ~StandIns() {
    std::error_code ignored;
    fs::remove_all(folder_, ignored);
  }

  fs::path path(const FileStart& file) const { return folder_ / fs::path(file.name).filename(); }

  void add(const FileStart& file) const {
    write(file, 0, file.bytes, std::ios::trunc);
    fs::resize_file(path(file), file.file_size);
  }

  void write(const FileStart& file, std::streamoff offset, std::string_view bytes,
             std::ios::openmode mode = std::ios::in) const {
    std::ofstream out(path(file), std::ios::binary | mode);
    if (!(out.seekp(offset) << bytes << std::flush))
      throw std::system_error(errno, std::generic_category(), path(file));
  }

  std::string without_folder(std::string message) const {
    for (std::size_t at = 0; (at = message.find(folder_ + "/")) != std::string::npos;)
      message.erase(at, folder_.size() + 1);
    return message;
  }

 private:
  std::string folder_ = make_temporary_folder();
};

/// The loader checks that the RoPE divisors are positive, whereas a hole reads as zeros.
void fill_rope_divisors(const StandIns& stand_ins, const std::vector<FileStart>& shards) {
  const gguf::File file(stand_ins.path(shards.front()));
  const gguf::Tensor* tensor = file.find_tensor("rope_freqs.weight");
  constexpr std::size_t max_bytes = 1 << 16;
  if (tensor == nullptr || tensor->data.size() > max_bytes) return;
  const std::vector<float> ones(tensor->data.size() / sizeof(float), 1);
  // The name, which follows its 64-bit length, and the data are views into one shard's mapping.
  const std::string_view field(tensor->name.data() - 8, tensor->name.size() + 8);
  const auto distance = reinterpret_cast<const char*>(tensor->data.data()) - field.data();
  for (const FileStart& shard : shards) {
    if (const std::size_t at = shard.bytes.find(field); at != std::string::npos) {
      stand_ins.write(shard, static_cast<std::streamoff>(at) + distance,
                      {reinterpret_cast<const char*>(ones.data()), ones.size() * sizeof(float)});
    }
  }
}

/// The loader also checks the token ordering of a drafter's clustered head, which cannot be made
/// up.
bool has_token_ordering(const fs::path& path) {
  const gguf::File file(path);
  return std::ranges::any_of(file.tensors(), [](const gguf::Tensor& tensor) {
    return tensor.name.find("ordering") != std::string_view::npos;
  });
}

}  // namespace

void check_model(const fs::path& path) { Model::plan(path, modest_options()); }

FileCheck companion_check(const fs::path& model, Companion kind) {
  return [=](const fs::path& path) {
    LoadOptions options = modest_options();
    (kind == Companion::mmproj ? options.mmproj : options.drafter) = path;
    Model::plan(model, options);
  };
}

void check_gguf(const fs::path& path) { const gguf::File file(path); }

std::optional<std::string> problem_with(const fs::path& path, const FileCheck& check) {
  try {
    check(path);
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  }
}

std::optional<HeaderProblem> problem_with_headers(const std::vector<FileStart>& shards,
                                                  const FileCheck& check) {
  const StandIns stand_ins;
  for (const FileStart& shard : shards) stand_ins.add(shard);
  const fs::path first = stand_ins.path(shards.front());
  if (const auto problem = problem_with(first, check_gguf)) {
    const bool is_gguf = shards.front().bytes.starts_with("GGUF");
    return HeaderProblem{stand_ins.without_folder(*problem), !is_gguf};
  }
  if (has_token_ordering(first)) return std::nullopt;
  fill_rope_divisors(stand_ins, shards);
  const auto problem = problem_with(first, check);
  if (!problem) return std::nullopt;
  return HeaderProblem{stand_ins.without_folder(*problem), true};
}

}  // namespace carat::hub
