#include "checkpoint/tables/delta_merge.h"

#include <algorithm>
#include <cstring>
#include <ranges>

#include "checkpoint/tables/delta_format.h"
#include "checkpoint/tables/keyed_table.h"
#include "tables/dynamic_spec.h"
#include "tables/key_index.h"

namespace hetu {
namespace {

Tensor read_rows(StoredTensor& tensor, int64_t first, int64_t count) {
  Box box = Box::whole(with_rows(tensor.type(), count).shape);
  box.begin[0] = first;
  return tensor.read(box);
}

StoredTensor patched(StoredTensor base, const Tensor& ids, StoredTensor rows) {
  const auto parts = std::make_shared<std::pair<StoredTensor, StoredTensor>>(std::move(base), std::move(rows));
  const TensorType type = parts->first.type();
  const auto read = [parts, ids, bytes = row_of(type).bytes()](int64_t first, int64_t count) {
    const std::span<const int64_t> all = ids.values<int64_t>();
    const auto begin = std::ranges::lower_bound(all, first);
    const std::span<const int64_t> own(begin, std::ranges::lower_bound(all, first + count));
    Tensor values = read_rows(parts->first, first, count);
    const Tensor changed = read_rows(parts->second, begin - all.begin(), std::ssize(own));
    for (size_t i = 0; i < own.size(); ++i) {
      std::memcpy(static_cast<char*>(values.data()) + static_cast<size_t>(own[i] - first) * bytes,
                  static_cast<const char*>(changed.data()) + i * bytes, bytes);
    }
    return values;
  };
  return {type, read, [parts](const Box& box) {
    parts->first.verify(box);
    parts->second.verify(Box::whole(parts->second.type().shape));
  }};
}

/// One checkpoint's keys, of which later ones have changed or removed those at `dropped`.
struct Survivors {
  /// The place of the survivor with this number.
  int64_t place_of(int64_t number) const {
    const auto passed = [&](int64_t i) { return dropped[static_cast<size_t>(i)] - i <= number; };
    const auto indices = std::views::iota(int64_t{0}, std::ssize(dropped));
    return number + static_cast<int64_t>(std::ranges::partition_point(indices, passed) - indices.begin());
  }
  int64_t size() const { return keys - std::ssize(dropped); }

  std::string_view prefix;
  int64_t keys = 0;
  std::vector<int64_t> dropped;
};

/// For each checkpoint of the chain up to the first that has all keys; empty if none has.
std::vector<Survivors> survivors_of(std::span<CheckpointFile> chain, const std::string& keys_name) {
  std::vector<Survivors> layers;
  KeyIndex later;
  const auto for_keys = [](CheckpointFile& file, const std::string& name, const auto& use) {
    StoredTensor& keys = file.entry(name);
    file.expect(keys.type().dtype == DType::Int64 && keys.type().shape.rank() == 1, "it is damaged: \"{}\" are no keys",
                name);
    for (const Box& run : Box::whole(keys.type().shape).runs(DType::Int64)) use(keys.read(run), run.begin[0]);
    return keys.type().shape[0];
  };
  const auto note = [&](const Tensor& keys, int64_t /*first*/) {
    later.reserve(later.size() + keys.elements());
    for (const int64_t key : keys.values<int64_t>()) {
      if (later.find(key) == KeyIndex::kAbsent) later.add({key, 0, 0});
    }
  };
  for (CheckpointFile& file : chain) {
    const bool is_whole = file.tensors.contains(keys_name);
    Survivors& layer = layers.emplace_back(Survivors{is_whole ? "" : kDeltaRows});
    layer.keys = for_keys(file, delta_entry(layer.prefix, keys_name), [&](const Tensor& keys, int64_t first) {
      std::vector<int64_t> numbers(static_cast<size_t>(keys.elements()));
      later.find(keys.values<int64_t>(), numbers.data());
      for (size_t i = 0; i < numbers.size(); ++i) {
        if (numbers[i] != KeyIndex::kAbsent) layer.dropped.push_back(first + static_cast<int64_t>(i));
      }
      if (!is_whole) note(keys, first);
    });
    if (is_whole) return layers;
    for_keys(file, delta_entry(kRemovedKeys, keys_name), note);
  }
  return {};
}

/// The surviving rows of a column, the newest first.
StoredTensor joined(std::span<CheckpointFile> chain, const std::shared_ptr<const std::vector<Survivors>>& layers,
                    const std::string& name) {
  const auto parts = std::make_shared<std::vector<StoredTensor>>();
  int64_t rows = 0;
  for (const Survivors& layer : *layers) {
    CheckpointFile& file = chain[parts->size()];
    const TensorType type = parts->emplace_back(file.entry(delta_entry(layer.prefix, name))).type();
    file.expect(!type.shape.empty() && type == with_rows(parts->front().type(), layer.keys),
                "it is damaged: \"{}\" does not fit its keys", name);
    rows += layer.size();
  }
  const TensorType type = with_rows(parts->front().type(), rows);
  const auto read = [parts, layers, type, bytes = row_of(type).bytes()](int64_t first, int64_t count) {
    Tensor values = Tensor::empty(with_rows(type, count).shape, type.dtype);
    auto* out = static_cast<char*>(values.data());
    for (size_t i = 0; i < layers->size() && count > 0; first = std::max<int64_t>(first - (*layers)[i++].size(), 0)) {
      const Survivors& layer = (*layers)[i];
      const int64_t taken = std::min(count, layer.size() - first);
      if (taken <= 0) continue;
      const int64_t begin = layer.place_of(first);
      const Tensor source = read_rows((*parts)[i], begin, layer.place_of(first + taken - 1) + 1 - begin);
      auto dropped = std::ranges::lower_bound(layer.dropped, begin);
      for (int64_t row = 0; row < source.shape()[0]; ++row) {
        if (dropped != layer.dropped.end() && *dropped == begin + row) ++dropped;
        else out = std::copy_n(static_cast<const char*>(source.data()) + static_cast<size_t>(row) * bytes, bytes, out);
      }
      count -= taken;
    }
    return values;
  };
  return {type, read, [parts](const Box& /*box*/) {
    for (StoredTensor& part : *parts) part.verify(Box::whole(part.type().shape));
  }};
}

std::optional<StoredTensor> with_patches(std::span<CheckpointFile> chain, const std::string& name) {
  auto file = std::ranges::find_if(chain, [&](const CheckpointFile& each) { return each.tensors.contains(name); });
  if (file == chain.end()) return std::nullopt;
  StoredTensor tensor = file->entry(name);
  while (file != chain.begin()) {
    const Tensor ids = ids_of_delta(*--file, name, tensor.type());
    file->expect(file->entry(delta_entry(kDeltaRows, name)).type().dtype == tensor.type().dtype,
                 "it is damaged: \"{}\" has changed its dtype", name);
    tensor = patched(std::move(tensor), ids, file->entry(delta_entry(kDeltaRows, name)));
  }
  return tensor;
}

}  // namespace

Tensor ids_of_delta(CheckpointFile& delta, const std::string& name, const TensorType& type) {
  StoredTensor& stored = delta.entry(delta_entry(kDeltaIds, name));
  const Shape& rows = delta.entry(delta_entry(kDeltaRows, name)).type().shape;
  delta.expect(!is_floating(stored.type().dtype) && stored.type().shape.rank() == 1 && !type.shape.empty() &&
                   rows == stored.type().shape.followed_by(type.shape.slice(1)),
               "its rows of \"{}\" do not fit {}", name, type);
  Tensor ids = stored.read().to(DType::Int64);
  const std::span<const int64_t> all = ids.values<int64_t>();
  delta.expect(all.empty() || (all.front() >= 0 && all.back() < type.shape[0] &&
                               std::ranges::adjacent_find(all, std::greater_equal()) == all.end()),
               "its ids of \"{}\" are out of order, or no rows of {}", name, type);
  return ids;
}

StoredTensors merge_deltas(std::span<CheckpointFile> chain) {
  CheckpointFile& newest = chain.front();
  if (!newest.is_delta()) return std::move(newest.tensors);
  StoredTensors merged;
  std::map<std::string, std::shared_ptr<const std::vector<Survivors>>> by_keys;
  const auto add = [&](const std::string& name, std::optional<StoredTensor> tensor) {
    chain.back().expect(tensor || chain.back().is_delta(), "it is damaged: it lacks \"{}\", which a delta needs", name);
    if (tensor) merged.try_emplace(name, std::move(*tensor));
  };
  const auto add_keyed = [&](const std::string& name, const std::string& keys) {
    auto& layers = by_keys[keys];
    if (!layers) layers = std::make_shared<std::vector<Survivors>>(survivors_of(chain, keys));
    add(name, layers->empty() ? std::nullopt : std::optional(joined(chain, layers, name)));
  };
  for (auto& [entry, tensor] : newest.tensors) {
    const auto after = [&entry = entry](std::string_view kind) { return entry.substr(kind.size()); };
    if (entry.starts_with(kDeltaIds)) {
      add(after(kDeltaIds), with_patches(chain, after(kDeltaIds)));
    } else if (entry.starts_with(kRemovedKeys)) {
      add_keyed(after(kRemovedKeys), after(kRemovedKeys));
    } else if (entry.starts_with(kDeltaKeys)) {
      const Tensor keys = tensor.read();
      add_keyed(after(kDeltaKeys), {static_cast<const char*>(keys.data()), keys.bytes()});
    } else if (!entry.starts_with(kDeltaRows)) {
      merged.insert_or_assign(entry, tensor);
    }
  }
  return merged;
}

}  // namespace hetu
