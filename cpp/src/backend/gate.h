// The gate, which lets a device decide by itself whether a run's writes happen, so that the host need not wait to see.
#pragma once

#include <cstdint>

namespace hetu {

struct Primitive;

/// The `Launch::step` of a step of the commit that was queued before the host knew that all went well. Its kernel must
/// write nothing if the fault word is set.
inline constexpr int64_t kGatedStep = -2;

/// Whether the kernels of all devices but the CPU do so. Before any other step writes state, the host waits.
bool obeys_gate(const Primitive& primitive);

}  // namespace hetu
