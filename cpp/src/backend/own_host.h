#pragma once

#include <string>

namespace hetu::comm {

/// `HETU_HOST`, or else the host's name.
std::string own_host();

}  // namespace hetu::comm
