#pragma once

#include "hetu/runtime/files.h"

namespace hetu {

/// Begins the keys of the notes of `describe_uses`, which the variables' names end.
inline constexpr std::string_view kUsePrefix = "use.";

/// For a model that has changed: throws if a new namesake has moved another to the next suffix.
void refuse_shifted(const Metadata& saved, const Metadata& own, const std::string& source);

}  // namespace hetu
