#include "examples/carat/bench/image.h"

#include <fmt/format.h>

#include <chrono>
#include <cmath>
#include <random>

#include "carat/chat.h"
#include "examples/carat/bench/provenance.h"

namespace carat::cli {

Report time_pictures(const BenchCommand& command) {
  // About 10 by 7, and just what the budget allows: 960 x 672 for 280 tokens.
  constexpr int token_side = 48;
  const int columns = static_cast<int>(std::sqrt(command.image_tokens * 10 / 7));
  const int width = columns * token_side;
  const int height = command.image_tokens / columns * token_side;

  const hub::ModelFile file = find_model(command.model);
  LoadOptions load = only_load(command);
  load.mmproj = find_mmproj(file, command.companions);
  const Model model = Model::load(file.path, load);

  std::vector<std::uint8_t> rgb(3 * width * height);
  std::mt19937 random;
  int prompt_tokens = 0;
  const auto time_one = [&] {
    std::ranges::generate(rgb, std::ref(random));
    Chat chat(model, {.max_tokens = 1});
    const auto start = std::chrono::steady_clock::now();
    chat.history().push_back({.text = "What is in this picture?",
                              .images = {{Image(width, height, rgb, command.image_tokens)}}});
    prompt_tokens = chat.respond().statistics.prompt_tokens;
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  const double first = time_one();  // which loads the encoder
  std::vector<double> seconds(command.repetitions);
  std::ranges::generate(seconds, time_one);

  return {{"model_filename", file.path.string()},
          {"mmproj_filename", load.mmproj.string()},
          {"width", width},
          {"height", height},
          {"n_prompt", prompt_tokens},
          {"first_seconds", first},
          {"seconds", summarise(seconds)},
          {"encoder_device", model.info().gpu_memory.vision > 0 ? "cuda" : "cpu"},
          {"program", attest_program()},
          {"engine", attest_engine(model)}};
}

std::string pictures_markdown(const Report& pictures) {
  const std::string table = markdown_table(
      {{"picture", "encoder on", "prompt tokens", "seconds to a token", "the first time"},
       {fmt::format("{} x {}", pictures.at("width").dump(), pictures.at("height").dump()),
        pictures.at("encoder_device"), pictures.at("n_prompt").dump(),
        summary_cell(pictures.at("seconds")),
        fmt::format("{:.3f}", pictures.at("first_seconds").get<double>())}},
      2);
  return fmt::format("{}\n- {}\n- {}\n", table, describe_engine(pictures.at("engine")),
                     describe_program(pictures.at("program")));
}

}  // namespace carat::cli
