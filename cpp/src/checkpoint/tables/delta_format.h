#pragma once

// The entries by which a delta gives some rows of a tensor: see docs/checkpoints.md.

#include <string>
#include <string_view>

namespace hetu {

inline constexpr std::string_view kDeltaRows = "hetu/delta/";
inline constexpr std::string_view kDeltaIds = "hetu/delta_ids/";
inline constexpr std::string_view kDeltaKeys = "hetu/delta_keys/";
inline constexpr std::string_view kRemovedKeys = "hetu/removed/";

/// Loading keeps the files of all of them open.
inline constexpr int64_t kMostDeltas = 200;

inline std::string delta_entry(std::string_view kind, const std::string& tensor) { return std::string(kind) + tensor; }

}  // namespace hetu
