#include "ps/wire/operation.h"

namespace hetu::ps {
namespace {

using Code = Operation::Code;

constexpr size_t kMaxHyperparameters = 32;
constexpr size_t kMaxOffset = size_t{1} << 62;

template <class Wire>
void lay_out(Wire& wire, ServedTensor& tensor) {
  Shape& shape = tensor.type.shape;
  if (shape.empty()) shape = {0, 0};
  wire.integer(tensor.kind, ServedTensor::Kind::DynamicTable).integer(tensor.type.dtype, DType::BFloat16);
  wire.integer(shape[0], INT64_MAX).integer(shape[1], INT64_MAX);
  if (tensor.kind == ServedTensor::Kind::DynamicTable) {
    wire.integer(tensor.dynamic.min_count, INT64_MAX);
    for (auto* limit : {&tensor.dynamic.max_age, &tensor.dynamic.max_rows, &tensor.dynamic.max_bytes}) {
      int64_t value = limit->value_or(0);
      wire.integer(value, INT64_MAX);
      if (value > 0) *limit = value;
    }
  }
  bool random = tensor.sampler.has_value();
  wire.integer(random, true);
  if (!random) {
    wire.real(tensor.fill);
    return;
  }
  Sampler& sampler = tensor.sampler ? *tensor.sampler : tensor.sampler.emplace();
  wire.integer(sampler.distribution, Sampler::Distribution::TruncatedNormal).real(sampler.offset).real(sampler.scale);
  wire.integer(tensor.seed, UINT64_MAX).integer(tensor.number, UINT64_MAX);
}

template <class Wire>
void lay_out(Wire& wire, ServedRule& rule) {
  std::vector<std::pair<std::string, double>> entries(rule.hyper.begin(), rule.hyper.end());
  size_t count = entries.size();
  wire.text(rule.name).real(rule.slot_fill).integer(count, kMaxHyperparameters);
  entries.resize(count);
  for (auto& [name, value] : entries) wire.text(name).real(value);
  rule.hyper.insert(entries.begin(), entries.end());
}

template <class Wire>
void lay_out_access(Wire& wire, Operation& op) {
  wire.integer(op.flags, uint8_t{UINT8_MAX}).integer(op.state, 255).integer(op.row_bytes, kMaxOffset);
  if (op.has(Operation::Keyed)) wire.words(op.ids);
  else if (op.has(Operation::ByIds)) wire.list(op.ids);
  else wire.integer(op.first, kMaxOffset).integer(op.bytes, kMaxOffset);
  if (op.has(Operation::Numbered)) wire.list(op.numbers);
  if (op.has(Operation::Gradient)) {
    wire.real(op.step.rate).real(op.step.count).real(op.step.l2reg).real(op.step.weight_decay);
  }
  if (op.code == Code::Pull) wire.key(op.staleness).integer(op.bound, INT64_MAX);
}

template <class Wire>
void lay_out(Wire& wire, Operation& op) {
  wire.integer(op.code, Code::Reset).key(op.key);
  switch (op.code) {
    case Code::Create:
      if (!op.tensor) op.tensor = std::make_shared<ServedTensor>(ServedTensor{.key = op.key});
      return lay_out(wire, *op.tensor);
    case Code::SetRule: return lay_out(wire, op.rule);
    case Code::Gather: wire.text(op.text); return;
    case Code::List:
      wire.integer(op.listing, KeyedRows::Listing::Removed).integer(op.state, 255);
      wire.integer(op.first, kMaxOffset).integer(op.bytes, kMaxOffset);
      return;
    case Code::Reset: wire.integer(op.table_step, int64_t{INT32_MAX}).integer(op.seed, UINT64_MAX); return;
    case Code::Watch:
    case Code::Release:
    case Code::Delete: return;
    default: return lay_out_access(wire, op);
  }
}

}  // namespace

void Operation::write(Writer& writer) { lay_out(writer, *this); }

Operation Operation::read(Reader& reader) {
  Operation op;
  lay_out(reader, op);
  if (op.has_values()) op.values = reader.block();
  expect(op.has(ByIds) || !op.has(Keyed), "its keys are no ids");
  if (op.has(ByIds)) {
    expect((op.code == Code::Push || op.code == Code::Pull || (op.code == Code::Write && op.has(Keyed))) &&
               op.row_bytes <= kMaxRowBytes,
           "it cannot have ids");
    op.bytes = op.ids.size() * op.row_bytes;
  }
  expect(!op.has(Numbered) || (op.has(ByIds) && op.numbers.size() == op.ids.size()), "it has {} numbers for {} ids",
         op.numbers.size(), op.ids.size());
  expect(!op.has_values() || op.values.size() == op.bytes, "it has {} bytes of values, not {}", op.values.size(),
         op.bytes);
  expect(op.code != Code::Push || op.state == 0, "it pushes to a slot");
  expect(op.step.count >= 0 && op.step.count <= 0x1p53, "its count of steps is {}", op.step.count);
  return op;
}

RowLayout layout_of(const ServedTensor& tensor, int servers) {
  return {tensor.type.shape[0], servers, tensor.kind != ServedTensor::Kind::Dense};
}

size_t row_bytes_of(const TensorType& type) { return TensorType{type.dtype, type.shape.slice(1)}.bytes(); }

}  // namespace hetu::ps
