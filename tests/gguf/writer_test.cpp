#include <sys/resource.h>

#include <algorithm>
#include <csignal>

#include "carat/gguf.h"
#include "tests/gguf/files.h"
#include "tests/support/catch.h"
#include "tests/support/temporary_folder.h"

namespace carat::gguf {
namespace {

using test::contains;

struct Target {
  std::ptrdiff_t files() const {
    return std::distance(std::filesystem::directory_iterator(folder.path()), {});
  }

  test::TemporaryFolder folder;
  std::filesystem::path path = folder / "model.gguf";
};

std::vector<std::byte> counting_bytes(std::size_t size) {
  std::vector<std::byte> bytes(size);
  for (std::size_t i = 0; i < size; ++i) bytes[i] = static_cast<std::byte>(i % 251);
  return bytes;
}

template <typename T>
void check_round_trip(const std::filesystem::path& path, std::string_view name) {
  const std::vector<T> extremes = {std::numeric_limits<T>::lowest(), std::numeric_limits<T>::max()};
  Writer writer(path);
  writer.set("scalar", std::numeric_limits<T>::max());
  writer.set("array", extremes);
  writer.set("empty", std::vector<T>{});
  writer.finish();

  const File file(path);
  CHECK(type_name(file.at("scalar").type()) == name);
  CHECK(file.get<T>("scalar") == std::numeric_limits<T>::max());
  CHECK(file.at("array").as_vector<T>() == extremes);
  CHECK(file.at("empty").size() == 0);
}

TEST_CASE_METHOD(Target, "every kind of number keeps its type and value") {
  check_round_trip<bool>(path, "bool");
  check_round_trip<std::uint8_t>(path, "u8");
  check_round_trip<std::int8_t>(path, "i8");
  check_round_trip<std::uint16_t>(path, "u16");
  check_round_trip<std::int16_t>(path, "i16");
  check_round_trip<std::uint32_t>(path, "u32");
  check_round_trip<std::int32_t>(path, "i32");
  check_round_trip<std::uint64_t>(path, "u64");
  check_round_trip<std::int64_t>(path, "i64");
  check_round_trip<float>(path, "f32");
  check_round_trip<double>(path, "f64");
}

TEST_CASE_METHOD(Target, "tensors are written in pieces of any size") {
  const std::size_t piece = GENERATE(1, 7, 12, 100000);
  const std::uint32_t alignment = GENERATE(8, 32, 256);
  Writer writer(path);
  writer.set("general.alignment", alignment);
  CHECK(writer.add_tensor("a", TensorType::f32, {3}) == 12);
  CHECK(writer.add_tensor("b", TensorType::q6_k, {256, 3}) == 630);
  CHECK(writer.add_tensor("c", TensorType::bf16, {1, 2, 3, 4}) == 48);
  const std::vector<std::byte> data = counting_bytes(12 + 630 + 48);
  for (std::size_t at = 0; at < data.size(); at += piece) {
    writer.write(std::span(data).subspan(at, std::min(piece, data.size() - at)));
  }
  writer.finish();

  const File file(path);
  std::vector<std::byte> found;
  for (const Tensor& tensor : file.tensors()) {
    CHECK(reinterpret_cast<std::uintptr_t>(tensor.data.data()) % alignment == 0);
    found.insert(found.end(), tensor.data.begin(), tensor.data.end());
  }
  CHECK((found == data));
  CHECK(files() == 1);
}

TEST_CASE_METHOD(Target, "a file can be rewritten in place from its own mapping") {
  Writer writer(path);
  writer.set("name", "tide");
  writer.set("words", std::vector<std::string>{"", "two words"});
  writer.write(counting_bytes(writer.add_tensor("t", TensorType::q8_0, {64})));
  writer.finish();
  const std::string original = test::read_file(path);

  const File file(path);
  CHECK(file.get<std::string_view>("name") == "tide");
  Writer copier(path);
  for (const Value& value : file.metadata()) copier.set(value.key(), value);
  const Tensor& tensor = file.tensor("t");
  copier.add_tensor(tensor.name, tensor.type, tensor.shape);
  copier.write(tensor.data);
  copier.finish();
  CHECK(test::read_file(path) == original);
}

TEST_CASE_METHOD(Target, "misuse is refused and leaves the writer as it was") {
  Writer writer(path);
  writer.set("k", 1);
  writer.add_tensor("t", TensorType::f32, {2});
  CHECK_THROWS_WITH(writer.set("k", 2), contains("model.gguf: key 'k': the name is used twice"));
  CHECK_THROWS_WITH(writer.set(std::string(70000, 'k'), 2), contains("at most 65535 bytes"));
  CHECK_THROWS_WITH(writer.set("general.alignment", 24U), contains("a power of two"));
  CHECK_THROWS_WITH(writer.set("general.alignment", "32"), contains("expected one u32"));
  CHECK_THROWS_WITH(writer.add_tensor("t", TensorType::f32, {2}), contains("used twice"));
  CHECK_THROWS_WITH(writer.add_tensor("u", TensorType::q4_0, {33}), contains("whole Q4_0 blocks"));
  CHECK_THROWS_WITH(writer.write(counting_bytes(9)), contains("at most 8 more bytes"));
  writer.write(counting_bytes(5));
  CHECK_THROWS_WITH(writer.set("late", 1), contains("once data has been written"));
  CHECK_THROWS_WITH(writer.finish(), contains("tensor 't': expected 8 bytes, found 5"));
  writer.write(counting_bytes(3));
  writer.finish();
  CHECK(File(path).metadata().size() == 1);

  CHECK_THROWS_WITH(Writer(folder.path()), contains("found a directory"));
  CHECK_THROWS_WITH(Writer(folder / "absent" / "x"), contains("cannot create"));
}

TEST_CASE_METHOD(Target, "a write that does not finish loses nothing and leaves nothing") {
  test::write_file(path, "precious");
  {
    Writer writer(path);
    const std::vector<std::byte> data =
        counting_bytes(writer.add_tensor("t", TensorType::i8, {4096}));
    SECTION("abandoned") { writer.write(data); }
    SECTION("out of space") {
      rlimit usual{};
      getrlimit(RLIMIT_FSIZE, &usual);
      const rlimit tight{1000, usual.rlim_max};
      const auto handler = std::signal(SIGXFSZ, SIG_IGN);
      setrlimit(RLIMIT_FSIZE, &tight);
      CHECK_THROWS_WITH(writer.write(data), contains("model.gguf: cannot write"));
      setrlimit(RLIMIT_FSIZE, &usual);
      std::signal(SIGXFSZ, handler);
      CHECK_THROWS_AS(writer.write(data), Error);
      CHECK_THROWS_AS(writer.finish(), Error);
    }
  }
  CHECK(test::read_file(path) == "precious");
  CHECK(files() == 1);
}

}  // namespace
}  // namespace carat::gguf
