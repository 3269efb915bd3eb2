#include "engine/hub/system.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <pwd.h>
#include <sys/file.h>
#include <unistd.h>

#ifdef __linux__
#include <sys/auxv.h>
#endif

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <initializer_list>
#include <optional>
#include <sstream>
#include <system_error>
#include <thread>
#include <utility>

#include "carat/error.h"
#include "engine/hub/text.h"

namespace carat::hub {
namespace {

namespace fs = std::filesystem;

/// Returns the first of these environment variables that is set and not empty.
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
  const std::string value = lower_case(variable(names).value_or(""));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

std::chrono::seconds timeout_variable(const char* name, long by_default) {
  constexpr long day = 86400;  // libcurl counts in 32-bit milliseconds
  const long seconds = std::strtol(variable({name}).value_or("").c_str(), nullptr, 10);
  return std::chrono::seconds(seconds > 0 ? std::min(seconds, day) : by_default);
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

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

/// Whether a lock file was left by a process that has died, or that never wrote its name in it.
bool is_abandoned(const fs::path& lock) {
  pid_t process = 0;
  std::string host;
  if (std::ifstream(lock) >> process >> host)
    return host == host_name() && process > 0 && kill(process, 0) != 0 && errno == ESRCH;
  std::error_code gone;
  const fs::file_time_type written = fs::last_write_time(lock, gone);
  return !gone && fs::file_time_type::clock::now() - written > std::chrono::seconds(2);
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

std::vector<fs::path> ollama_stores() {
  if (const auto store = path_variable({"OLLAMA_MODELS"})) return {*store};
  return {user_home() / ".ollama/models", "/usr/share/ollama/.ollama/models"};
}

BlobLock::BlobLock(fs::path path, const Callbacks& callbacks) : path_(std::move(path)) {
  fs::create_directories(path_.parent_path());
  for (int tries = 0; !try_lock(); ++tries) {
    if (tries == 0) {
      const std::string hint =
          lacks_flock_ ? fmt::format("; if there is none, delete {}", path_.string()) : "";
      notify(callbacks, "waiting for another program that is downloading the same file" + hint);
    }
    pause(std::chrono::milliseconds(100), callbacks.stop);
  }
}

BlobLock::~BlobLock() {
  if (lacks_flock_) unlink(path_.c_str());
  close(descriptor_);
}

bool BlobLock::try_lock() {
  constexpr int flags = O_WRONLY | O_CLOEXEC;
  descriptor_ = open(path_.c_str(), flags | O_CREAT | O_EXCL, 0666);
  const bool is_new = descriptor_ >= 0;
  if (!is_new && errno == EEXIST) {
    descriptor_ = open(path_.c_str(), flags);
    if (descriptor_ < 0 && errno == ENOENT) return false;  // its holder has just deleted it
  }
  if (descriptor_ < 0)
    throw Error(fmt::format("cannot open {}: {}", path_.string(), std::strerror(errno)));

  const bool is_locked = flock(descriptor_, LOCK_EX | LOCK_NB) == 0;
  lacks_flock_ = !is_locked && errno != EWOULDBLOCK;
  if (is_locked) return true;
  if (lacks_flock_ && is_new) {
    std::ofstream(path_) << getpid() << '\n' << host_name() << '\n';
    return true;
  }
  close(descriptor_);
  return lacks_flock_ && is_abandoned(path_) && fs::remove(path_) && try_lock();
}

int process_id() { return getpid(); }

fs::path module_path() {
  static constexpr char marker = 0;
  Dl_info module = {};
  const char* name = dladdr(&marker, &module) != 0 ? module.dli_fname : "";
#ifdef __linux__
  // For the executable, the loader gives only argv[0], which may be anything.
  Dl_info program = {};
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  dladdr(reinterpret_cast<const void*>(getauxval(AT_PHDR)), &program);
  if (module.dli_fbase == program.dli_fbase) name = "/proc/self/exe";
#endif
  std::error_code unreadable;
  return fs::canonical(name, unreadable);
}

fs::path make_temporary_folder() {
  std::string folder = fs::temp_directory_path() / "carat-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr)
    throw std::system_error(errno, std::generic_category(), folder);
  return folder;
}

void sync_to_disk(std::FILE* stream) { fsync(fileno(stream)); }

std::uint64_t size_or_zero(const fs::path& path) {
  std::error_code absent;
  const std::uint64_t size = fs::file_size(path, absent);
  return absent ? 0 : size;
}

void pause(std::chrono::milliseconds duration, const std::stop_token& stop) {
  constexpr std::chrono::milliseconds slice(50);
  for (; duration.count() > 0; duration -= slice) {
    if (stop.stop_requested()) throw Error("the wait was stopped");
    std::this_thread::sleep_for(slice);
  }
}

}  // namespace carat::hub
