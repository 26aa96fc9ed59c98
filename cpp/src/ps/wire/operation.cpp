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
  wire.integer(tensor.kind, ServedTensor::Kind::VersionedTable).integer(tensor.type.dtype, DType::Float64);
  wire.integer(shape[0], INT64_MAX).integer(shape[1], INT64_MAX);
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
  wire.integer(op.flags, uint8_t{2 * Operation::Continued - 1})
      .integer(op.state, 255)
      .integer(op.row_bytes, kMaxOffset);
  if (op.has(Operation::ByIds)) wire.list(op.ids);
  else wire.integer(op.first, kMaxOffset).integer(op.bytes, kMaxOffset);
  if (op.has(Operation::Numbered)) wire.list(op.numbers);
  if (op.has(Operation::Gradient)) {
    wire.real(op.step.rate).real(op.step.count).real(op.step.l2reg).real(op.step.weight_decay);
  }
  if (op.code == Code::Pull) wire.key(op.staleness).integer(op.bound, INT64_MAX);
}

template <class Wire>
void lay_out(Wire& wire, Operation& op) {
  wire.integer(op.code, Code::ReadRecord).key(op.key);
  switch (op.code) {
    case Code::Create:
      if (!op.tensor) op.tensor = std::make_shared<ServedTensor>(ServedTensor{.key = op.key});
      return lay_out(wire, *op.tensor);
    case Code::SetRule: return lay_out(wire, op.rule);
    case Code::Gather: wire.text(op.text); return;
    case Code::Release:
    case Code::Delete: return;
    default: return lay_out_access(wire, op);
  }
}

template <class T>
void add_elements(std::byte* to, std::span<const std::byte> from) {
  T* sums = reinterpret_cast<T*>(to);
  const T* terms = reinterpret_cast<const T*>(from.data());
  const size_t count = from.size() / sizeof(T);
#pragma omp simd
  for (size_t i = 0; i < count; ++i) sums[i] += terms[i];
}

}  // namespace

void Operation::write(Writer& writer) { lay_out(writer, *this); }

Operation Operation::read(Reader& reader) {
  Operation op;
  lay_out(reader, op);
  if (op.has_values()) op.values = reader.block();
  if (op.has(ByIds)) {
    expect((op.code == Code::Push || op.code == Code::Pull) && op.row_bytes <= kMaxRowBytes, "it cannot have ids");
    op.bytes = op.ids.size() * op.row_bytes;
  }
  expect(!op.has(Numbered) || (op.has(ByIds) && op.numbers.size() == op.ids.size()), "it has {} numbers for {} ids",
         op.numbers.size(), op.ids.size());
  expect(!op.has_values() || op.values.size() == op.bytes, "it has {} bytes of values, not {}", op.values.size(),
         op.bytes);
  expect(op.code != Code::Push || op.state == 0, "it pushes to a slot");
  return op;
}

RowLayout layout_of(const ServedTensor& tensor, int servers) {
  return {tensor.type.shape[0], servers, tensor.kind != ServedTensor::Kind::Dense};
}

size_t row_bytes_of(const TensorType& type) { return TensorType{type.dtype, type.shape.slice(1)}.bytes(); }

void add_bytes(DType dtype, std::byte* to, std::span<const std::byte> from) {
  dtype == DType::Float32 ? add_elements<float>(to, from) : add_elements<double>(to, from);
}

}  // namespace hetu::ps
