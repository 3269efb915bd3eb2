#include "examples/common/companions.h"

namespace carat::cli {

LoadOptions with_companions(LoadOptions load, const Companions& companions) {
  if (companions.drafter && companions.draft != 0)
    load.drafter = locate_drafter(*companions.drafter);
  if (companions.mmproj) load.mmproj = *companions.mmproj;
  return load;
}

}  // namespace carat::cli
