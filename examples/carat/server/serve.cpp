#include "examples/carat/server/serve.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>

#include "examples/carat/cli/flags.h"
#include "examples/carat/cli/terminal.h"
#include "examples/carat/cli/watch.h"
#include "examples/carat/server/access.h"
#include "examples/carat/server/http.h"
#include "examples/carat/server/limits.h"
#include "examples/carat/server/monitoring.h"
#include "examples/carat/server/page/page.h"
#include "examples/carat/server/routes.h"

namespace carat::cli {
namespace {

/// Other users can read a process's arguments, but not its environment.
std::optional<std::string> api_key_of(const ServeCommand& command) {
  std::optional<std::string> key = command.api_key;
  if (const char* variable = std::getenv("CARAT_API_KEY"); variable && !key) key = variable;
  if (key && key->empty()) throw Error("the API key is empty");
  return key;
}

/// Each choice takes a place in the batch or in the queue. A request for more than there are places
/// would get a 429 however often it was retried.
int max_choices(const SchedulerOptions& options) {
  if (options.parallel == 0) return serve::limits::choices;
  return std::min(options.parallel + options.queue, serve::limits::choices);
}

/// The flag takes a list with commas, and adds to it each time that it is given.
void add_allow_flag(CLI::App& app, const std::string& flag, std::vector<std::string>& allowed,
                    std::string (*normalize)(std::string_view), const std::string& help) {
  const auto take = [=, &allowed](const std::vector<std::string>& names) {
    try {
      for (const std::string& name : names) allowed.push_back(normalize(name));
    } catch (const Error& error) {
      throw CLI::ValidationError(flag, error.what());
    }
  };
  app.add_option_function<std::vector<std::string>>(flag, take, help)
      ->type_name("LIST")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->take_all();
}

}  // namespace

void add_flags(CLI::App& app, ServeCommand& serve) {
  add_model_flags(app, serve.model);
  add_text(app, "--host", "ADDRESS", serve.host, "The address to listen on (default 127.0.0.1)");
  add_number(app, "--port", serve.port, 0, 65535, "The port (default 8080); 0 takes any free port");
  add_text(app, "--api-key", "KEY", serve.api_key,
           "The key that clients must send (default: CARAT_API_KEY)");
  add_allow_flag(app, "--allow-host", serve.allowed_hosts, serve::normalize_host,
                 "Other names by which clients may call a server on a loopback address, or *");
  add_allow_flag(app, "--allow-origin", serve.allowed_origins, serve::normalize_origin,
                 "Web pages that may use the server, as https://chat.example.com, or *");
  app.add_flag("--tool-stream", serve.defaults.stream_calls,
               "Stream the arguments of tool calls in chat completions piece by piece");
  app.add_flag("--webui,!--no-webui", serve.has_page, "Serve the chat page (the default), or not");
  add_text(app, "-a,--alias", "NAME", serve.alias, "The model's name (default: the file's)");
  add_number(app, "--parallel", serve.scheduler.parallel, 0, max_streams,
             "Also -np. The most requests in one continuous batch (default 0: auto)");
  add_number(app, "--queue", serve.scheduler.queue, 0, 1 << 20,
             "How many more requests may wait before the server answers 429 (default 256)");
  const auto take_cache = [&serve](const std::string& text) {
    serve.scheduler.cache = parse_size("--cache", text);
  };
  add_value(app, "--cache", "SIZE", take_cache,
            "The most memory for the KV cache, as 1450M or 3.5G (default: auto)");
  const auto take_cache_dir = [&serve](const std::string& path) {
    if (path.empty()) throw CLI::ValidationError("--cache-dir", "expected the name of a folder");
    serve.scheduler.cache_dir = path;
  };
  add_value(app, "--cache-dir", "DIR", take_cache_dir,
            "A folder that keeps the KV cache of prompts across restarts");
  const auto take_cache_dir_size = [&serve](const std::string& text) {
    serve.scheduler.cache_dir_size = parse_size("--cache-dir-size", text);
  };
  add_value(app, "--cache-dir-size", "SIZE", take_cache_dir_size,
            "The most that it takes of that folder (default 8G)")
      ->needs("--cache-dir");
  add_answer_flags(app, serve.defaults);
  add_image_budget_flag(app, serve.image_budget);
  add_companion_flags(app, serve.companions);
  add_load_flags(app, serve.load);
}

void run(const ServeCommand& command) {
  const std::optional<std::string> api_key = api_key_of(command);
  const hub::ModelFile file = find_model(command.model);
  // Bound before the model is loaded, so that a port in use is reported at once.
  serve::HttpServer server(command.host, command.port);
  const serve::AccessPolicy access = {server.is_loopback(), api_key, command.allowed_hosts,
                                      command.allowed_origins};
  const Model model = load_model(file, command.companions, command.load);
  const std::jthread watchdog = start_model_watchdog();
  const std::string name = command.alias.value_or(
      file.ollama_name.empty() ? file.path.stem().string() : file.ollama_name);
  ChatOptions defaults = command.defaults;
  defaults.draft = command.companions.draft;
  const PrepareMmproj prepare = prepare_mmproj(file, command.companions);
  serve::ServedModel served = {
      model,    Scheduler(model, command.scheduler), name,
      defaults, max_choices(command.scheduler),      {command.image_budget, prepare}};

  if (!access.is_loopback && !api_key)
    notify("anybody who can reach this address can use the server; --api-key would prevent that");
  std::signal(SIGPIPE, SIG_IGN);  // whoever reads the log may leave before the server does
  server.run(
      {.on_start =
           [&] {
             notify(fmt::format("serving {} on {}, with a context of {} tokens, at {}/v1", name,
                                model.backend(), model.info().context, server.url()));
             if (command.has_page && is_terminal(stderr))
               notify(fmt::format("the chat page is at {}/", server.url()));
           },
       .on_drain = [] { notify("finishing the requests under way; a second signal drops them"); },
       .admit = [&](serve::HttpExchange& exchange) { access.admit(exchange); },
       .respond =
           [&](serve::HttpExchange& exchange) {
             if (const auto change = find_model_change())
               throw serve::HttpError(503, std::string(*change));
             if (!command.has_page && serve::asks_for_page(exchange))
               throw serve::HttpError(404, "--no-webui has turned the chat page off");
             serve::respond(served, exchange);
           },
       .respond_with_error = serve::respond_with_error,
       .on_end = serve::log_request});
}

}  // namespace carat::cli
