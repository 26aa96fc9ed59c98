#include "model/int8_tables.h"

#include <algorithm>

#include "ops/variable.h"
#include "tables/int8_rows.h"

namespace hetu {

StoredTensor in_int8(StoredTensor matrix) {
  const auto wide = std::make_shared<StoredTensor>(std::move(matrix));
  const TensorType type = int8_rows_of(wide->type());
  const auto read = [wide, type](int64_t first, int64_t count) {
    Tensor narrow = Tensor::empty(with_rows(type, count).shape, type.dtype);
    for (const Box& run : Box{{first, 0}, {count, wide->type().shape[1]}}.runs(wide->type().dtype))
      narrow.rows(run.begin[0] - first, run.size[0]).copy_from(to_int8_rows(wide->read(run)));
    return narrow;
  };
  return {type, read};
}

void narrow_tables(RecordedGraph& graph, StoredTensors& tensors, const std::function<bool(const Node&)>& chosen) {
  std::map<size_t, std::vector<size_t>> lookups;  // by the table's record
  std::set<size_t> read_otherwise;
  for (const Reference& output : graph.outputs) read_otherwise.insert(output.record);
  for (size_t number = 0; number < graph.records.size(); ++number) {
    const std::vector<Reference>& inputs = graph.records[number].inputs;
    const bool looks_up = graph.nodes[number].defined() && graph.nodes[number].data().op.traits.looks_up;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (looks_up && i == 0) lookups[inputs[i].record].push_back(number);
      else read_otherwise.insert(inputs[i].record);
    }
  }
  for (const auto& [number, readers] : lookups) {
    const Node& table = graph.nodes[number];
    if (!table.defined() || !is_variable(table.data()) || read_otherwise.contains(number) || !chosen(table)) continue;
    // Lookups of int8 give float32. A row of one element would not shrink much.
    const TensorType& type = table.data().types.front();
    if (type.shape.rank() != 2 || type.shape[1] < 2 || !is_floating(type.dtype) || is_constant(table.data())) continue;
    GraphRecord& record = graph.records[number];
    record.attributes["dtype"] = static_cast<int64_t>(DType::Int8);
    record.attributes["shape"] = int8_rows_of(type).shape;
    record.attributes["role"] = static_cast<int64_t>(StateSpec::Role::Frozen);
    StoredTensor& values = tensors.at(record.states.front());
    values = in_int8(std::move(values));
    for (const size_t reader : readers) graph.records[reader].attributes["int8_rows"] = int64_t{1};
  }
}

}  // namespace hetu
