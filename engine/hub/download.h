#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "engine/hub/http.h"

namespace carat::hub {

struct RemoteFile {
  std::string name;
  std::string address;  ///< under the endpoint
  std::string hash;     ///< SHA-256, or Git's SHA-1 for a small file kept in Git itself
  std::uint64_t size;
};

/// What arrived is not what the hub described. It has been thrown away.
class DamagedDownload : public Error {
 public:
  using Error::Error;
};

/// Downloads the file, going on from any earlier attempt. `blob` appears only once the hash
/// matches. The caller holds the blob's lock.
void download(const Http& http, const RemoteFile& file, const std::filesystem::path& blob);

/// How many bytes `download` has yet to write.
std::uint64_t bytes_missing(const RemoteFile& file, const std::filesystem::path& blob);

}  // namespace carat::hub
