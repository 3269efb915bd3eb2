#include "engine/hub/settings.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <initializer_list>
#include <optional>
#include <sstream>

#include "carat/error.h"
#include "examples/carat/cli/strings.h"

namespace carat::hub {
namespace {

namespace fs = std::filesystem;

/// The first of these variables that is set and not empty.
std::optional<std::string> variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return std::nullopt;
}

fs::path user_home() {
  if (const auto home = variable({"HOME"})) return *home;
  if (const passwd* user = getpwuid(getuid())) return user->pw_dir;
  throw Error("there is no home folder for the model cache; set HF_HOME");
}

std::optional<fs::path> path_variable(std::initializer_list<const char*> names) {
  const auto value = variable(names);
  if (!value) return std::nullopt;
  return value->starts_with("~/") ? user_home() / value->substr(2) : fs::absolute(*value);
}

bool switch_variable(std::initializer_list<const char*> names) {
  const std::string value = cli::lower_case(variable(names).value_or(""));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

std::chrono::seconds timeout_variable(const char* name, long standard) {
  constexpr long day = 86400;  // libcurl counts in 32-bit milliseconds
  const long seconds = std::strtol(variable({name}).value_or("").c_str(), nullptr, 10);
  return std::chrono::seconds(seconds > 0 ? std::min(seconds, day) : standard);
}

fs::path hub_home() {
  if (const auto home = path_variable({"HF_HOME"})) return *home;
  if (const auto caches = path_variable({"XDG_CACHE_HOME"})) return *caches / "huggingface";
  return user_home() / ".cache/huggingface";
}

/// Only the first word counts, so that a token can never add a line to a request.
std::string read_token(const fs::path& home) {
  std::string token;
  if (switch_variable({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return token;
  if (const auto given = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"})) {
    std::istringstream(*given) >> token;
  } else {
    std::ifstream(path_variable({"HF_TOKEN_PATH"}).value_or(home / "token")) >> token;
  }
  return token;
}

}  // namespace

Settings Settings::from_environment() {
  const fs::path home = hub_home();
  std::string endpoint = variable({"HF_ENDPOINT"}).value_or("https://huggingface.co");
  while (endpoint.ends_with('/')) endpoint.pop_back();
  return {
      .endpoint = endpoint,
      .cache = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}).value_or(home / "hub"),
      .token = read_token(home),
      .certificates = variable({"SSL_CERT_FILE", "CURL_CA_BUNDLE"}).value_or(""),
      .offline = switch_variable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}),
      .metadata_timeout = timeout_variable("HF_HUB_ETAG_TIMEOUT", 10),
      .stall_timeout = timeout_variable("HF_HUB_DOWNLOAD_TIMEOUT", 30),
  };
}

}  // namespace carat::hub
