// Finds what the references of a JSON Schema point to.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "engine/text/json.h"

namespace carat {

/// Resolves references within one document. A part of it that has an `$id` is a resource of its
/// own, and a reference inside that part is relative to it.
class References {
 public:
  /// `id_keyword` is "id" up to draft 4, and then "$id".
  References(const Json& document, std::string_view id_keyword);

  /// Takes a `$ref` member of the document. Returns nullptr if it points to nothing in it.
  const Json* target(const Json& reference);

 private:
  struct Resource {
    const Json* root;
    std::string uri;
  };

  void index(const Json& value, std::size_t resource, bool holds_names);
  const Json* resolve(std::size_t resource, std::string_view reference) const;

  std::string_view id_keyword_;
  std::vector<Resource> resources_;
  std::map<std::string, std::size_t> resources_by_uri_;
  std::map<std::pair<std::size_t, std::string_view>, const Json*> anchors_;
  std::unordered_map<const Json*, std::size_t> resources_of_references_;
  std::map<std::pair<std::size_t, std::string_view>, const Json*> targets_;  ///< a cache
};

/// Names a part of a document for an error, as in "'pattern' at #/properties/code".
std::string describe_place(const Json& document, const Json& part);

}  // namespace carat
