#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <fstream>

#include "kernels/cpu/backend.h"
#include "tests/kernels/small_model.h"
#include "tests/support/catch.h"
#include "tests/support/temporary_folder.h"

namespace {
std::atomic<int> allocations = 0;
}

// Not inlined, or GCC would take the pairing of new with free for a mistake.
[[gnu::noinline]] void* operator new(std::size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept {
  ++allocations;
  return std::malloc(bytes);
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }

namespace carat::kernels::test {
namespace {

TEST_CASE("running a batch allocates nothing", "[cpu]") {
  const DraftModel model;
  const auto backend = cpu::make_backend(model.program, {"auto", 2});
  const int before = allocations;
  model.run(*backend, 0, 60);
  for (int position = 60; position < 70; ++position) model.run(*backend, position, 1, 40);
  const int after = allocations;
  CHECK(before > 0);
  CHECK(after == before);
}

TEST_CASE("the footprint counts multiplied weights once, and no other table", "[cpu]") {
  Random random;
  const Matrix tied = random.matrix(Format::q8_0, 64, 32);
  Program program;
  const Buffer x = program.add_buffer(32);
  const Buffer y = program.add_buffer(64);
  program.ops = {{Gather{random.matrix(Format::f32, 64, 32), 1, x}},
                 {MatMul{{x}, {tied}, y}},
                 {LmHead{{x}, tied, 0, y}}};
  const Footprint footprint = cpu::footprint(program, {});
  CHECK(footprint.weights == tied.bytes());
  CHECK(footprint.scratch >
        program.slot_bytes(program.slots[0]) + program.slot_bytes(program.slots[1]));
}

#ifdef __linux__

long resident_mebibytes(const std::string& kind) {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != kind + ":") continue;
  long kibibytes = 0;
  REQUIRE(status >> kibibytes);
  return kibibytes / 1024;
}

TEST_CASE("scratch and pages are committed only as they are used", "[cpu]") {
  DraftModel model;
  model.program.max_rows = 1 << 15;
  model.program.caches.push_back({0, 512, 512});
  REQUIRE(cpu::footprint(model.program, {"auto", 2}).scratch > 512 << 20);
  REQUIRE(model.program.page_bytes(0) > 64 << 20);
  const long before = resident_mebibytes("RssAnon");
  const auto backend = cpu::make_backend(model.program, {"auto", 2});
  model.run(*backend, 0, 100);
  // Where the system hands out huge pages, each buffer that is touched takes 2 or 4 MiB.
  CHECK(resident_mebibytes("RssAnon") - before < 64);
}

TEST_CASE("gathering leaves no part of a mapped table resident", "[cpu]") {
  const carat::test::TemporaryFolder folder;
  Matrix table{Format::f32, 8192, 1024};
  std::ofstream file(folder / "table", std::ios::binary);
  for (int row = 0; row < table.rows; ++row) {
    const std::vector<float> values(table.columns, static_cast<float>(row));
    file.write(reinterpret_cast<const char*>(values.data()), sizeof(float) * values.size());
  }
  file.close();
  const int descriptor = open((folder / "table").c_str(), O_RDONLY);
  void* mapping = mmap(nullptr, table.bytes(), PROT_READ, MAP_PRIVATE, descriptor, 0);
  close(descriptor);
  REQUIRE(mapping != MAP_FAILED);
  table.data = static_cast<const std::byte*>(mapping);

  Program program;
  const Buffer output = program.add_buffer(table.columns);
  program.ops.push_back({Gather{.table = table, .output = output, .file_backed = true}});
  Rig rig(targets().front(), program);
  // One row in each 64 KiB, which is what a fault maps: without care, all 32 MiB.
  std::vector<int> tokens(512);
  for (int row = 0; row < 512; ++row) tokens[row] = 16 * row + 15;
  const long before = resident_mebibytes("RssFile");
  for (int pass = 0; pass < 2; ++pass) {
    rig.run(512, 0, 0, tokens);
    CHECK(resident_mebibytes("RssFile") - before < 8);
    CHECK(rig.read(output, 512)(511, 1023) == 8191);
  }
  munmap(mapping, table.bytes());
}

#endif

}  // namespace
}  // namespace carat::kernels::test
