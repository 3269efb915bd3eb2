#pragma once

#include "kernels/cpu/system.h"

namespace carat {

inline void read_ahead(std::span<const std::byte> mapped) { kernels::cpu::read_now(mapped); }
inline void release(std::span<const std::byte> mapped) { kernels::cpu::unmap(mapped); }

}  // namespace carat
