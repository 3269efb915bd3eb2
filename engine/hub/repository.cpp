#include "engine/hub/repository.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <memory>
#include <nlohmann/json.hpp>
#include <set>
#include <system_error>
#include <utility>

#include "engine/hub/text.h"

namespace carat::hub {
namespace {

namespace fs = std::filesystem;

/// How much of a file is fetched to check its header. Gemma 4's header takes about 16 MB, most of
/// it the vocabulary. The second size is tried if the header does not parse within the first.
constexpr std::array<std::uint64_t, 2> header_sizes = {20 << 20, 80 << 20};

constexpr std::size_t git_hash_digits = 40;
constexpr std::size_t sha256_digits = 64;

/// What arrived is not what the hub described. It has been deleted.
class DamagedDownload : public Error {
 public:
  using Error::Error;
};

[[noreturn]] void fail_to(std::string_view action, const fs::path& path) {
  throw Error(fmt::format("cannot {} {}: {}", action, path.string(), std::strerror(errno)));
}

auto open_stream(const fs::path& path, const char* mode) {
  const auto close = [](std::FILE* stream) { std::fclose(stream); };
  std::unique_ptr<std::FILE, decltype(close)> stream(std::fopen(path.c_str(), mode), close);
  if (!stream) fail_to("open", path);
  return stream;
}

/// Asks for the first byte, whose response tells the size of the whole file.
std::string probe_size(Http& http, const std::string& address) {
  HttpResponse response;
  const auto stop_at_once = [](const HttpResponse&, std::string_view) { return false; };
  http.with_retries([&] { response = http.stream(address, "0-0", stop_at_once); });
  const std::string range = response.header("content-range");  // "bytes 0-0/SIZE"
  return range.empty() ? response.header("content-length") : range.substr(range.rfind('/') + 1);
}

/// Makes one request for the bytes that the partial file lacks up to `end`, and appends them.
void receive(const Http& http, const RemoteFile& file, const fs::path& partial, std::uint64_t end) {
  const auto out = open_stream(partial, "ab");
  std::uint64_t size = fs::file_size(partial);
  const std::string range = end < file.size ? fmt::format("{}-{}", size, end - 1)
                            : size > 0      ? fmt::format("{}-", size)
                                            : "";
  bool has_started = false;
  http.stream(file.address, range, [&](const HttpResponse& response, std::string_view bytes) {
    if (!std::exchange(has_started, true) &&
        !response.header("content-range").starts_with(fmt::format("bytes {}-", size))) {
      size = 0;  // the server ignored the range
      fs::resize_file(partial, 0);
    }
    if (end < file.size) bytes = bytes.substr(0, end - size);
    if (bytes.size() > file.size - size)
      throw DamagedDownload(fmt::format("{} is longer than its {} bytes", file.name, file.size));
    if (std::fwrite(bytes.data(), 1, bytes.size(), out.get()) != bytes.size() ||
        std::fflush(out.get()) != 0) {
      fail_to("write", partial);
    }
    size += bytes.size();
    if (const auto& report = http.callbacks().on_progress)
      report(Stage::downloading, size, file.size);
    return size < end || end == file.size;
  });
  if (size < end) throw TransientError("the server ended the file early");
  sync_to_disk(out.get());  // or a power cut could leave a hollow file under the final name
}

/// Asks the hub for a file's hash and size.
RemoteFile describe(Http& http, const std::string& repository, const std::string& commit,
                    const std::string& name) {
  const std::string address = escape_path(fs::path(repository) / "resolve" / commit / name);
  const HttpResponse response = http.head(address);
  const bool is_linked = response.headers.contains("x-linked-etag");
  const std::string etag = response.header(is_linked ? "x-linked-etag" : "etag");
  const std::string hash(trim(etag, "W/\""));
  if (!is_hex(hash, sha256_digits) && !is_hex(hash, git_hash_digits))
    throw Error(fmt::format("{}: expected a hash, found \"{}\"", name, hash.substr(0, 80)));

  // The Content-Length of a redirect is that of its own body, not the file's.
  auto size = to_number<std::uint64_t>(response.header("x-linked-size"));
  if (!size && response.status / 100 == 2)
    size = to_number<std::uint64_t>(response.header("content-length"));
  if (!size) size = to_number<std::uint64_t>(probe_size(http, address));
  if (!size || *size == 0) throw Error(fmt::format("{}: the hub gives no size for it", name));
  return {name, address, hash, *size};
}

/// Returns where the bytes of a blob are kept until they are complete and verified.
fs::path partial_path(const fs::path& blob) { return blob.string() + ".incomplete"; }

/// Makes the partial file at least `size` bytes long, with a range request for what it lacks. The
/// caller holds the blob's lock.
void download_start(Http& http, const RemoteFile& file, const fs::path& blob, std::uint64_t size) {
  const fs::path partial = partial_path(blob);
  const std::uint64_t end = std::min(size, file.size);
  std::uint64_t furthest = size_or_zero(partial);
  const auto attempt = [&] {
    if (size_or_zero(partial) < end) receive(http, file, partial, end);
  };
  const auto got_further = [&] {
    const std::uint64_t reached = size_or_zero(partial);
    return reached > std::exchange(furthest, std::max(furthest, reached));
  };
  try {
    http.with_retries(attempt, got_further);
  } catch (const TransientError& error) {
    throw Error(fmt::format("{}; the {} so far are kept for the next try", error.what(),
                            format_size(size_or_zero(partial))));
  } catch (const DamagedDownload&) {
    fs::remove(partial);
    throw;
  }
}

/// Completes the partial file, and renames it to `blob` once its hash matches. The caller holds the
/// blob's lock.
void download(Http& http, const RemoteFile& file, const fs::path& blob) {
  download_start(http, file, blob, file.size);
  const fs::path partial = partial_path(blob);
  if (const auto found = hash_like(file.hash, partial, http.callbacks()); found != file.hash) {
    fs::remove(partial);
    throw DamagedDownload(
        fmt::format("{}: expected the hash {}, found {}", file.name, file.hash, found));
  }
  fs::rename(partial, blob);
}

/// Drops the models of which a shard is missing.
FileNames whole_models(FileNames selected, const FileNames& files) {
  const std::set<std::string> present(files.begin(), files.end());
  std::erase_if(selected, [&](const std::string& model) {
    return !std::ranges::all_of(shard_names(model),
                                [&](const std::string& shard) { return present.contains(shard); });
  });
  return selected;
}

}  // namespace

std::string hash_like(const std::string& expected, const fs::path& path,
                      const Callbacks& callbacks) {
  const auto input = open_stream(path, "rb");
  const std::uint64_t total = fs::file_size(path);
  const bool is_git_hash = expected.size() == git_hash_digits;
  const EVP_MD* algorithm = is_git_hash ? EVP_sha1() : EVP_sha256();
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> digest(EVP_MD_CTX_new(),
                                                                       EVP_MD_CTX_free);
  if (!digest || EVP_DigestInit(digest.get(), algorithm) != 1) throw Error("cannot start OpenSSL");
  if (is_git_hash) {
    const std::string header = fmt::format("blob {}", total);
    EVP_DigestUpdate(digest.get(), header.c_str(), header.size() + 1);
  }

  std::vector<char> chunk(1 << 18);
  std::uint64_t done = 0;
  while (const std::size_t size = std::fread(chunk.data(), 1, chunk.size(), input.get())) {
    if (callbacks.stop.stop_requested()) throw Error("the verification was stopped");
    EVP_DigestUpdate(digest.get(), chunk.data(), size);
    if (callbacks.on_progress) callbacks.on_progress(Stage::verifying, done += size, total);
  }
  if (std::ferror(input.get()) != 0) fail_to("read", path);
  std::vector<unsigned char> hash(EVP_MD_size(algorithm));
  EVP_DigestFinal(digest.get(), hash.data(), nullptr);
  return fmt::format("{:02x}", fmt::join(hash, ""));
}

std::string sha256_of(const fs::path& path) { return hash_like("", path, {}); }

Repository::Repository(const std::string& name, const Callbacks& callbacks)
    : name_(name), cache_(settings_.cache, name), http_(settings_, callbacks) {}

std::vector<fs::path> Repository::cached(const Select& select) const {
  std::vector<fs::path> paths;
  for (const Snapshot& snapshot : cache_.snapshots()) {
    for (const std::string& name : whole_models(select(snapshot.files), snapshot.files))
      paths.push_back(snapshot.folder / name);
  }
  return paths;
}

std::optional<fs::path> Repository::fetch(const Select& select, const FileCheck& check) {
  if (is_offline()) throw Error("it is not in the cache, and HF_HUB_OFFLINE is set");
  try {
    return fetch_latest(select, check);
  } catch (const DamagedDownload& error) {
    // The second try starts from the listing, in case the repository changed during the first.
    notify(http_.callbacks(), fmt::format("{}; starting again", error.what()));
    return fetch_latest(select, check);
  }
}

std::optional<fs::path> Repository::fetch_latest(const Select& select, const FileCheck& check) {
  list_files();
  const FileNames selected = whole_models(select(files_), files_);
  if (selected.empty()) return std::nullopt;
  const fs::path path = cache_.entry(commit_, selected.front());

  if (problem_with(path, check_gguf)) {  // it is absent or damaged
    std::vector<RemoteFile> shards;
    std::uint64_t missing = 0;
    for (const std::string& name : shard_names(selected.front())) {
      discard_if_damaged(shards.emplace_back(describe(http_, name_, commit_, name)));
      missing += bytes_missing(shards.back());
    }
    require_space(missing);
    if (check && missing > header_sizes.front()) check_headers(shards, check);
    for (const RemoteFile& shard : shards) fetch_whole(shard);
  }
  cache_.set_latest(commit_);
  return path;
}

void Repository::list_files() {
  const std::string document = http_.get(fmt::format("/api/models/{}/revision/main", name_));
  files_.clear();
  try {
    const auto json = nlohmann::json::parse(document);
    commit_ = json.at("sha");
    for (const auto& file : json.at("siblings")) files_.push_back(file.at("rfilename"));
  } catch (const nlohmann::json::exception&) {
    throw Error("the answer is not the hub's list of files; does this network need a login?");
  }
  if (!is_hex(commit_, 40))
    throw Error(fmt::format("expected a commit hash, found \"{}\"", commit_.substr(0, 80)));
}

/// Returns the complete file, or an empty path. On a file system without links, the entry is the
/// file and there is no blob.
fs::path Repository::local_copy(const RemoteFile& file) const {
  for (const fs::path& path : {cache_.blob(file.hash), cache_.entry(commit_, file.name)}) {
    if (fs::exists(path)) return path;
  }
  return {};
}

std::uint64_t Repository::bytes_missing(const RemoteFile& file) const {
  if (!local_copy(file).empty()) return 0;
  return file.size - std::min(file.size, size_or_zero(partial_path(cache_.blob(file.hash))));
}

/// A copy that was cut short becomes the partial file, so that its download resumes.
void Repository::discard_if_damaged(const RemoteFile& file) {
  const Callbacks& callbacks = http_.callbacks();
  const BlobLock lock = cache_.lock(file.hash, callbacks);
  const fs::path blob = cache_.blob(file.hash);
  fs::create_directories(blob.parent_path());
  for (const fs::path& path : {blob, cache_.entry(commit_, file.name)}) {
    if (!fs::exists(path) || (path != blob && fs::exists(blob) && fs::equivalent(path, blob)))
      continue;
    const std::uint64_t size = fs::file_size(path);
    if (size == file.size &&
        (!problem_with(path, check_gguf) || hash_like(file.hash, path, callbacks) == file.hash)) {
      continue;
    }
    notify(callbacks, fmt::format("the cached {} is {}; repairing it", file.name,
                                  size < file.size ? "cut short" : "damaged"));
    if (size < file.size && !fs::is_symlink(path)) {
      fs::rename(path, partial_path(blob));
    } else {
      fs::remove(path);
    }
  }
}

void Repository::require_space(std::uint64_t needed) const {
  const fs::path folder = cache_.blob("").parent_path();
  if (const std::uint64_t free = fs::space(folder).available; needed > free) {
    throw Error(fmt::format("{} are needed but {} has {} free; HF_HOME chooses another place",
                            format_size(needed), folder.string(), format_size(free)));
  }
}

/// The bytes go to the partial file, from which the download goes on, so none is fetched twice.
FileStart Repository::fetch_start(const RemoteFile& file, std::uint64_t size) {
  const BlobLock lock = cache_.lock(file.hash, http_.callbacks());
  fs::path path = local_copy(file);
  if (path.empty()) {
    download_start(http_, file, cache_.blob(file.hash), size);
    path = partial_path(cache_.blob(file.hash));
  }
  std::string bytes(std::min(size, file.size), '\0');
  if (!std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes)))
    throw Error(fmt::format("cannot read {}", path.string()));
  return {file.name, std::move(bytes), file.size};
}

void Repository::check_headers(const std::vector<RemoteFile>& shards, const FileCheck& check) {
  for (const std::uint64_t size : header_sizes) {
    std::vector<FileStart> starts;
    starts.reserve(shards.size());
    for (const RemoteFile& shard : shards) starts.push_back(fetch_start(shard, size));
    std::optional<HeaderProblem> problem;
    try {
      problem = problem_with_headers(starts, check);
    } catch (const std::system_error& error) {
      notify(http_.callbacks(), fmt::format("cannot check the header first: {}", error.what()));
    }
    if (!problem) return;
    if (!problem->is_certain && size != header_sizes.back()) continue;

    for (const RemoteFile& shard : shards) {
      // A longer partial file is the work of another program, which may have a use for it.
      const BlobLock lock = cache_.lock(shard.hash, http_.callbacks());
      const fs::path partial = partial_path(cache_.blob(shard.hash));
      if (size_or_zero(partial) <= size) fs::remove(partial);
    }
    throw Error(fmt::format("{} (only its header was downloaded)", problem->message));
  }
}

void Repository::fetch_whole(const RemoteFile& file) {
  const BlobLock lock = cache_.lock(file.hash, http_.callbacks());
  if (local_copy(file).empty()) {
    const std::uint64_t missing = bytes_missing(file);
    const bool resumes = file.size - missing > header_sizes.front();
    notify(http_.callbacks(),
           fmt::format("downloading {} ({}{})", file.name,
                       resumes ? format_size(missing) + " left of " : "", format_size(file.size)));
    download(http_, file, cache_.blob(file.hash));
  }
  cache_.link(commit_, file.name, file.hash);
}

}  // namespace carat::hub
