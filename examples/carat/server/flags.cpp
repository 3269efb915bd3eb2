#include "examples/carat/cli/flags.h"

#include "examples/carat/server/serve.h"

namespace carat::cli {

void add_flags(CLI::App& app, ServeCommand& serve) {
  add_model_flags(app, serve.model);
  add_text(app, "--host", "ADDRESS", serve.host, "Where to listen (default 127.0.0.1)");
  add_number(app, "--port", serve.port, 0, 65535, "Default 8080; 0 takes any that is free");
  add_text(app, "--api-key", "KEY", serve.api_key, "Clients must send it (default: CARAT_API_KEY)");
  add_text(app, "-a,--alias", "NAME", serve.alias, "The model's name (default: the file's)");
  add_number(app, "--parallel", serve.scheduler.parallel, 0, max_streams,
             "Also -np. Most answers generated at once (default 0: auto)");
  add_number(app, "--queue", serve.scheduler.queue, 0, 1 << 20,
             "How many more may wait before the server answers 429 (default 256)");
  const auto take_cache = [&serve](const std::string& text) {
    serve.scheduler.cache = parse_size("--cache", text);
  };
  add_value(app, "--cache", "SIZE", take_cache,
            "Most memory for the KV cache, as 1450M or 3.5G (default: auto)");
  add_answer_flags(app, serve.defaults);
  add_image_budget_flag(app, serve.image_budget);
  add_companion_flags(app, serve.companions);
  add_load_flags(app, serve.load);
}

}  // namespace carat::cli
