// The limits on what the server accepts. docs/guide/serving.md lists them.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

namespace carat::serve::limits {

/// Each takes a thread and a file descriptor, of which a process is usually allowed 1,024.
constexpr std::size_t connections = 768;

/// The request line and all headers together.
constexpr std::size_t header_bytes = 64 << 10;
/// Enough for a dozen photographs from a phone, in base64.
constexpr std::size_t body_bytes = 64 << 20;
/// A body without its images and audio. This is over ten times what the longest context holds.
constexpr std::size_t text_bytes = 16 << 20;
constexpr int media_files = 64;                     ///< images and clips in one request
constexpr std::int64_t image_pixels = 512'000'000;  ///< in all the images of one request
constexpr int audio_minutes = 60;                   ///< in all the clips of one request
constexpr std::size_t held_media_bytes = 1 << 30;  ///< of pixels and samples in unfinished requests
constexpr int decoding_clips = 2;                  ///< at once, as a small file can hold an hour
constexpr int pieces_at_once = 8;                  ///< of one transcription
constexpr int form_parts = 256;
constexpr int json_depth = 128;
constexpr int json_members = 4096;  ///< in one object
constexpr int json_values = 1 << 20;
constexpr int choices = 64;  ///< answers to one request

constexpr std::chrono::seconds idle_time(15);    ///< between requests
constexpr std::chrono::seconds header_time(10);  ///< from a request's first byte
constexpr std::chrono::seconds body_time(60);
constexpr std::chrono::seconds silence_time(10);    ///< in which a client sends or reads nothing
constexpr std::chrono::seconds keep_alive_time(2);  ///< after which a silent stream says something

}  // namespace carat::serve::limits
