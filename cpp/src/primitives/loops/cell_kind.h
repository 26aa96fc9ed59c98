#pragma once

#include <cstdint>

namespace hetu {

/// In the order of the operator's attribute "cell".
enum class CellKind : uint8_t { Tanh, Relu, Lstm, Gru, GruResetFirst };

}  // namespace hetu
