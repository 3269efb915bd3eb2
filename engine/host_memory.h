// What the engine asks of the operating system.
#pragma once

#include <cstddef>
#include <span>

namespace carat {

/// The machine's memory, or the limit of the process's control group if that is less.
std::size_t host_memory_bytes();

/// Has part of a mapped file read now, in large pieces, rather than fault by fault.
void read_ahead(std::span<const std::byte> mapped);

/// Takes part of a mapped file out of the process's memory, until it is next read.
void release(std::span<const std::byte> mapped);

/// Keeps a fault in part of a mapped file from reading its surroundings too.
void expect_random_reads(std::span<const std::byte> mapped);

}  // namespace carat
