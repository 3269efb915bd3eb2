// Processes that fork, are killed or run out of disk. CARAT_KILLS sets the number of kills.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <optional>
#include <random>
#include <thread>

#include "tests/engine/session_support.h"

namespace carat::test {
namespace {

/// Runs `body` in a child process, which exits with 0 if that returns true and dies if it hangs.
pid_t start_child(const std::function<bool()>& body) {
  const pid_t child = fork();
  if (child != 0) return child;
  std::signal(SIGALRM, SIG_DFL);
  alarm(120);
  try {
    _exit(body() ? 0 : 1);
  } catch (...) {
    _exit(2);
  }
}

int status_of(pid_t child) {
  REQUIRE(child > 0);
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  return status;
}

bool throws_with(const std::function<void()>& call, std::string_view part) {
  try {
    call();
  } catch (const Error& error) {
    return std::string_view(error.what()).find(part) != std::string_view::npos;
  }
  return false;
}

TEST_CASE("after a fork, models work in both processes, and a Scheduler in the parent") {
  const LoadOptions options = {.device = Device::cpu, .threads = 2};
  const Model model = Model::load(model_path("tiny-e.qat"), options);
  const std::vector<Token> tokens = sample_tokens(5);
  const Floats expected = last_logits(model, tokens);
  std::optional<Scheduler> scheduler(model);
  const auto complete = [&] { return scheduler->complete(tokens, {.max_tokens = 1}).wait(); };
  complete();

  CHECK(status_of(start_child([&] {
          const bool is_refused = throws_with(complete, "fork");
          scheduler.reset();
          scheduler.emplace(model);
          return is_refused && complete().statistics.generated_tokens == 1 &&
                 last_logits(model, tokens) == expected &&
                 last_logits(Model::load(model_path("tiny-e.qat"), options), tokens) == expected;
        })) == 0);
  CHECK(last_logits(model, tokens) == expected);
  CHECK(complete().statistics.generated_tokens == 1);
}

TEST_CASE("a model that another thread was computing with is refused after a fork") {
  std::atomic<bool> is_computing = false;
  std::atomic<bool> has_forked = false;
  LoadOptions options = {.device = Device::cpu, .threads = 1};
  options.on_layer = [&](int, int, std::span<float>) {
    is_computing = true;
    while (!has_forked) std::this_thread::yield();
  };
  const Model model = Model::load(model_path("tiny-e.qat"), options);
  const auto feed = [&] { Sequence(model).feed(sample_tokens(1)); };
  const std::jthread other(feed);
  while (!is_computing) std::this_thread::yield();
  const pid_t child = start_child([&] { return throws_with(feed, "forked"); });
  has_forked = true;
  CHECK(status_of(child) == 0);
}

TEST_CASE("a full disk leaves the old session whole, and no other file") {
  const TemporaryFolder folder;
  Sequence sequence(Model::load(model_path("tiny-e.qat"), targets().front()));
  sequence.feed(sample_tokens(3));
  sequence.save(folder / "saved");
  const std::string before = contents_of(folder / "saved");
  sequence.feed(sample_tokens(100));
  CHECK(status_of(start_child([&] {
          std::signal(SIGXFSZ, SIG_IGN);
          const rlimit limit = {100000, 100000};
          return setrlimit(RLIMIT_FSIZE, &limit) == 0 &&
                 throws_with([&] { sequence.save(folder / "saved"); }, "cannot write");
        })) == 0);
  CHECK(contents_of(folder / "saved") == before);
  CHECK(files_in(folder.path()).size() == 1);
}

TEST_CASE("kills at random moments leave a session that resumes with the right bits") {
  const char* const asked = std::getenv("CARAT_KILLS");
  const int kills = asked != nullptr ? std::atoi(asked) : 6;
  const TemporaryFolder folder;
  Restarted parent(model_path("tiny-e.qat"), targets().front());
  std::vector<Sequence> versions;
  for (const int size : {70, 150, 200})
    versions.emplace_back(parent.model).feed(sample_tokens(size));
  const auto logits_after = [](Sequence sequence) {
    sequence.feed(sample_tokens(2));
    return Floats(sequence.logits().begin(), sequence.logits().end());
  };
  const auto start = std::chrono::steady_clock::now();
  for (const Sequence& version : versions) version.save(folder / "saved");
  const auto round = std::chrono::steady_clock::now() - start;

  std::mt19937 random(1);
  for (int killed = 0; killed < kills; ++killed) {
    const auto save_for_ever = [&]() -> bool {
      for (int i = killed;; ++i) versions[i % versions.size()].save(folder / "saved");
    };
    const std::array writers = {start_child(save_for_ever), start_child(save_for_ever)};
    for (const pid_t writer : writers) {
      REQUIRE(writer > 0);
      std::this_thread::sleep_for(round * std::uniform_real_distribution(0.0, 1.5)(random));
      kill(writer, SIGKILL);
    }
    for (const pid_t writer : writers) CHECK(WIFSIGNALED(status_of(writer)));

    Sequence resumed(parent.model);
    resumed.load(folder / "saved");
    CHECK(parent.notices().empty());
    const auto saved = std::ranges::find_if(versions, [&](const Sequence& version) {
      return std::ranges::equal(version.tokens(), resumed.tokens());
    });
    REQUIRE(saved != versions.end());
    CHECK(logits_after(resumed) == logits_after(*saved));
    CHECK(files_in(folder.path()).size() <= 2);
  }
  versions.front().save(folder / "saved");
  CHECK(files_in(folder.path()).size() == 1);
}

}  // namespace
}  // namespace carat::test
