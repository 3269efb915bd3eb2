// Times a resumed conversation against one that is computed again. See docs/guide/sessions.md.
#include <carat/carat.h>
#include <fmt/format.h>

#include <chrono>
#include <exception>
#include <string>
#include <utility>
#include <vector>

#include "tests/support/temporary_folder.h"

namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// Returns the 20 best tokens of each position of an answer, with their log probabilities.
std::vector<std::pair<carat::Token, float>> best_of(const carat::Reply& reply) {
  std::vector<std::pair<carat::Token, float>> all;
  for (const carat::Logprobs& position : reply.logprobs) {
    for (const carat::Logprob& best : position.best) all.emplace_back(best.token, best.logprob);
  }
  if (all.empty()) throw carat::Error("the answer has no text, so there are no bits to compare");
  return all;
}

int time_resume(const char* path, int tokens, int threads) {
  const auto new_chat = [&] {
    const carat::LoadOptions options = {
        .device = carat::Device::cpu,
        .context = tokens + 256,
        .threads = threads,
        .on_notice = [](std::string_view notice) { fmt::print("notice: {}\n", notice); }};
    return carat::Chat(carat::Model::load(path, options),
                       {.sampling = {.temperature = 0}, .max_tokens = 16, .logprobs = 20});
  };
  constexpr std::string_view question = "What was the first number?";
  const carat::test::TemporaryFolder folder;

  std::vector<carat::Message> history;
  carat::Reply uninterrupted;
  {
    carat::Chat chat = new_chat();
    for (int number = 1; std::ssize(chat.prompt()) < tokens; ++number) {
      chat.history().push_back({.text = fmt::format("Remember the number {}.", number * 7919)});
      chat.history().push_back({.role = carat::Role::assistant, .text = "I will remember it."});
    }
    chat.send("That is all.");
    history = chat.history();
    const auto start = Clock::now();
    chat.save(folder / "saved");
    fmt::print("saved       {:8.3f} s  {:.1f} MiB\n", seconds_since(start),
               static_cast<double>(file_size(folder / "saved")) / (1 << 20));
    uninterrupted = chat.send(question);
  }

  // Returns the seconds from the start of `prepare` to the first token.
  carat::Reply reply;
  const auto time = [&](std::string_view name, const auto& prepare) {
    carat::Chat chat = new_chat();
    const auto start = Clock::now();
    prepare(chat);
    reply = chat.send(question);
    const double seconds = seconds_since(start) - reply.statistics.generation_seconds;
    fmt::print("{:11} {:8.3f} s  {} of {} tokens cached\n", name, seconds,
               reply.statistics.cached_tokens, reply.statistics.prompt_tokens);
    return seconds;
  };
  const double recomputed =
      time("recomputed", [&](carat::Chat& chat) { chat.history() = history; });
  const double resumed = time("resumed", [&](carat::Chat& chat) { chat.load(folder / "saved"); });
  const bool is_exact = best_of(reply) == best_of(uninterrupted);
  fmt::print("{:.1f} times sooner, with {} bits at {} positions\n", recomputed / resumed,
             is_exact ? "the same" : "OTHER", reply.logprobs.size());
  return is_exact ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) throw carat::Error("usage: time_resume MODEL TOKENS THREADS");
  return time_resume(argv[1], std::stoi(argv[2]), std::stoi(argv[3]));
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 2;
}
