#pragma once

#include <map>
#include <string>

#include "hetu/core/tensor.h"

namespace hetu {

using StateDict = std::map<std::string, Tensor>;

using Metadata = std::map<std::string, std::string>;

}  // namespace hetu
