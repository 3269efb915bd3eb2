#include <fmt/format.h>

#include "carat/gguf.h"
#include "tests/support/catch.h"
#include "tests/support/temporary_folder.h"

namespace carat::test {
namespace {

namespace fs = std::filesystem;

/// Three shards with the keys that llama-gguf-split writes. The first has no tensor.
struct ThreeShards {
  ThreeShards() {
    write(1, 0, {});
    write(2, 1, {"a", "b"});
    write(3, 2, {"c"});
  }

  static std::string name(int number) { return fmt::format("m-{:05}-of-00003.gguf", number); }
  fs::path path(int number) const { return folder / name(number); }

  void write(int number, int index, const std::vector<std::string>& tensors, int count = 3) const {
    gguf::Writer writer(path(number));
    if (number == 1) writer.set("general.name", "whole");
    writer.set("split.no", static_cast<std::uint16_t>(index));
    writer.set("split.count", static_cast<std::uint16_t>(count));
    writer.set("split.tensors.count", 3);
    for (const std::string& tensor : tensors) writer.add_tensor(tensor, gguf::TensorType::i8, {1});
    for (const std::string& tensor : tensors) writer.write(std::as_bytes(std::span(tensor)));
    writer.finish();
  }

  static std::string contents(const fs::path& path) {
    const gguf::File file(path);
    std::string text(file.get<std::string_view>("general.name"));
    for (const gguf::Tensor& tensor : file.tensors())
      text += static_cast<char>(file.tensor(tensor.name).data.front());
    return text;
  }

  TemporaryFolder folder;
};

TEST_CASE_METHOD(ThreeShards, "any shard opens the whole") {
  for (const int number : {1, 2, 3}) CHECK(contents(path(number)) == "wholeabc");
}

TEST_CASE_METHOD(ThreeShards, "shards are found through a cache's links, and links to those") {
  create_directory(folder / "snapshot");
  for (const int number : {1, 2, 3}) {
    const std::string blob = fmt::format("blob{}", number);
    rename(path(number), folder / blob);
    fs::create_symlink("../" + blob, folder / "snapshot" / name(number));
  }
  fs::create_symlink("snapshot/" + name(1), folder / "mine.gguf");
  fs::create_symlink("snapshot/" + name(1), path(1));
  for (const fs::path& link : {folder / "snapshot" / name(1), folder / "mine.gguf", path(1)})
    CHECK(contents(link) == "wholeabc");
  CHECK_THROWS_WITH(contents(folder / "blob2"),
                    contains("shard 2 of 3") && contains("-00002-of-00003.gguf"));

  remove(folder / "blob3");
  CHECK_THROWS_WITH(contents(folder / "mine.gguf"), contains("missing") && contains(name(3)));
}

TEST_CASE_METHOD(ThreeShards, "a shard that is missing, cut short or a stranger is named") {
  std::string fault;
  SECTION("missing") {
    remove(path(2));
    fault = "shard 2 of 3 is missing: " + path(2).string();
  }
  SECTION("cut short") {
    resize_file(path(3), 50);
    fault = path(3).string() + ": name of key 1: the file ends";
  }
  SECTION("out of place") {
    write(2, 2, {"c"});
    fault = path(2).string() + ": expected shard 2 of 3, found shard 3 of 3";
  }
  SECTION("with another's tensor") {
    write(3, 2, {"a"});
    fault = path(3).string() + ": tensor 'a'";
  }
  SECTION("with too many tensors") {
    write(3, 2, {"c", "d"});
    fault = "expected 3 tensors in its shards, found 4";
  }
  SECTION("past the last") {
    write(1, 3, {});
    fault = "'split.no': expected 0 to 2, found 3";
  }
  SECTION("one of too many") {
    write(1, 0, {}, 65535);
    fault = "'split.count': expected at most 4096";
  }
  CHECK_THROWS_WITH(contents(path(1)), contains(fault));
}

TEST_CASE_METHOD(ThreeShards, "shards that were merged again are one file") {
  write(1, 0, {"z"}, 0);
  CHECK(contents(path(1)) == "wholez");
}

}  // namespace
}  // namespace carat::test
