#include <fmt/format.h>

#include <atomic>
#include <ctime>
#include <fstream>
#include <future>
#include <thread>

#include "carat/error.h"
#include "kernels/cpu/backend.h"
#include "kernels/cpu/system.h"
#include "kernels/cpu/work_stealing.h"
#include "tests/kernels/small_model.h"
#include "tests/support/catch.h"
#include "tests/support/temporary_folder.h"

namespace carat::kernels::test {
namespace {

using carat::test::contains;

std::vector<float> run_prompt_and_steps(const DraftModel& model, const cpu::Options& options) {
  const auto backend = cpu::make_backend(model.program, options);
  std::vector<float> logits;
  int position = 0;
  for (const int count : {200, 1, 4, 12, 1}) {
    model.run(*backend, position, count);
    position += count;
    logits.resize(logits.size() + model.logits.width);
    backend->read(model.logits, 0, std::span(logits).last(model.logits.width));
  }
  return logits;
}

TEST_CASE("results do not depend on the number of threads", "[cpu]") {
  const std::string isa = GENERATE(from_range(cpu::instruction_sets()));
  const DraftModel model;
  const std::vector<float> alone = run_prompt_and_steps(model, {isa, 1});
  for (const int threads : {2, 3, 37}) {
    CAPTURE(isa, threads);
    const bool same = run_prompt_and_steps(model, {isa, threads}) == alone;
    CHECK(same);
  }
}

TEST_CASE("candidates have the bits of the whole row", "[cpu]") {
  const DraftModel model;
  const auto backend = cpu::make_backend(model.program, {"auto", 2});
  std::vector<float> logits(model.logits.width);
  model.run(*backend, 0, 1);
  backend->read(model.logits, 0, logits);
  model.run(*backend, 0, 1, 40);
  REQUIRE(backend->candidates(0).size() == 40);
  for (const TokenLogit& candidate : backend->candidates(0))
    CHECK(candidate.logit == logits[candidate.token]);
}

TEST_CASE("a thread that never arrives holds nobody up", "[cpu]") {
  cpu::WorkStealingPool pool(4);
  int units_done = 0;
  for (int thread = 0; thread < 4; ++thread) {
    cpu::PoolThread pool_thread(pool, 3 - thread);
    for (const int units : {100, 0, 7}) pool_thread.parallel_for(units, [&](int) { ++units_done; });
    CHECK(units_done == 107);
  }
}

TEST_CASE("a stalled thread keeps only its claim, and the phase waits for it", "[cpu]") {
  cpu::WorkStealingPool pool(2);
  std::promise<void> claimed;
  std::atomic<int> done_by_other = 0;
  std::atomic<bool> stalled = true;
  std::jthread slow([&] {
    cpu::PoolThread(pool, 0).parallel_ranges(100, [&](int first, int end) {
      claimed.set_value();
      while (done_by_other < 100 - (end - first)) std::this_thread::yield();
      // Long enough for the other to fall asleep.
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      stalled = false;
    });
  });
  claimed.get_future().wait();
  cpu::PoolThread(pool, 1).parallel_for(100, [&](int) { ++done_by_other; });
  CHECK(!stalled);
  CHECK(done_by_other == 75);
}

TEST_CASE("an idle backend uses no processor time", "[cpu]") {
  const DraftModel model;
  const auto backend = cpu::make_backend(model.program, {"auto", 2});
  model.run(*backend, 0, 1);
  // OpenMP's threads spin for some milliseconds before they sleep.
  const auto busy_share = [] {
    const std::clock_t start = std::clock();
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC / 0.1;
  };
  bool idle = false;
  for (int attempt = 0; attempt < 10 && !idle; ++attempt) idle = busy_share() < 0.01;
  CHECK(idle);
}

TEST_CASE("bad options are refused by name", "[cpu]") {
  const Program program;
  CHECK_THROWS_AS(cpu::make_backend(program, {"mmx", 1}), Error);
  CHECK_THROWS_WITH(cpu::make_backend(program, {"mmx", 1}),
                    contains("mmx") && contains("portable"));
  CHECK_THROWS_WITH(cpu::make_backend(program, {"auto", -1}), contains("threads"));
  CHECK_THROWS_WITH(cpu::footprint(program, {"auto", 100000}), contains("100000"));
  CHECK(cpu::make_backend(program, {"portable", 3})->description() == "CPU, portable, 3 threads");
}

/// Linux's description of a machine, in a folder.
class FakeMachine {
 public:
  void add_cores(int count, int threads_each) {
    for (int core = 0; core < count; ++core) {
      const int first = static_cast<int>(processors.size());
      for (int processor = first; processor < first + threads_each; ++processor) {
        write(fmt::format("sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", processor),
              fmt::format("{}-{}", first, first + threads_each - 1));
        processors.push_back(processor);
      }
    }
  }

  void write(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories((root_ / name).parent_path());
    std::ofstream(root_ / name) << text << '\n';
  }

  int threads() const { return cpu::default_threads(processors, root_.path()); }
  std::size_t memory() const { return cpu::memory_bytes(root_.path()); }

  std::vector<int> processors;

 private:
  carat::test::TemporaryFolder root_;
};

TEST_CASE("the default is a thread for each core that the process may use", "[cpu]") {
  FakeMachine machine;
  SECTION("8 performance and 12 efficiency cores without SMT") {
    machine.add_cores(20, 1);
    CHECK(machine.threads() == 20);
  }
  SECTION("SMT on the performance cores only") {
    machine.add_cores(6, 2);
    machine.add_cores(8, 1);
    CHECK(machine.threads() == 14);
    machine.processors = {0, 1, 2, 13};
    CHECK(machine.threads() == 3);
  }
  SECTION("no description") {
    machine.processors = {0, 1, 2};
    CHECK(machine.threads() == 3);
  }
}

TEST_CASE("the default stays within the cgroup's quota", "[cpu]") {
  FakeMachine machine;
  machine.add_cores(64, 2);
  SECTION("version 2, in a container") {
    machine.write("proc/self/cgroup", "0::/");
    machine.write("sys/fs/cgroup/cpu.max", "200000 100000");
    CHECK(machine.threads() == 2);
    machine.write("sys/fs/cgroup/cpu.max", "10000 100000");
    CHECK(machine.threads() == 1);
    machine.write("sys/fs/cgroup/cpu.max", "max 100000");
    CHECK(machine.threads() == 64);
  }
  SECTION("version 2, limited by a parent") {
    machine.write("proc/self/cgroup", "0::/pods/one");
    machine.write("sys/fs/cgroup/pods/cpu.max", "350000 100000");
    machine.write("sys/fs/cgroup/pods/one/cpu.max", "max 100000");
    CHECK(machine.threads() == 4);
  }
  SECTION("version 1") {
    machine.write("proc/self/cgroup", "5:memory:/docker/abc\n4:cpu,cpuacct:/docker/abc");
    machine.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000");
    machine.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "200000");
    CHECK(machine.threads() == 2);
    machine.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1");
    CHECK(machine.threads() == 64);
  }
}

TEST_CASE("the memory is the tightest limit of any cgroup above the process", "[cpu]") {
  const FakeMachine machine;
  const std::size_t physical = machine.memory();
  SECTION("version 2") {
    machine.write("proc/self/cgroup", "0::/pods/one");
    machine.write("sys/fs/cgroup/pods/one/memory.max", "max");
    machine.write("sys/fs/cgroup/pods/one/memory.high", "max");
    CHECK(machine.memory() == physical);
    machine.write("sys/fs/cgroup/pods/one/memory.max", "3000000");
    CHECK(machine.memory() == 3000000);
    machine.write("sys/fs/cgroup/pods/memory.high", "2000000");
    CHECK(machine.memory() == 2000000);
  }
  SECTION("version 1") {
    machine.write("proc/self/cgroup", "5:memory:/jobs/one\n4:cpu,cpuacct:/");
    machine.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712");
    CHECK(machine.memory() == physical);
    machine.write("sys/fs/cgroup/memory/jobs/one/memory.limit_in_bytes", "3000000");
    CHECK(machine.memory() == 3000000);
    machine.write("sys/fs/cgroup/memory/jobs/memory.limit_in_bytes", "2000000");
    CHECK(machine.memory() == 2000000);
  }
}

}  // namespace
}  // namespace carat::kernels::test
