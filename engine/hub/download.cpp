#include "engine/hub/download.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "engine/hub/hub.h"
#include "examples/carat/cli/files.h"
#include "examples/carat/cli/terminal.h"

namespace carat::hub {
namespace {

namespace fs = std::filesystem;
using cli::ProgressBar;

/// Attempts in a row that may get no further. The pauses between them double, 7.5 s in all.
constexpr int max_fruitless_attempts = 5;
constexpr std::chrono::milliseconds first_pause(500);

fs::path partial_path(const fs::path& blob) { return blob.string() + ".incomplete"; }

std::uint64_t size_or_zero(const fs::path& path) {
  std::error_code absent;
  const std::uint64_t size = fs::file_size(path, absent);
  return absent ? 0 : size;
}

enum class Digest { sha256, git_blob };

std::string digest_of(const std::filesystem::path& path, Digest kind,
                      const std::function<void(std::uint64_t)>& on_progress) {
  const cli::File input = cli::open_file(path, "rb");
  const EVP_MD* algorithm = kind == Digest::git_blob ? EVP_sha1() : EVP_sha256();
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> digest(EVP_MD_CTX_new(),
                                                                       EVP_MD_CTX_free);
  if (!digest || EVP_DigestInit(digest.get(), algorithm) != 1) throw Error("cannot start OpenSSL");
  if (kind == Digest::git_blob) {
    const std::string header = fmt::format("blob {}", file_size(path));
    EVP_DigestUpdate(digest.get(), header.c_str(), header.size() + 1);
  }

  std::vector<char> chunk(1 << 18);
  std::uint64_t done = 0;
  while (const std::size_t size = std::fread(chunk.data(), 1, chunk.size(), input.get())) {
    EVP_DigestUpdate(digest.get(), chunk.data(), size);
    if (on_progress) on_progress(done += size);
  }
  if (std::ferror(input.get()) != 0) throw Error(fmt::format("cannot read {}", path.string()));
  std::vector<unsigned char> hash(EVP_MD_size(algorithm));
  EVP_DigestFinal(digest.get(), hash.data(), nullptr);
  return fmt::format("{:02x}", fmt::join(hash, ""));
}

std::string hash_of(const fs::path& path, const RemoteFile& file) {
  const bool in_git = file.hash.size() == 40;
  ProgressBar bar("Verifying", ProgressBar::Unit::bytes);
  return digest_of(path, in_git ? Digest::git_blob : Digest::sha256,
                   [&](std::uint64_t done) { bar.update(done, file.size); });
}

/// Makes one request for the rest of the file, and appends what arrives.
void receive(const Http& http, const RemoteFile& file, const fs::path& partial) {
  const cli::File out = cli::open_file(partial, "ab");
  const std::uint64_t offset = fs::file_size(partial);
  std::uint64_t size = offset;
  bool started = false;
  ProgressBar bar("Downloading", ProgressBar::Unit::bytes);
  http.stream(file.address, offset, [&](const Response& response, std::string_view bytes) {
    if (!std::exchange(started, true) &&
        !response.header("content-range").starts_with(fmt::format("bytes {}-", offset))) {
      size = 0;  // the server ignored the range
      fs::resize_file(partial, 0);
    }
    if (bytes.size() > file.size - size) {
      throw DamagedDownload(fmt::format("{} is longer than its {} bytes", file.name, file.size));
    }
    cli::write(out.get(), bytes, partial.string());
    bar.update(size += bytes.size(), file.size);
  });
  if (size < file.size) throw TransientError("the server ended the file early");
  fsync(fileno(out.get()));  // or a power cut could leave a hollow file under the final name
}

void receive_with_retries(const Http& http, const RemoteFile& file, const fs::path& partial) {
  std::uint64_t furthest = size_or_zero(partial);
  for (int fruitless = 0; size_or_zero(partial) < file.size;) {
    try {
      receive(http, file, partial);
    } catch (const TransientError& error) {
      const std::uint64_t size = size_or_zero(partial);
      fruitless = size > furthest ? 0 : fruitless + 1;
      furthest = std::max(furthest, size);
      if (fruitless == max_fruitless_attempts) {
        throw Error(fmt::format("{}; the {} so far are kept for the next try", error.what(),
                                cli::format_size(size)));
      }
      cli::notify(fmt::format("{}; trying again", error.what()));
      if (fruitless > 0) std::this_thread::sleep_for(first_pause * (1 << (fruitless - 1)));
    }
  }
}

}  // namespace

void download(const Http& http, const RemoteFile& file, const fs::path& blob) {
  const fs::path partial = partial_path(blob);
  try {
    receive_with_retries(http, file, partial);
    if (const std::string found = hash_of(partial, file); found != file.hash) {
      throw DamagedDownload(
          fmt::format("{}: expected the hash {}, found {}", file.name, file.hash, found));
    }
  } catch (const DamagedDownload&) {
    fs::remove(partial);
    throw;
  }
  fs::rename(partial, blob);
}

std::string sha256_of(const fs::path& path) { return digest_of(path, Digest::sha256, {}); }

std::uint64_t bytes_missing(const RemoteFile& file, const fs::path& blob) {
  if (fs::exists(blob)) return 0;
  return file.size - std::min(file.size, size_or_zero(partial_path(blob)));
}

}  // namespace carat::hub
