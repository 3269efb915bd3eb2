// These files are put together byte by byte, so that no mistake can be shared with the writer.
#include <sys/stat.h>

#include <optional>
#include <random>

#include "carat/gguf.h"
#include "gguf/parser.h"
#include "tests/gguf/files.h"
#include "tests/support/catch.h"
#include "tests/support/temporary_folder.h"

namespace carat::gguf {
namespace {

using namespace std::string_literals;
using test::contains;

template <typename T>
std::string raw(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}
std::string u32(std::uint32_t value) { return raw(value); }
std::string u64(std::uint64_t value) { return raw(value); }
std::string str(const std::string& text) { return u64(text.size()) + text; }

std::string header(std::uint64_t tensors, std::uint64_t keys) {
  return "GGUF" + u32(3) + u64(tensors) + u64(keys);
}

std::string tensor(const std::string& name, const std::vector<std::uint64_t>& shape,
                   std::uint32_t type = 0, std::uint64_t offset = 0) {
  std::string bytes = str(name) + u32(shape.size());
  for (const std::uint64_t size : shape) bytes += u64(size);
  return bytes + u32(type) + u64(offset);
}

std::string padded(std::string bytes, std::size_t alignment = 32) {
  bytes.resize((bytes.size() + alignment - 1) / alignment * alignment);
  return bytes;
}

std::string sample() {
  std::string bytes = header(2, 6);
  bytes += str("name") + u32(8) + str("tide");
  bytes += str("count") + u32(4) + u32(300);
  bytes += str("scale") + u32(6) + raw(0.5F);
  bytes += str("flags") + u32(9) + u32(7) + u64(3) + "\1\0\1"s;
  bytes += str("words") + u32(9) + u32(8) + u64(3) + str("a\0b"s) + str("") + str("\xEF\xBB\xBF");
  bytes += str("steps") + u32(9) + u32(3) + u64(2) + raw<std::int16_t>(7) + raw<std::int16_t>(-2);
  bytes += tensor("norm", {3}) + tensor("matrix", {32, 2}, 2, 32);
  return padded(bytes) + padded(std::string(12, 'n')) + std::string(36, 'm');
}

std::string_view text_of(std::span<const std::byte> data) {
  return {reinterpret_cast<const char*>(data.data()), data.size()};
}

struct Reader {
  File open(std::string_view bytes) const {
    return File(test::write_file(folder / "model.gguf", bytes));
  }

  void refuses(std::string_view bytes, const std::string& message) const {
    CHECK_THROWS_WITH(open(bytes), contains("model.gguf: ") && contains(message));
  }

  test::TemporaryFolder folder;
};

TEST_CASE_METHOD(Reader, "metadata and tensors are read") {
  const File file = open(sample());
  CHECK(file.metadata().size() == 6);
  CHECK(file.metadata()[3].key() == "flags");
  CHECK(file.get<std::string_view>("name") == "tide");
  CHECK(file.get<float>("scale") == 0.5F);
  CHECK(file.get("absent", 9) == 9);
  CHECK(file.at("flags").as_vector<bool>() == std::vector{true, false, true});
  CHECK(file.at("words").as_vector<std::string_view>() ==
        std::vector<std::string_view>{{"a\0b", 3}, "", "\xEF\xBB\xBF"});

  const Tensor& matrix = file.tensor("matrix");
  CHECK(type_info(matrix.type).name == "Q4_0");
  CHECK(matrix.shape == std::vector<std::int64_t>{32, 2});
  CHECK(text_of(matrix.data) == std::string(36, 'm'));
  CHECK(text_of(file.tensors()[0].data) == std::string(12, 'n'));
  CHECK(file.find_tensor("absent") == nullptr);
  CHECK_THROWS_WITH(file.tensor("absent"), contains("model.gguf: tensor 'absent' is missing"));
  CHECK_THROWS_WITH(file.at("absent"), contains("model.gguf: key 'absent' is missing"));
}

TEST_CASE_METHOD(Reader, "values convert where nothing is lost") {
  const File file = open(sample());
  CHECK(file.get<std::int16_t>("count") == 300);
  CHECK(file.get<std::uint64_t>("count") == 300);
  CHECK(file.get<double>("count") == 300);
  CHECK(file.at("steps").as_vector<std::int64_t>(2) == std::vector<std::int64_t>{7, -2});
  CHECK(file.at("steps").as_vector<float>() == std::vector<float>{7, -2});
  CHECK(file.at("count").as_vector<int>(3) == std::vector{300, 300, 300});

  CHECK_THROWS_WITH(
      file.get<std::uint8_t>("count"),
      contains("model.gguf: key 'count': expected an integer from 0 to 255, found 300"));
  CHECK_THROWS_WITH(file.at("steps").as_vector<std::uint64_t>(), contains("found -2"));
  CHECK_THROWS_WITH(file.at("steps").as_vector<int>(3), contains("3 values, found an array of 2"));
  CHECK_THROWS_WITH(file.get<int>("steps"), contains("expected one value"));
  CHECK_THROWS_WITH(file.get<bool>("count"), contains("from 0 to 1"));
  CHECK_THROWS_WITH(file.get<int>("scale"), contains("expected an integer, found f32"));
  CHECK_THROWS_WITH(file.get<float>("name"), contains("expected a number, found string"));
  CHECK_THROWS_WITH(file.get<std::string_view>("count"), contains("a string, found u32"));
}

TEST_CASE_METHOD(Reader, "a copy keeps the mapping alive") {
  std::optional<File> original = open(sample());
  const File copy = *original;
  const Tensor& norm = original->tensor("norm");
  original.reset();
  std::filesystem::remove(copy.path());
  CHECK(text_of(norm.data) == std::string(12, 'n'));
}

TEST_CASE_METHOD(Reader, "version 2 and other alignments are read") {
  const std::uint64_t alignment = GENERATE(8, 64, 4096);
  std::string bytes = header(1, 1) + str("general.alignment") + u32(10) + u64(alignment);
  bytes[4] = 2;
  bytes = padded(bytes + tensor("t", {1}, 0, alignment), alignment) + padded("-", alignment);
  CHECK(text_of(open(bytes + "data").tensor("t").data) == "data");
}

TEST_CASE_METHOD(Reader, "a file of another kind is named for what it is") {
  refuses("", "an empty file");
  refuses("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 3\n", "Git LFS pointer");
  refuses("\n<!DOCTYPE html><title>Sign in</title>", "an HTML page");
  refuses("\xEF\xBB\xBF<html>", "an HTML page");
  refuses(R"({"error":"not found"})", "a JSON document");
  refuses(u64('{') + R"({"__metadata__":{}})", "a safetensors file");
  refuses("PK\3\4", "a ZIP archive");
  refuses("tjgg" + u32(3), "a GGML file");
  refuses(std::string(4096, '\0'), "a download that has not finished");
  refuses("\x1B[2Jboo", "begins with '\\x1B[2Jboo'");
  refuses("GGUF\0\0\0\3"s, "big-endian");
  refuses("GGUF" + u32(1), "obsolete version 1");
  refuses("GGUF" + u32(4), "unknown version 4");

  CHECK_THROWS_WITH(File(folder.path()), contains("found a directory"));
  CHECK_THROWS_WITH(File(folder / "absent"), contains("absent: cannot open: No such file"));
  REQUIRE(mkfifo((folder / "pipe").c_str(), 0600) == 0);
  CHECK_THROWS_WITH(File(folder / "pipe"), contains("found a pipe"));
}

TEST_CASE_METHOD(Reader, "malformed metadata is refused by name") {
  const std::string key = header(0, 1) + str("k");
  refuses(header(1ULL << 60, 0), "header: expected at most 65536 tensors");
  refuses(header(0, ~0ULL), "header: expected at most 65536 keys");
  refuses(header(0, 1) + u64(~0ULL), "name of key 0: expected at most 65535 bytes");
  refuses(key + u32(13), "key 'k': unknown type 13");
  refuses(key + u32(9) + u32(~0U) + u64(0), "key 'k': unknown type 4294967295");
  refuses(key + u32(9) + u32(9) + u64(1), "key 'k': arrays of arrays");
  refuses(key + u32(9) + u32(10) + u64(1ULL << 61), "key 'k': expected at most 16777216 elements");
  refuses(key + u32(8) + u64(~0ULL - 7), "key 'k': expected at most 268435456 bytes");
  refuses(header(0, 2) + str("k") + u32(0) + "x" + str("k"), "key 'k': the name is used twice");
  refuses(header(0, 1) + str("\x1B]0;\n") + u32(99), "key '\\x1B]0;\\x0A'");
  for (const std::uint32_t alignment : {0U, 1U, 48U, 1U << 31}) {
    refuses(header(0, 1) + str("general.alignment") + u32(4) + u32(alignment),
            "key 'general.alignment': expected a power of two");
  }
}

TEST_CASE_METHOD(Reader, "malformed tensors are refused by name") {
  const auto with = [](const std::string& info) {
    return padded(header(1, 0) + info) + std::string(64, 'x');
  };
  CHECK(open(with(tensor("t", {4, 4}))).tensor("t").data.size() == 64);
  refuses(with(tensor("t", {4, 0})), "tensor 't': expected positive dimensions, found [4, 0]");
  refuses(with(tensor("t", {~0ULL})), "tensor 't': expected positive dimensions");
  refuses(with(tensor("t", {1ULL << 32, 1ULL << 32})), "weights, found the shape");
  refuses(with(tensor("t", {1, 1, 1, 1, 1})), "tensor 't': expected at most 4 dimensions");
  refuses(with(tensor("t", {32}, 4)), "tensor 't': unknown type 4");
  refuses(with(tensor("t", {32}, 1000)), "tensor 't': unknown type 1000");
  refuses(with(tensor("t", {16, 2}, 2)), "tensor 't': expected rows of whole Q4_0 blocks");
  refuses(with(tensor("t", {1}, 0, 4)), "tensor 't': expected an offset that is a multiple of 32");
  refuses(with(tensor("t", {17})), "tensor 't': the file ends");
  refuses(with(tensor("t", {1}, 0, 64)), "tensor 't': the file ends");
  refuses(with(tensor("t", {1}, 0, -32ULL)), "tensor 't': the file ends");
  refuses(header(2, 0) + tensor("t", {1}) + tensor("t", {1}), "tensor 't': the name is used twice");
  refuses(padded(header(2, 0) + tensor("s", {64}) + tensor("t", {64})) + std::string(256, 'x'),
          "tensor 't': the tensors overlap");
}

TEST_CASE_METHOD(Reader, "a cut at any byte is an incomplete download, and harms no later load") {
  const std::string bytes = sample();
  for (std::size_t size = 1; size < bytes.size(); ++size) {
    CAPTURE(size);
    refuses(bytes.substr(0, size), "is the download incomplete?");
  }
  CHECK(open(bytes).tensors().size() == 2);
}

TEST_CASE("a damaged header is refused, or yields only views into the file") {
  std::mt19937 random(1);
  int accepted = 0;
  int escaped = 0;
  constexpr int trials = 20000;
  for (int trial = 0; trial < trials; ++trial) {
    std::string bytes = sample();
    for (int i = 0; i <= trial % 3; ++i)
      bytes[random() % bytes.size()] = static_cast<char>(random());
    const auto check = [&](std::string_view view) {
      escaped += view.data() < bytes.data() || view.size() > bytes.size() ||
                 view.data() + view.size() > bytes.data() + bytes.size();
    };
    try {
      const Header parsed = parse(bytes, "damaged");
      for (const Tensor& found : parsed.tensors) check(text_of(found.data));
      for (const Value& value : parsed.metadata) {
        if (value.type() == ValueType::string) value.for_each_string(check);
      }
      ++accepted;
    } catch (const Error&) {
      continue;
    }
  }
  CHECK(escaped == 0);
  CHECK(accepted > 0);
  CHECK(accepted < trials);
}

}  // namespace
}  // namespace carat::gguf
