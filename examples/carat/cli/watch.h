// Notices when a model's file is truncated or overwritten while it is in use. The weights are
// memory-mapped, so the program would otherwise die of SIGBUS or compute with the wrong numbers.
// Deleting the file, renaming another over it and touching it are all harmless.
#pragma once

#include <filesystem>
#include <optional>
#include <string_view>
#include <thread>

namespace carat::cli {

/// Watches the file for the rest of the program's life, and handles SIGBUS from now on. A path that
/// cannot be opened is ignored, since the loader reports that.
void watch_model_file(const std::filesystem::path& path);

/// Returns a message that names a watched file that has changed, or nullopt if none has.
std::optional<std::string_view> find_model_change();

/// If a watched file has changed, names it and exits with code 1 at once, running no destructors.
void exit_if_model_changed();

/// Starts a thread that calls `exit_if_model_changed` ten times a second until it is destroyed.
std::jthread start_model_watchdog();

}  // namespace carat::cli
