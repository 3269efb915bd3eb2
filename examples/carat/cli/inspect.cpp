// `carat inspect`: what a GGUF file holds, and the memory that running it would take.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <functional>
#include <map>

#include "carat/gguf.h"
#include "examples/carat/cli/command.h"
#include "examples/carat/cli/flags.h"
#include "examples/carat/cli/terminal.h"

namespace carat::cli {
namespace {

struct InspectCommand {
  ModelChoice model;
  Companions companions;
  LoadOptions load;
  bool tensors = false;  ///< lists each tensor, not only the totals by type
};

constexpr std::size_t max_shown_elements = 6;
constexpr std::size_t max_shown_characters = 60;

std::string excerpt(std::string_view text) {
  std::size_t end = 0;
  for (std::size_t count = 0; count < max_shown_characters && end < text.size(); ++count)
    end += first_character(text.substr(end)).size();
  const std::string rest = end < text.size() ? fmt::format("... ({} bytes)", text.size()) : "";
  return fmt::format("\"{}\"{}", printable_line(text.substr(0, end)), rest);
}

template <typename T>
std::vector<std::string> first_elements(const gguf::Value& value) {
  std::vector<std::string> shown;
  for (const T element : value.as_vector<T>()) {
    if (shown.size() == max_shown_elements) break;
    if constexpr (std::same_as<T, std::string_view>) {
      shown.push_back(excerpt(element));
    } else {
      shown.push_back(fmt::format("{}", element));
    }
  }
  return shown;
}

std::vector<std::string> first_elements(const gguf::Value& value) {
  switch (value.type()) {
    case gguf::ValueType::string:
      return first_elements<std::string_view>(value);
    case gguf::ValueType::boolean:
      return first_elements<bool>(value);
    case gguf::ValueType::f32:
      return first_elements<float>(value);
    case gguf::ValueType::f64:
      return first_elements<double>(value);
    case gguf::ValueType::u64:
      return first_elements<std::uint64_t>(value);
    default:
      return first_elements<std::int64_t>(value);
  }
}

std::string metadata_section(const gguf::File& file) {
  std::string text = "Metadata\n";
  for (const gguf::Value& value : file.metadata()) {
    std::string type(gguf::type_name(value.type()));
    if (value.is_array()) type += fmt::format("[{}]", value.size());
    text += fmt::format("  {:<44} {:<14} {}{}\n", printable_line(value.key()), type,
                        fmt::join(first_elements(value), ", "),
                        value.size() > max_shown_elements ? ", ..." : "");
  }
  return text;
}

std::string tensor_section(const gguf::File& file) {
  std::string text = "\nTensors\n";
  for (const gguf::Tensor& tensor : file.tensors()) {
    text += fmt::format("  {:<44} {:<8} {:>10}  {}\n", printable_line(tensor.name),
                        gguf::type_info(tensor.type).name, format_size(tensor.data.size()),
                        fmt::join(tensor.shape, " x "));
  }
  return text;
}

std::string type_section(const gguf::File& file) {
  struct Total {
    int tensors = 0;
    std::size_t bytes = 0;
  };
  std::map<std::string_view, Total> totals;
  for (const gguf::Tensor& tensor : file.tensors()) {
    Total& total = totals[gguf::type_info(tensor.type).name];
    ++total.tensors;
    total.bytes += tensor.data.size();
  }
  std::string text = "\nTensors by type\n";
  for (const auto& [type, total] : totals) {
    text += fmt::format("  {:<8} {:>10}  in {}\n", type, format_size(total.bytes), total.tensors);
  }
  return text;
}

std::string devices(const ModelInfo& model) {
  if (model.gpu_layers == 0) return "on the CPU";
  std::string text = "on the GPU";
  if (model.gpu_layers < model.layers)
    text += fmt::format(" for {} of {} layers", model.gpu_layers, model.layers);
  if (model.cpu_expert_layers > 0)
    text += fmt::format(", less the experts of {}", model.cpu_expert_layers);
  return text;
}

std::string memory_section(const ModelInfo& model) {
  const auto line = [&](std::string_view name, std::string_view host, std::string_view gpu,
                        std::string_view remark) {
    std::string text = fmt::format("  {:<8} {:>10}", name, host);
    if (model.device == Device::cuda) text += fmt::format(" {:>10}", gpu);
    return remark.empty() ? text + "\n" : fmt::format("{}  {}\n", text, remark);
  };
  const MemoryPlan& host = model.host_memory;
  const MemoryPlan& gpu = model.gpu_memory;
  const auto row = [&](std::string_view name, auto bytes_of, std::string_view remark) {
    return line(name, format_size(std::invoke(bytes_of, host)),
                format_size(std::invoke(bytes_of, gpu)), remark);
  };
  const auto total = [](const MemoryPlan& plan) {
    return plan.resident + plan.cache + plan.scratch + plan.drafter + plan.vision + plan.audio;
  };
  const auto row_if_used = [&](std::string_view name, auto part, std::string_view remark) {
    return host.*part + gpu.*part > 0 ? row(name, part, remark) : "";
  };
  return fmt::format("\nMemory for Gemma 4 {} {}, with a context of {} tokens\n",
                     printable_line(model.name), devices(model), model.context) +
         line("", "host", "GPU", "") +
         row("resident", &MemoryPlan::resident, "weights that stay in memory") +
         row("KV", &MemoryPlan::cache, "at a full context; taken as a sequence grows") +
         row("scratch", &MemoryPlan::scratch, "working buffers") +
         row_if_used("drafter", &MemoryPlan::drafter, "all that the drafter takes") +
         row_if_used("vision", &MemoryPlan::vision,
                     "for the largest image; taken when the first comes") +
         row_if_used("audio", &MemoryPlan::audio,
                     "for 30 seconds; taken when the first clip comes") +
         row("total", total, "") +
         row("lazy", &MemoryPlan::lazy, "tables left in the file; only the rows used are read");
}

void add_flags(CLI::App& app, InspectCommand& inspect) {
  add_model_flags(app, inspect.model);
  app.add_flag("--tensors", inspect.tensors, "List every tensor");
  add_companion_flags(app, inspect.companions);
  add_load_flags(app, inspect.load);
}

void run(const InspectCommand& command) {
  const hub::ModelFile model = find_model(command.model);
  const gguf::File file(model.path);
  write(stdout, metadata_section(file));
  if (command.tensors) write(stdout, tensor_section(file));
  write(stdout, type_section(file));

  std::string memory;
  try {
    memory = memory_section(plan_model(model, command.companions, command.load));
  } catch (const Error& error) {
    notify(fmt::format("no memory plan: {}", error.what()));
  }
  write(stdout, memory);
}

}  // namespace

Command define_inspect(CLI::App& app) { return define_command<InspectCommand>(app); }

}  // namespace carat::cli
