#include "checkpoint/restoration.h"

#include "runtime/job/served_variables.h"

namespace hetu {

using Record = VariableStore::Record;

void require_possible(const Record& record, const Tensor& value, std::string_view source) {
  if (record.key != kRandomStepKey) return;
  const double step = value.values<double>()[0];
  require(step >= 0 && step <= 0x1p53, ErrorKind::Io, "{}: \"{}\" is {}, which is no count", source, record.name, step);
}

Restoration::Restoration(VariableStore& store, const Peers& peers, std::string source)
    : store_(store), peers_(peers), source_(std::move(source)) {
  // Or an update that is still on its way would land on the new values.
  settle(store);
}

void Restoration::add(const Record& record, StoredTensor value) {
  if (is_elsewhere(store_, record)) return;
  // Statistics that no run has sized yet take the size that they were saved with.
  const TensorType flat{arithmetic_dtype(value.type().dtype), {value.type().shape.elements()}};
  const Holding holding = holding_of(store_, record, peers_).value_or(Holding{flat, Box::whole(flat.shape)});
  require(value.type().shape == holding.whole.shape, ErrorKind::Shape,
          "{}: \"{}\" is {}, but the model needs the shape {}", source_, record.name, value.type(),
          holding.whole.shape);
  if (holding.remote) {
    value.verify(holding.box);
    served_.emplace_back(holding, std::move(value));
  } else {
    const Tensor own = own_part(store_, record, value.read(holding.box)).to(holding.whole.dtype);
    require_possible(record, own, source_);
    store_.own(record.key);
    // It may be a view of a variable that is written before it.
    values_.emplace_back(record.key, store_.is_exposed() ? own.copy_to(cpu()) : own);
  }
}

void Restoration::take(const Record& record, StoredTensors& values, bool required) {
  if (const auto entry = values.extract(record.name)) add(record, std::move(entry.mapped()));
  else if (record.fallback) add(record, StoredTensor(Tensor::full({}, *record.fallback, record.tensor.dtype())));
  else if (required && record.role == StateSpec::Role::Statistic && !record.whole && record.tensor.defined()) {
    // It was saved before any run had sized it.
    const double fill = store_.owner(record.key).data().states[static_cast<size_t>(record.key.slot)].fill;
    add(record, StoredTensor(Tensor::full(record.tensor.shape(), fill, record.tensor.dtype())));
  } else
    require(!required || !holding_of(store_, record, peers_), ErrorKind::Value, "{}: \"{}\" is missing", source_,
            record.name);
}

void Restoration::refuse_unexpected(const StoredTensors& left) const {
  if (left.empty()) return;
  fail(ErrorKind::Value, "{}: the model has no \"{}\" (unexpected names: {})", source_, left.begin()->first,
       left.size());
}

void Restoration::apply() {
  if (store_.servers() != nullptr) {
    peers_.together([&] {
      for (auto& [holding, value] : served_) {
        for (const Box& run : holding.box.runs(holding.whole.dtype)) {
          holding.remote->write(run.begin[0], value.read(run).to(holding.whole.dtype));
        }
      }
    });
  }
  store_.replicas.before_load();
  for (const auto& [key, value] : values_) store_.replicas.before_write(key, ReplicaCheck::Watch::AlsoFrozen);
  // Scales that were predicted for other weights would clip these.
  store_.forget_flex_scales();
  for (const auto& [key, value] : values_) store_.write(key, value);
  if (store_.servers() != nullptr) store_.servers()->forget();
}

}  // namespace hetu
