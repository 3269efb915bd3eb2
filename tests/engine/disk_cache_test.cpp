// A Scheduler's cache of prompts on disk. Destroying a Scheduler waits for its writes.
#include <algorithm>
#include <future>

#include "engine/kv/system.h"
#include "tests/engine/session_support.h"

namespace carat::test {
namespace {

/// Each call of `ask` is a server's whole life.
struct CachingServer {
  CachingServer() {
    load.batch = 8;  // so few rows have the same bits however they are combined
    load.context = 1024;
  }

  Reply ask(char system, const std::string& question, int system_size = 300) {
    ChatOptions asked = with_logprobs(3);
    asked.system = std::string(system_size, system);
    Restarted started(model_path(name), load);
    Reply reply = Scheduler(started.model, options).chat({{{.text = question}}}, asked).wait();
    notices = started.notices();
    return reply;
  }

  int cached(char system, const std::string& question = "why?") {
    return ask(system, question).statistics.cached_tokens;
  }

  std::uintmax_t bytes() const {
    std::uintmax_t total = 0;
    for (const auto& file : files_in(options.cache_dir)) total += file_size(file);
    return total;
  }

  TemporaryFolder folder;
  std::string name = "tiny-e.qat";
  LoadOptions load = targets().front();
  SchedulerOptions options = {.cache_dir = folder / "cache"};
  std::string notices;
};

TEST_CASE("after a restart, a prompt or its system prompt comes from the disk", "[threads]") {
  CachingServer server;
  server.load.cache_type = GENERATE(CacheType::f16, CacheType::q8_0);
  const std::string question(300, '8');
  const Reply cold = server.ask('7', question);
  CHECK(cold.statistics.cached_tokens == 0);
  const std::uintmax_t bytes = server.bytes();

  const Reply warm = server.ask('7', question);
  CHECK(warm.statistics.cached_tokens == (cold.statistics.prompt_tokens - 1) / 64 * 64);
  CHECK(bits_of(warm) == bits_of(cold));
  CHECK(server.bytes() == bytes);

  // The system prompt's window lies far behind the end of the prompt that was stored.
  const Reply other = server.ask('7', "why?");
  CHECK(other.statistics.cached_tokens == 256);
  CHECK(server.notices.empty());
  using std::filesystem::perms;
  CHECK(status(server.options.cache_dir).permissions() == perms::owner_all);
  for (const auto& file : files_in(server.options.cache_dir))
    CHECK(status(file).permissions() == (perms::owner_read | perms::owner_write));

  server.options = {};
  CHECK(bits_of(other) == bits_of(server.ask('7', "why?")));
}

TEST_CASE("prompts that part in the middle of a turn hit from the third on") {
  CachingServer server;
  const auto cached = [&](char last) {
    return server.ask('7', std::string(270, '8') + std::string(200, last), 0)
        .statistics.cached_tokens;
  };
  cached('1');
  cached('2');
  CHECK(cached('3') == 256);
}

TEST_CASE("the disk cache serves no other model or type, and mends what is damaged") {
  CachingServer server;
  const Reply cold = server.ask('7', "why?");
  const std::uintmax_t whole = server.bytes();
  const std::string damage = GENERATE("a block", "the index", "cut short");
  CAPTURE(damage);
  for (const auto& file : files_in(server.options.cache_dir)) {
    std::string bytes = contents_of(file);
    bytes[damage == "the index" ? 100 : bytes.size() / 2] ^= 1;
    if (damage == "cut short") bytes.resize(bytes.size() / 2);
    overwrite(file, bytes);
  }
  CHECK(bits_of(server.ask('7', "why?")) == bits_of(cold));
  CHECK_THAT(server.notices, contains("damaged"));
  CHECK(server.cached('7') >= 256);
  CHECK(server.notices.empty());
  CHECK(server.bytes() == whole);

  server.name = "tiny-e.Q8_0";
  CHECK(server.cached('7') == 0);
  server.load.cache_type = CacheType::q8_0;
  CHECK(server.cached('7') == 0);
}

TEST_CASE("the disk cache keeps a file that it cannot open for a while") {
  CachingServer server;
  const std::vector<Token> prompt = sample_tokens(140);
  const auto load = [&] { return Model::load(model_path(server.name), server.load); };
  const auto cached = [&](const Scheduler& scheduler, std::span<const Token> tokens) {
    return scheduler.complete(tokens, {.max_tokens = 1}).wait().statistics.cached_tokens;
  };
  cached(Scheduler(load(), server.options), prompt);
  const std::filesystem::path file = files_in(server.options.cache_dir).at(0);

  // A folder under the file's name cannot be opened as a session, even by root.
  const Scheduler scheduler(load(), server.options);
  rename(file, server.folder / "aside");
  create_directory(file);
  cached(scheduler, sample_tokens(70, 1));
  CHECK(remove(file));
  rename(server.folder / "aside", file);
  CHECK(cached(scheduler, prompt) == 128);
}

TEST_CASE("the disk cache keeps to its budget, and to its own files") {
  CachingServer server;
  server.cached('1');
  const std::uintmax_t one = server.bytes();
  const std::filesystem::path foreign =
      server.options.cache_dir / (std::string(32, '0') + ".carat-kv");
  overwrite(foreign, "");
  server.options.cache_dir_size = 2 * one + one / 4;

  server.cached('2');
  CHECK(server.cached('1') >= 256);
  server.cached('3');
  CHECK(server.bytes() == 2 * one);
  CHECK(server.cached('1') >= 256);
  CHECK(server.cached('2') == 0);

  server.options.cache_dir_size = 1000;
  CHECK(server.cached('2') == 0);
  CHECK(files_in(server.options.cache_dir) == std::vector{foreign});

  server.options.cache_dir = foreign;
  CHECK_THROWS_WITH(server.cached('2'), contains(foreign.string()));
}

TEST_CASE("answers go on while the disk cache cannot write", "[threads]") {
  CachingServer server;
  {
    const Scheduler scheduler(Model::load(model_path(server.name), server.load), server.options);
    const AtomicFile other_writer(server.options.cache_dir / "prefix");
    for (const int variant : {1, 2, 3}) {
      const CompletionOptions asked = {.sampling = greedy_without_end(), .max_tokens = 5};
      CHECK(scheduler.complete(sample_tokens(70, variant), asked).wait().finish == Finish::length);
    }
    CHECK(server.bytes() == 0);
  }
  CHECK(files_in(server.options.cache_dir).size() == 3);
}

TEST_CASE("two schedulers share a folder that is too small for either", "[threads]") {
  CachingServer server;
  server.options.cache_dir_size = 3 << 20;
  const CompletionOptions asked = {
      .sampling = greedy_without_end(), .max_tokens = 2, .logprobs = 3};
  const auto serve = [&](const Model& model, const SchedulerOptions& options) {
    const Scheduler scheduler(model, options);
    std::vector<Request> requests;
    requests.reserve(8);
    std::vector<Reply> replies;
    for (int i = 0; i < 8; ++i) {
      requests.push_back(scheduler.complete(sample_tokens(140, i % 5), asked));
      if (i > 0) replies.push_back(requests[i - 1].wait());
    }
    return replies;
  };
  const auto load = [&] { return Model::load(model_path(server.name), server.load); };
  const std::vector<Reply> expected = serve(load(), {});
  auto other = std::async(std::launch::async, serve, load(), server.options);
  for (const std::vector<Reply>& replies : {serve(load(), server.options), other.get()}) {
    for (std::size_t i = 0; i < replies.size(); ++i)
      CHECK(bits_of(replies[i]) == bits_of(expected[i]));
  }
  CHECK(server.bytes() > 0);
  CHECK(server.bytes() <= server.options.cache_dir_size);
}

}  // namespace
}  // namespace carat::test
