#include "compile/schedule/task_traffic.h"

#include <algorithm>
#include <numeric>

#include "backend/traffic.h"
#include "graph/basic_primitives.h"
#include "primitives/distributed/communication.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

/// Of a table that the task has ids for, it touches no more than of its largest other operand, which has the rows.
size_t operand_traffic(const Task& task, const Schedule& schedule) {
  const bool has_ids = !is_fused(*task.primitive) && std::ranges::any_of(task.inputs, [](const View& view) {
    return view.dtype() == DType::Int64 && view.shape().rank() > 0;
  });
  const View* gathered = task.primitive == &kGatherRows ? task.inputs.data() : nullptr;
  std::vector<size_t> tables;
  size_t bytes = 0;
  size_t largest = 0;
  for (const std::vector<View>* views : {&task.inputs, &task.outputs}) {
    for (const View& view : *views) {
      const size_t size = view.type.csr ? 0 : distinct_bytes(view);
      const bool is_state = schedule.region_of(view).storage == Storage::State && view.dtype() != DType::Int64;
      if (&view == gathered || (has_ids && is_state)) {
        tables.push_back(size);
      } else {
        bytes += size;
        largest = std::max(largest, size);
      }
    }
  }
  for (const size_t table : tables)
    bytes += std::min(table, gathered != nullptr ? task.outputs[0].type.bytes() : largest);
  return bytes;
}

bool only_converts(const Task& task) {
  const bool copies =
      task.primitive == &kCopy || (is_fused(*task.primitive) && task.source->program->operations.empty());
  return copies && !task.inputs.empty() && task.inputs[0].dtype() != task.outputs[0].dtype();
}

/// What one member sends by the algorithms that send least, such as a ring's.
size_t bytes_sent_by(const Task& task) {
  const Instruction& source = *task.source;
  if (task.inputs.empty()) return 0;
  const Communicator group = Communicator::from_id(source.attributes.integer("group"));
  const auto others = static_cast<size_t>(group.size() - 1);
  const size_t bytes = task.inputs[0].type.bytes();
  if (source.is(kSend)) return bytes;
  if (source.is(kAllReduce)) return 2 * bytes * others / (others + 1);
  if (source.is(kReduceScatter)) return bytes * others / (others + 1);
  if (source.is(kAllGather)) return bytes * others;
  if (source.is(kFromRoot)) return others > 0 && source.attributes.integer("root") == group.rank() ? bytes : 0;
  if (source.is(kReduceToRoot)) return source.attributes.integer("root") != group.rank() ? bytes : 0;
  if (!source.is(kAllToAll)) return 0;
  const auto& counts = counts_of(source.attributes.integer("sent"));
  const int64_t kept = counts[static_cast<size_t>(group.rank())];
  return static_cast<size_t>(std::accumulate(counts.begin(), counts.end(), -kept)) * size_of(task.inputs[0].dtype());
}

}  // namespace

size_t settle_traffic(const Task& task, const Schedule& schedule, KernelTraffic& traffic) {
  const size_t bytes = (traffic.operands ? *traffic.operands : operand_traffic(task, schedule)) + traffic.extra;
  if (only_converts(task)) traffic.casts = bytes;
  if (is_collective(*task.primitive) && traffic.sent == 0) traffic.sent = bytes_sent_by(task);
  return bytes;
}

}  // namespace hetu
