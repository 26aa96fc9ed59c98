#include "ps/client/batch.h"

#include <cstring>

#include "core/distinct_ids.h"
#include "core/scaled_sum.h"

namespace hetu::ps {
namespace {

using Code = Operation::Code;

constexpr size_t kPieceBytes = kMaxMessageBytes / 4;
constexpr int64_t kNoRow = -1;

/// The ids that one server has.
struct Route {
  struct Repeat {
    size_t position;  ///< Among the caller's ids.
    size_t slot;      ///< Of the same id in `ids`.
  };

  std::vector<int64_t> ids;  ///< Within the shard.
  std::vector<size_t> positions;
  std::vector<Repeat> repeats;
};

/// Some of a route's ids, which make one operation.
struct Leg {
  /// Calls `use(i, position, repeats)` for each of the caller's ids that is its id number `i`.
  template <class Use>
  void for_each(const Use& use) const {
    for (size_t i = 0; i < count; ++i) use(i, route->positions[first + i], false);
    for (const auto& [position, slot] : route->repeats) {
      if (slot >= first && slot < first + count) use(slot - first, position, true);
    }
  }

  std::vector<int64_t> ids() const {
    const auto own = std::span(route->ids).subspan(first, count);
    return {own.begin(), own.end()};
  }

  bool is_last() const { return first + count == route->ids.size(); }

  int server;
  std::shared_ptr<const Route> route;
  size_t first;
  size_t count;
};

uint8_t flags_of_ids(const ServedTensor& tensor) {
  return has_dynamic_rows(tensor.type) ? Operation::ByIds | Operation::Keyed : Operation::ByIds;
}

/// Copies floats, which are not touched unless they have to be scaled.
void copy_scaled(DType dtype, std::byte* to, const std::byte* from, size_t bytes, double scale) {
  if (scale == 1) std::memcpy(to, from, bytes);
  else write_scaled<false>(dtype, to, from, bytes, scale);
}

/// At least one for each server. A key is left out where it has a count of 0.
std::vector<Leg> legs_of(const ServedTensor& tensor, size_t row_bytes, std::span<const int64_t> ids, int servers,
                         bool merge, std::span<const int64_t> counts = {}) {
  const bool has_keys = has_dynamic_rows(tensor.type);
  require(row_bytes <= kMaxRowBytes, ErrorKind::Shape, "a row of tensor {} has {} bytes, over the limit of {}",
          tensor.key, row_bytes, kMaxRowBytes);
  const RowLayout layout = layout_of(tensor, servers);
  std::vector<Route> routes(static_cast<size_t>(servers));
  for (Route& route : routes) {
    route.ids.reserve(ids.size() / routes.size());
    route.positions.reserve(ids.size() / routes.size());
  }
  std::vector seen(merge ? routes.size() : 0, DistinctIds());
  for (size_t position = 0; position < ids.size(); ++position) {
    const int64_t id = ids[position];
    if (has_keys ? !counts.empty() && counts[position] == 0 : id == kNoRow) continue;
    require(has_keys || (id >= 0 && id < layout.rows), ErrorKind::Index,
            "id {} is out of range for tensor {}, which has {} rows", id, tensor.key, layout.rows);
    const RowLayout::Place place = has_keys ? layout.place_of_key(id) : layout.place_of(id);
    Route& route = routes[static_cast<size_t>(place.server)];
    const size_t slot = merge ? seen[static_cast<size_t>(place.server)].add(place.local) : route.ids.size();
    if (slot < route.ids.size()) {
      route.repeats.push_back({position, slot});
      continue;
    }
    route.ids.push_back(place.local);
    route.positions.push_back(position);
  }

  std::vector<Leg> legs;
  const size_t most = std::max<size_t>(kPieceBytes / (row_bytes + kIdOverhead), 1);
  for (int server = 0; server < servers; ++server) {
    const auto route = std::make_shared<const Route>(std::move(routes[static_cast<size_t>(server)]));
    for (size_t first = 0; first == 0 || first < route->ids.size(); first += most) {
      legs.push_back({server, route, first, std::min(most, route->ids.size() - first)});
    }
  }
  return legs;
}

void check_host_array(const Tensor& array, std::string_view name, DType dtype, int64_t elements, int64_t key) {
  require(array.defined() && array.device().is_cpu(), ErrorKind::Value, "the {} for tensor {} must be on the CPU", name,
          key);
  require(array.dtype() == dtype, ErrorKind::Type, "the {} for tensor {} must be {}, not {}", name, key, name_of(dtype),
          array.type());
  require(array.elements() == elements, ErrorKind::Shape, "the {} for tensor {} must have {} elements, but {} has {}",
          name, key, elements, array.type(), array.elements());
}

/// Checks the arrays of a push or pull.
void check_arrays(const ServedTensor& tensor, const Tensor& values, const Tensor& ids, const Tensor& numbers) {
  const int64_t rows = ids.defined() ? ids.elements() : tensor.type.shape[0];
  check_host_array(values, "values", tensor.type.dtype, Shape{rows, tensor.type.shape.slice(1).elements()}.elements(),
                   tensor.key);
  if (ids.defined()) check_host_array(ids, "ids", DType::Int64, rows, tensor.key);
  if (!numbers.defined()) return;
  require(ids.defined(), ErrorKind::Value, "counts and versions for tensor {} need ids", tensor.key);
  check_host_array(numbers, "counts or versions", DType::Int64, rows, tensor.key);
}

const std::byte* read_block(Reader& reader, size_t bytes) {
  const std::span<const std::byte> block = reader.block();
  expect(block.size() == bytes, "it has {} bytes of values, not {}", block.size(), bytes);
  return block.data();
}

int64_t take_rows(Reader& reader, const Leg& leg, const Tensor& out, size_t row_bytes) {
  const std::byte* rows = read_block(reader, leg.count * row_bytes);
  leg.for_each([&, to = bytes_of(out)](size_t i, size_t position, bool) {
    std::memcpy(to + position * row_bytes, rows + i * row_bytes, row_bytes);
  });
  return static_cast<int64_t>(leg.count);
}

int64_t take_newer_rows(Reader& reader, const Leg& leg, const Tensor& out, size_t row_bytes,
                        const Tensor& own_versions) {
  std::vector<int64_t> skipped;
  std::vector<int64_t> versions;
  reader.list(skipped).list(versions);
  expect(skipped.size() == versions.size(), "its rows and their versions differ in number");
  const std::byte* rows = read_block(reader, versions.size() * row_bytes);
  const std::span<int64_t> own = own_versions.values<int64_t>();
  for (size_t i = 0, slot = 0; i < versions.size(); ++i, ++slot) {
    slot += static_cast<size_t>(skipped[i]);
    expect(slot < leg.count, "it has a row that was not asked for");
    const size_t position = leg.route->positions[leg.first + slot];
    std::memcpy(bytes_of(out) + position * row_bytes, rows + i * row_bytes, row_bytes);
    own[position] = versions[i];
  }
  return std::ssize(versions);
}

/// A range of a shard's bytes, and where those lie among the caller's rows.
struct Stretch {
  /// Calls `copy(the caller's offset, the offset in the range, bytes)` for each run that is contiguous in both.
  template <class Copy>
  void for_each(const Copy& copy) const {
    for (size_t done = 0; done < bytes;) {
      const size_t within = (first + done) % row_bytes;
      const int64_t row = layout.row_at(server, static_cast<int64_t>((first + done) / row_bytes));
      const size_t run = layout.in_runs() ? bytes : std::min(row_bytes - within, bytes - done);
      copy(static_cast<size_t>(row - first_row) * row_bytes + within, done, run);
      done += run;
    }
  }

  int64_t rows() const { return bytes > 0 ? static_cast<int64_t>((first + bytes) / row_bytes - first / row_bytes) : 0; }

  RowLayout layout;
  int server;
  int64_t first_row;
  size_t row_bytes;
  size_t first;
  size_t bytes;
};

/// The pieces of a gradient or of a step make one update.
uint8_t flags_of_piece(uint8_t flags, bool last) {
  const bool whole = (flags & (Operation::Gradient | Operation::EndsStep)) != 0;
  return whole && !last ? flags | Operation::Continued : flags;
}

}  // namespace

std::byte* Batch::append(int server, Operation& op, std::function<int64_t(Reader&)> take) {
  const size_t weight = kOperationOverhead + op.bytes + op.ids.size() * kIdOverhead + op.text.size();
  std::optional<size_t>& open = open_[static_cast<size_t>(server)];
  if (!open || requests[*open].weight + weight > kMaxMessageBytes || requests[*open].operations == kMaxOperations) {
    open = requests.size();
    requests.push_back({server});
  }
  ServerRequest& request = requests[*open];
  request.weight += weight;
  ++request.operations;
  if (take) request.takers.push_back({op.key, std::move(take)});
  const size_t before = request.message.size();
  op.write(request.message);
  std::byte* values = op.has_values() ? request.message.block(op.bytes) : nullptr;
  traffic[op.key].bytes_sent += static_cast<int64_t>(request.message.size() - before);
  return values;
}

void Batch::add(int server, Operation op, std::function<int64_t(Reader&)> take) { append(server, op, std::move(take)); }

void Batch::add_for_all(const Operation& op) {
  for (int server = 0; server < servers(); ++server) add(server, op);
}

void Batch::push(ServedTensor tensor, const ServerPush& push, bool held) {
  if (is_half(tensor.type.dtype)) tensor.type.dtype = DType::Float32;
  check_arrays(tensor, push.values, push.ids, push.counts);
  Operation op{.code = Code::Push, .key = tensor.key, .row_bytes = row_bytes_of(tensor.type)};
  if (push.gradient) op.flags |= Operation::Gradient;
  if (push.late) op.flags |= Operation::Late;
  if (push.ends_step) op.flags |= held ? Operation::EndsStep | Operation::Held : Operation::EndsStep;
  op.step = push.gradient.value_or(ServedStep{});
  if (!push.ids.defined())
    return add_ranges(op, layout_of(tensor, servers()), 0, tensor.type.shape[0], push.values, push.scale);

  const std::span<int64_t> counts = push.counts.defined() ? push.counts.values<int64_t>() : std::span<int64_t>();
  require(std::ranges::all_of(counts, [](int64_t count) { return count >= 0 && count <= INT32_MAX; }), ErrorKind::Value,
          "the counts for tensor {} must be from 0 to {}", tensor.key, INT32_MAX);
  const auto flags = static_cast<uint8_t>(op.flags | flags_of_ids(tensor));
  for (const Leg& leg : legs_of(tensor, op.row_bytes, push.ids.values<int64_t>(), servers(), push.merge, counts)) {
    if (leg.count == 0 && !push.ends_step) continue;
    op.flags = flags_of_piece(flags, leg.is_last());
    op.ids = leg.ids();
    op.bytes = leg.count * op.row_bytes;
    if (tensor.kind >= ServedTensor::Kind::VersionedTable && (!counts.empty() || !leg.route->repeats.empty())) {
      op.flags |= Operation::Numbered;
      op.numbers.assign(leg.count, 0);
      leg.for_each([&](size_t i, size_t position, bool) { op.numbers[i] += counts.empty() ? 1 : counts[position]; });
    }
    std::byte* rows = append(leg.server, op, {});
    leg.for_each([&, from = bytes_of(push.values), bytes = op.row_bytes](size_t i, size_t position, bool repeats) {
      if (repeats) write_scaled<true>(tensor.type.dtype, rows + i * bytes, from + position * bytes, bytes, push.scale);
      else copy_scaled(tensor.type.dtype, rows + i * bytes, from + position * bytes, bytes, push.scale);
    });
    traffic[tensor.key].rows_pushed += static_cast<int64_t>(leg.count);
  }
}

void Batch::pull(const ServedTensor& tensor, const ServerPull& pull, std::optional<int64_t> staleness) {
  check_arrays(tensor, pull.out, pull.ids, pull.versions);
  const size_t row_bytes = row_bytes_of(tensor.type);
  Operation op{.code = Code::Pull, .key = tensor.key, .row_bytes = row_bytes, .staleness = staleness.value_or(-1)};
  if (!pull.ids.defined()) return add_ranges(op, layout_of(tensor, servers()), 0, tensor.type.shape[0], pull.out);

  const bool versioned = pull.versions.defined();
  require(!versioned || tensor.kind >= ServedTensor::Kind::VersionedTable, ErrorKind::Value,
          "tensor {} has no versions", tensor.key);
  require(pull.bound >= 0, ErrorKind::Value, "the bound is {}, but cannot be negative", pull.bound);
  op.flags = flags_of_ids(tensor);
  if (versioned) op.flags |= Operation::Numbered;
  if (pull.trains && op.has(Operation::Keyed)) op.flags |= Operation::Trains;
  op.bound = pull.bound;
  const std::span<int64_t> ids = pull.ids.values<int64_t>();
  for (const Leg& leg : legs_of(tensor, row_bytes, ids, servers(), pull.merge && !versioned)) {
    if (leg.count == 0) continue;
    op.ids = leg.ids();
    op.bytes = leg.count * row_bytes;
    if (versioned) {
      op.numbers.resize(leg.count);
      leg.for_each([&, versions = pull.versions.values<int64_t>()](size_t i, size_t position, bool) {
        op.numbers[i] = std::clamp<int64_t>(versions[position], -1, INT64_MAX - 1) + 1;
      });
    }
    append(leg.server, op, [leg, row_bytes, out = pull.out, versions = pull.versions](Reader& reader) {
      return versions.defined() ? take_newer_rows(reader, leg, out, row_bytes, versions)
                                : take_rows(reader, leg, out, row_bytes);
    });
  }
  for (size_t position = 0; position < ids.size() && !op.has(Operation::Keyed); ++position) {
    if (ids[position] == kNoRow) std::fill_n(bytes_of(pull.out) + position * row_bytes, row_bytes, std::byte{});
  }
}

void Batch::transfer(Code code, const ServedTensor& tensor, int state, int64_t first, const Tensor& rows) {
  add_ranges({.code = code, .key = tensor.key, .state = state, .row_bytes = row_bytes_of(rows.type())},
             layout_of(tensor, servers()), first, rows.shape()[0], rows);
}

void Batch::transfer(Code code, const ServedTensor& tensor, int state, const Tensor& ids, const Tensor& rows) {
  const size_t bytes = row_bytes_of(rows.type());
  Operation op{.code = code, .key = tensor.key, .flags = flags_of_ids(tensor), .state = state, .row_bytes = bytes};
  for (const Leg& leg : legs_of(tensor, bytes, ids.values<int64_t>(), servers(), false)) {
    if (leg.count == 0) continue;
    op.ids = leg.ids();
    op.bytes = leg.count * bytes;
    if (!op.has_values()) {
      append(leg.server, op, [leg, rows, bytes](Reader& reader) { return take_rows(reader, leg, rows, bytes); });
      continue;
    }
    leg.for_each([&, to = append(leg.server, op, {})](size_t i, size_t position, bool) {
      std::memcpy(to + i * bytes, bytes_of(rows) + position * bytes, bytes);
    });
  }
}

void Batch::add_ranges(Operation op, const RowLayout& layout, int64_t first, int64_t rows, const Tensor& values,
                       double scale) {
  const uint8_t flags = op.flags;
  for (int server = 0; server < servers(); ++server) {
    op.first = static_cast<size_t>(layout.rows_before(server, first)) * op.row_bytes;
    const size_t end = static_cast<size_t>(layout.rows_before(server, first + rows)) * op.row_bytes;
    if (op.first == end && !op.has(Operation::EndsStep)) continue;
    do {
      op.bytes = std::min(kPieceBytes, end - op.first);
      op.flags = flags_of_piece(flags, op.first + op.bytes == end);
      const Stretch stretch{layout, server, first, op.row_bytes, op.first, op.bytes};
      if (op.has_values()) {
        stretch.for_each([&, piece = append(server, op, {})](size_t own, size_t offset, size_t bytes) {
          copy_scaled(values.dtype(), piece + offset, bytes_of(values) + own, bytes, scale);
        });
        traffic[op.key].rows_pushed += stretch.rows();
      } else {
        append(server, op, [stretch, values](Reader& reader) {
          stretch.for_each([&, piece = read_block(reader, stretch.bytes)](size_t own, size_t offset, size_t bytes) {
            std::memcpy(bytes_of(values) + own, piece + offset, bytes);
          });
          return stretch.rows();
        });
      }
      op.first += op.bytes;
    } while (op.first < end);
  }
}

void Batch::use_record(Code code, int64_t key, const Tensor& values) {
  const int server = RowLayout{INT64_MAX, servers(), true}.place_of(key & INT64_MAX).server;
  Operation op{.code = code, .key = key, .row_bytes = values.bytes()};
  for (; op.first < op.row_bytes; op.first += op.bytes) {
    op.bytes = std::min(kPieceBytes, op.row_bytes - op.first);
    if (op.has_values()) {
      std::memcpy(append(server, op, {}), bytes_of(values) + op.first, op.bytes);
      continue;
    }
    append(server, op, [values, first = op.first, bytes = op.bytes](Reader& reader) {
      std::memcpy(bytes_of(values) + first, read_block(reader, bytes), bytes);
      return int64_t{0};
    });
  }
}

}  // namespace hetu::ps
