// Cameras store pixels as the sensor lay, and note in EXIF how to turn them.
#pragma once

#include <string_view>

#include "engine/media/formats.h"

namespace carat::codec {

/// What JPEG puts before EXIF data, and some writers of other formats too.
inline constexpr std::string_view exif_label = {"Exif\0\0", 6};

/// From 1 to 8. As in any viewer, data that is absent or damaged means 1: no change.
int exif_orientation(std::string_view exif);

Bitmap upright(Stored stored);

}  // namespace carat::codec
