#include "examples/carat/cli/digest.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <memory>
#include <vector>

#include "carat/error.h"
#include "examples/carat/cli/files.h"

namespace carat::cli {

std::string digest_of(const std::filesystem::path& path, Digest kind,
                      const std::function<void(std::uint64_t)>& on_progress) {
  const File input = open_file(path, "rb");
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

}  // namespace carat::cli
