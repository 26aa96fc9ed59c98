#pragma once

#include "hetu/runtime/files.h"

namespace hetu {

/// Begins the keys of the notes of `describe_uses`, which the variables' names end.
inline constexpr std::string_view kUsePrefix = "use.";

}  // namespace hetu
