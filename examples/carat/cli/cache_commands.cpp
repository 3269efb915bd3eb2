// `carat pull`, `carat list` and `carat rm`: the models that are stored on this machine.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "engine/hub/hub.h"
#include "examples/carat/cli/command.h"
#include "examples/carat/cli/flags.h"
#include "examples/carat/cli/models.h"
#include "examples/carat/cli/terminal.h"

namespace carat::cli {
namespace {

/// Downloads the latest version of a model, with its drafter, and prints its path.
struct PullCommand {
  std::optional<hub::Reference> repository;  ///< unset is the default model
  bool mmproj = false;
  bool no_drafter = false;
};

void add_flags(CLI::App& app, PullCommand& pull) {
  add_repository(app, "model", pull.repository,
                 fmt::format("A Hugging Face repository, {} (default e2b)", short_names));
  app.add_flag("--mmproj", pull.mmproj,
               "Also download the multimodal projector, for images and audio");
  app.add_flag("--no-drafter", pull.no_drafter, "Leave out the MTP drafter");
}

void run(const PullCommand& command) {
  const hub::ModelFile model =
      hub::update(command.repository.value_or(default_model()), show_progress());
  if (!command.no_drafter) hub::find_drafter(model, show_progress());
  if (command.mmproj &&
      !hub::get_companion(model, hub::Companion::mmproj, hub::Lookup::hub, show_progress()))
    throw Error(fmt::format("{} has no mmproj", model.repository));
  write(stdout, model.path.string() + "\n");
}

struct ListCommand {};

void add_flags(CLI::App& /*app*/, ListCommand& /*list*/) {}

std::string companions_of(const hub::StoredModel& model) {
  if (model.has_drafter) return model.has_mmproj ? "drafter, mmproj" : "drafter";
  return model.has_mmproj ? "mmproj" : "none";
}

void run(const ListCommand& /*command*/) {
  const std::vector<hub::StoredModel> models = hub::list(show_progress());
  if (models.empty()) return notify("there are no models yet; `carat pull` downloads one");
  std::size_t width = std::string_view("NAME").size();
  for (const auto& model : models) width = std::max(width, printable_line(model.name).size());
  const auto row = [&](std::string_view name, std::string_view store, std::string_view size,
                       std::string_view companions, std::string_view types) {
    write(stdout, fmt::format("{:<{}}  {:<12}  {:>10}  {:<15}  {}\n", printable_line(name), width,
                              store, size, companions, types));
  };
  row("NAME", "STORE", "SIZE", "COMPANIONS", "TYPES");
  for (const hub::StoredModel& model : models) {
    row(model.name, model.file.repository.empty() ? "Ollama" : "Hugging Face",
        format_size(model.size), companions_of(model),
        fmt::format("{}", fmt::join(model.types, ", ")));
    if (model.problem)
      write(stdout, fmt::format("  unusable: {}\n", printable_line(*model.problem)));
  }
}

struct RemoveCommand {
  std::string model;
};

void add_flags(CLI::App& app, RemoveCommand& remove) {
  add_text(app, "model", "OWNER/NAME[:QUANT]", remove.model,
           fmt::format("A Hugging Face repository, {}", short_names))
      ->required();
}

void run(const RemoveCommand& command) {
  const std::optional<hub::Reference> model = hub::parse_reference(command.model);
  if (!model) {
    throw UsageError(fmt::format(
        "expected OWNER/NAME[:QUANT], {}, found \"{}\"; only `ollama rm` removes Ollama's models",
        short_names, command.model));
  }
  const std::uint64_t freed = hub::remove(*model, show_progress());
  notify(fmt::format("freed {}", format_size(freed)));
}

}  // namespace

Command define_pull(CLI::App& app) { return define_command<PullCommand>(app); }

Command define_list(CLI::App& app) { return define_command<ListCommand>(app); }

Command define_remove(CLI::App& app) { return define_command<RemoveCommand>(app); }

}  // namespace carat::cli
