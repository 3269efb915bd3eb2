#include "engine/hub/hub.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "engine/hub/cache.h"
#include "engine/hub/download.h"
#include "engine/hub/http.h"
#include "examples/carat/cli/strings.h"
#include "examples/carat/cli/terminal.h"

namespace carat::hub {
namespace {

namespace fs = std::filesystem;

struct Listing {
  std::string commit;
  std::vector<std::string> files;
};

Listing list_files(const Http& http, const std::string& repository) {
  const std::string document = http.get(fmt::format("/api/models/{}/revision/main", repository));
  Listing listing;
  try {
    const auto json = nlohmann::json::parse(document);
    listing.commit = json.at("sha");
    for (const auto& file : json.at("siblings")) listing.files.push_back(file.at("rfilename"));
  } catch (const nlohmann::json::exception&) {
    throw Error("the answer is not the hub's list of files; does this network need a login?");
  }
  if (!is_hash(listing.commit, 40)) {
    throw Error(fmt::format("expected a commit hash, found \"{}\"", listing.commit.substr(0, 80)));
  }
  return listing;
}

std::vector<std::string> choose_files(const std::vector<std::string>& files,
                                      const std::string& selector) {
  std::vector<std::string> chosen = select_files(files, selector);
  if (!chosen.empty()) return chosen;
  std::vector<std::string> models = model_files(files);
  if (models.empty()) throw Error("the repository holds no GGUF model");
  constexpr std::size_t most_shown = 40;
  if (models.size() > most_shown) {
    models.resize(most_shown);
    models.emplace_back("...");
  }
  const std::string problem = selector.empty() ? "add :QUANT or :FILE to choose a model"
                                               : fmt::format("no whole model matches {}", selector);
  throw Error(fmt::format("{}; there are {}", problem, fmt::join(models, ", ")));
}

/// A large file is described by the redirect to its storage, a small one by the usual headers.
RemoteFile describe(const Http& http, const std::string& repository, const std::string& commit,
                    const std::string& name) {
  const std::string address =
      escape_path(fmt::format("/{}/resolve/{}/{}", repository, commit, name));
  const Response response = http.head(address);
  const auto header = [&](const std::string& linked, const std::string& usual) {
    return response.header(response.headers.contains(linked) ? linked : usual);
  };
  const std::string hash(cli::trim(header("x-linked-etag", "etag"), "W/\""));
  if (!is_hash(hash, 64) && !is_hash(hash, 40)) {
    throw Error(fmt::format("{}: expected a hash, found \"{}\"", name, hash.substr(0, 80)));
  }
  const auto size = cli::to_number<std::uint64_t>(header("x-linked-size", "content-length"));
  if (!size || *size == 0) throw Error(fmt::format("{}: the hub gives no size for it", name));
  return {name, address, hash, *size};
}

void require_space(const Cache& cache, const std::vector<RemoteFile>& files) {
  if (files.empty()) return;
  std::uint64_t needed = 0;
  for (const RemoteFile& file : files) needed += bytes_missing(file, cache.blob(file.hash));
  const fs::path folder = cache.blob(files.front().hash).parent_path();
  fs::create_directories(folder);
  if (const std::uint64_t free = fs::space(folder).available; needed > free) {
    throw Error(fmt::format("{} are needed but {} has {} free; HF_HOME chooses another place",
                            cli::format_size(needed), folder.string(), cli::format_size(free)));
  }
}

void fetch_file(const Http& http, const Cache& cache, const std::string& commit,
                const RemoteFile& file) {
  const cli::File lock = cache.lock(file.hash, http.stop());
  const fs::path blob = cache.blob(file.hash);
  if (!fs::exists(blob) && !fs::exists(cache.entry(commit, file.name))) {
    const std::uint64_t missing = bytes_missing(file, blob);
    const std::string rest = missing < file.size ? cli::format_size(missing) + " left of " : "";
    cli::notify(fmt::format("downloading {} ({}{})", file.name, rest, cli::format_size(file.size)));
    download(http, file, blob);
  }
  cache.link(commit, file.name, file.hash);
}

class Repository {
 public:
  Repository(const std::string& name, const std::stop_token& stop)
      : name_(name), cache_(settings_.cache, name), http_(settings_, stop) {}

  bool is_offline() const { return settings_.offline; }
  std::optional<fs::path> find(const Select& select) const { return cache_.find(select); }

  /// The second try starts from the listing, in case the repository changed under the first.
  std::optional<fs::path> fetch(const Select& select) const {
    if (is_offline()) throw Error("it is not in the cache, and HF_HUB_OFFLINE is set");
    try {
      return fetch_latest(select);
    } catch (const DamagedDownload& error) {
      cli::notify(fmt::format("{}; starting again", error.what()));
      return fetch_latest(select);
    }
  }

 private:
  std::optional<fs::path> fetch_latest(const Select& select) const {
    const Listing listing = list_files(http_, name_);
    const std::vector<std::string> names = select(listing.files);
    if (names.empty()) return std::nullopt;
    std::vector<RemoteFile> missing;
    for (const std::string& name : names) {
      if (fs::exists(cache_.entry(listing.commit, name))) continue;
      missing.push_back(describe(http_, name_, listing.commit, name));
    }
    require_space(cache_, missing);
    for (const RemoteFile& file : missing) fetch_file(http_, cache_, listing.commit, file);
    cache_.set_latest(listing.commit);
    return cache_.entry(listing.commit, names.front());
  }

  std::string name_;
  Settings settings_ = Settings::from_environment();
  Cache cache_;
  Http http_;
};

ModelFile get_model(const Reference& model, bool latest) {
  const auto select = [&](const auto& files) { return select_files(files, model.selector); };
  const auto choose = [&](const auto& files) { return choose_files(files, model.selector); };
  try {
    const Repository repository(model.repository, {});
    if (!latest || repository.is_offline()) {
      if (const auto cached = repository.find(select)) return {*cached, model.repository};
    }
    return {repository.fetch(choose).value(), model.repository, true};
  } catch (const std::runtime_error& error) {
    throw Error(fmt::format("cannot get {}: {}", model.repository, error.what()));
  }
}

}  // namespace

ModelFile get(const Reference& model) { return get_model(model, false); }

ModelFile update(const Reference& model) { return get_model(model, true); }

std::optional<fs::path> get_companion(const ModelFile& model, Companion kind, Source source,
                                      const std::stop_token& stop) {
  const auto select = [&](const auto& files) {
    std::vector<std::string> found = companion_files(files, kind, model.path.filename());
    if (!found.empty()) found.resize(1);
    return found;
  };
  try {
    const Repository repository(model.repository, stop);
    if (source != Source::hub || repository.is_offline()) {
      if (auto cached = repository.find(select); cached || source == Source::cache) return cached;
    }
    return repository.fetch(select);
  } catch (const std::runtime_error& error) {
    throw CompanionError(fmt::format("cannot get the {} of {}: {}",
                                     kind == Companion::mmproj ? "mmproj" : "drafter",
                                     model.repository, error.what()));
  }
}

}  // namespace carat::hub
