#include "examples/carat/server/serve.h"

#include <fmt/format.h>

#include <cstdlib>

#include "examples/carat/cli/terminal.h"
#include "examples/carat/server/access.h"
#include "examples/carat/server/http.h"
#include "examples/carat/server/service.h"

namespace carat::cli {
namespace {

/// Other users can read a process's arguments, but not its environment.
std::optional<std::string> api_key_of(const ServeCommand& command) {
  std::optional<std::string> key = command.api_key;
  if (const char* variable = std::getenv("CARAT_API_KEY"); variable && !key) key = variable;
  if (key && key->empty()) throw Error("the API key is empty");
  return key;
}

}  // namespace

void run(const ServeCommand& command) {
  const std::optional<std::string> api_key = api_key_of(command);
  const hub::ModelFile file = find_model(command.model);
  // Before the slow part, so that a port in use is told at once.
  serve::HttpServer server(command.host, command.port);
  const serve::Access access = {server.is_loopback(), api_key};
  const Model model = load_model(file, command.companions, command.load);
  const std::string name = command.alias.value_or(file.path.stem().string());
  ChatOptions defaults = command.defaults;
  defaults.draft = command.companions.draft;
  serve::Sight sight = {command.image_budget, prepare_vision(file, command.companions)};
  serve::Service service(model, command.scheduler, name, defaults, sight);

  if (!access.is_local && !api_key)
    notify("anybody who can reach this address can use the server; --api-key would prevent that");
  server.run(
      {.on_start =
           [&] {
             notify(fmt::format("serving {} on {}, with a context of {} tokens, at {}/v1", name,
                                model.backend(), model.info().context, server.url()));
           },
       .on_drain = [] { notify("finishing the requests under way; a second signal drops them"); },
       .admit = [&](serve::Exchange& exchange) { access.admit(exchange); },
       .respond = [&](serve::Exchange& exchange) { service.respond(exchange); }});
}

}  // namespace carat::cli
