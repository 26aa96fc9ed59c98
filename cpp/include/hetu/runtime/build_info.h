#pragma once

#include <string>
#include <utility>
#include <vector>

namespace hetu {

/// Names and values for a bug report: the version, compiler, SIMD level, libraries, threads and devices.
std::vector<std::pair<std::string, std::string>> build_info();

}  // namespace hetu
