#include "examples/carat/bench/kernels/kernels.h"

#include <fmt/ranges.h>

#include "examples/carat/bench/kernels/results.h"
#include "examples/carat/cli/flags.h"
#include "examples/carat/cli/terminal.h"

namespace carat::cli {
namespace {

void add_words(CLI::App& app, const std::string& flag, std::vector<std::string>& target,
               const std::string& help) {
  const auto take = [&target](const std::vector<std::string>& words) { target = words; };
  app.add_option_function<std::vector<std::string>>(flag, take, help)
      ->delimiter(',')
      ->type_name("NAME");
}

/// Appends options for each instruction set that was asked for, or for all that are `present`.
void add_sets(std::vector<kernels::Options>& chosen, kernels::Options options,
              const std::vector<std::string>& asked, const std::vector<std::string>& present) {
  for (const std::string& name : asked.empty() ? present : asked) {
    options.isa = name == "auto" ? present.front() : name;
    if (std::ranges::find(present, options.isa) == present.end()) {
      throw Error(fmt::format("{}: expected auto or one that this machine runs ({}), found \"{}\"",
                              options.gpu ? "--gpu-isa" : "--isa", fmt::join(present, ", "), name));
    }
    chosen.push_back(options);
  }
}

std::vector<kernels::Options> instruction_sets_of(const KernelsCommand& command) {
  const bool names_cpu = command.device == Device::cpu || !command.cpu_sets.empty();
  const bool names_gpu = command.device == Device::cuda || !command.gpu_sets.empty();
  std::vector<kernels::Options> chosen;
  if (names_cpu || !names_gpu) {
    const int threads = command.threads > 0 ? command.threads : kernels::default_threads();
    add_sets(chosen, {.threads = threads}, command.cpu_sets, kernels::cpu_instruction_sets());
  }
  if (names_cpu && !names_gpu) return chosen;
  try {
    add_sets(chosen, {.gpu = true}, command.gpu_sets, kernels::gpu_instruction_sets());
  } catch (const Error& error) {
    if (names_gpu) throw;
    notify(fmt::format("leaving out the GPU: {}", error.what()));
  }
  return chosen;
}

}  // namespace

void add_flags(CLI::App& app, KernelsCommand& command) {
  using Output = KernelsCommand::Output;
  const auto filters = std::make_shared<kernel_bench::CaseFilters>();
  add_words(
      app, "-k,--kernel", filters->kernels,
      "product (or matmul), attention, gather, sampling (top-k), experts (MoE) (default: all)");
  add_words(app, "--size", filters->sizes, fmt::format("{} (default e2b)", short_names));
  add_words(
      app, "--shape", filters->shapes,
      "qkv, output, up, down, head, sliding, global, tokens, per-layer, logits, experts (default: "
      "all); or a matmul's OUTPUTSxINPUTS");
  add_words(app, "--type", filters->types, "Weight types, or all (default Q4_0,Q6_K)");
  add_words(app, "--cache-type", filters->cache_types, "KV cache types: F16 (default), Q8_0");
  add_list(app, "--rows", filters->rows, 1, kernel_bench::max_rows,
           "Tokens in a batch: 1 is decode, 512 prefill");
  add_list(app, "-d,--depth", filters->depths, 0, kernel_bench::max_depth,
           "Tokens already in the KV cache");
  add_choice(app, "--device", command.device,
             {{"auto", Device::automatic}, {"cpu", Device::cpu}, {"cuda", Device::cuda}},
             "Where kernels run (default auto: both)");
  add_words(app, "--isa", command.cpu_sets, "CPU kernels; auto is the best (default: all)");
  add_words(app, "--gpu-isa", command.gpu_sets, "GPU kernels; auto is the best (default: all)");
  add_number(app, "-t,--threads", command.threads, 0, max_threads, "CPU threads (default 0: auto)");

  kernel_bench::KernelSettings& settings = command.settings;
  add_number(app, "--seconds", settings.seconds, 0.0, 60.0, "Time for each case (default 0.1)");
  const auto take_rotation = [&settings](const std::string& text) {
    settings.rotation = parse_size("--rotate", text);
    if (settings.rotation > kernel_bench::max_rotation)
      throw CLI::ValidationError("--rotate", "expected 16G at most, found " + text);
  };
  add_value(app, "--rotate", "SIZE", take_rotation,
            "Memory that copies of the operands take (default: several times the caches)");
  add_number(app, "--tolerance", settings.tolerance, 0.0, 1.0,
             "Largest relative error that passes (default: each kernel's own)");
  app.add_flag_callback(
      "--no-peers", [&settings] { settings.baselines = false; },
      "Leave out the baselines, Eigen and cuBLAS");
  add_choice(app, "-o,--output", command.output,
             {{"md", Output::markdown}, {"json", Output::json}, {"svg", Output::svg}},
             "Format; svg is a roofline chart (default md)");

  app.parse_complete_callback([filters, &command] {
    if (command.device == Device::cpu && !command.gpu_sets.empty())
      throw CLI::ValidationError("--gpu-isa contradicts --device cpu");
    if (command.device == Device::cuda && !command.cpu_sets.empty())
      throw CLI::ValidationError("--isa contradicts --device cuda");
    try {
      command.cases = kernel_bench::list_cases(*filters);
    } catch (const Error& error) {
      throw CLI::ValidationError(error.what());
    }
  });
}

void run(const KernelsCommand& command) {
  using Output = KernelsCommand::Output;
  const bool is_table = command.output == Output::markdown;
  std::vector<kernel_bench::IsaResults> all_results;
  int failures = 0;
  for (const kernels::Options& options : instruction_sets_of(command)) {
    const kernel_bench::Processor processor =
        kernel_bench::measure_processor(options, command.settings);
    kernel_bench::IsaResults& isa_results =
        all_results.emplace_back(kernel_bench::IsaResults{processor});
    if (is_table)
      write(stdout, (all_results.size() > 1 ? "\n" : "") + kernel_bench::markdown_head(processor));
    if (!is_table) notify("measuring " + processor.description);
    for (const kernel_bench::Case& next : command.cases) {
      isa_results.results.push_back(kernel_bench::run_case(next, processor, command.settings));
      failures += isa_results.results.back().passed() ? 0 : 1;
      if (is_table)
        write(stdout, kernel_bench::markdown_row(processor, isa_results.results.back()));
    }
  }
  if (command.output == Output::json) write(stdout, kernel_bench::json_report(all_results));
  if (command.output == Output::svg) write(stdout, kernel_bench::roofline_chart(all_results));
  if (failures > 0) {
    throw Error(fmt::format("{} of {} checks against the reference failed", failures,
                            all_results.size() * command.cases.size()));
  }
}

}  // namespace carat::cli
