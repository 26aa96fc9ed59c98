#include "fences.h"

#include <algorithm>

#include "primitives/primitives.h"
#include "primitives/tables/embedding.h"

namespace hetu::test {

char* Reach::first_byte(const Launch& launch) const {
  const auto& [argument, offset] = *arguments.begin();
  return launch.get<char>(argument) - offset + begin;
}

std::vector<Reach> reaches_of(const KernelSpec& spec) {
  std::map<int, Reach> buffers;
  const auto add = [&](const View& view, size_t argument, bool is_read, bool is_written) {
    if (view.type.csr || view.elements() == 0) return;
    const auto size = static_cast<int64_t>(size_of(view.dtype()));
    int64_t lowest = view.offset;
    int64_t highest = view.offset;
    for (int axis = 0; axis < view.shape().rank(); ++axis) {
      (view.strides[axis] < 0 ? lowest : highest) += view.strides[axis] * (view.shape()[axis] - 1);
    }
    Reach& reach = buffers.try_emplace(view.buffer, Reach{lowest * size, lowest * size}).first->second;
    reach.begin = std::min(reach.begin, lowest * size);
    reach.end = std::max(reach.end, (highest + 1) * size);
    reach.is_read |= is_read || !reach.arguments.empty() || view.elements() != highest + 1 - lowest;
    reach.is_written |= is_written;
    reach.arguments[argument] = view.offset * size;
  };
  size_t argument = 0;
  for (const View& input : spec.inputs) add(input, argument++, true, false);
  const bool keeps_other_rows = &spec.primitive == &kAssignRows || &spec.primitive == &kUpdateRows;
  for (const View& output : spec.outputs) add(output, argument++, keeps_other_rows, true);
  std::vector<Reach> reaches;
  reaches.reserve(buffers.size());
  for (auto& [buffer, reach] : buffers) reaches.push_back(std::move(reach));
  return reaches;
}

}  // namespace hetu::test
