// What the server accepts. docs/server.md lists these.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

namespace carat::serve::limits {

/// Each has a thread, and cpp-httplib takes no descriptor past 1,023.
constexpr std::size_t connections = 768;

constexpr std::size_t head_bytes = 64 << 10;
/// A dozen photographs from a phone, in base64.
constexpr std::size_t body_bytes = 64 << 20;
/// Of a body without its images: more than ten times the text that the longest context holds.
constexpr std::size_t text_bytes = 16 << 20;
constexpr int images = 64;
constexpr std::int64_t image_pixels = 512'000'000;  ///< of a request's images together
constexpr int held_image_tokens = 150'000;          ///< of all requests together: 1 GiB of pixels
constexpr int json_depth = 128;
constexpr int json_members = 4096;  ///< of one object
constexpr int json_values = 1 << 20;
constexpr int choices = 64;  ///< answers to one request

constexpr std::chrono::seconds idle_time(15);  ///< between requests
constexpr std::chrono::seconds head_time(10);  ///< from a request's first byte
constexpr std::chrono::seconds body_time(60);
constexpr std::chrono::seconds silence_time(10);  ///< in which a client sends or takes nothing

}  // namespace carat::serve::limits
