#include "ps/client/served_rows.h"

#include <algorithm>

namespace hetu::ps {

ServedRows::Page ServedRows::list(int server, int column, Listing listing, int64_t first, int64_t count) const {
  const auto page = std::make_shared<Page>();
  Batch batch(client_.servers());
  const Operation op{.code = Operation::Code::List,
                     .key = tensor_.key,
                     .state = column,
                     .first = static_cast<size_t>(first),
                     .bytes = static_cast<size_t>(count) * sizeof(int64_t),
                     .listing = listing};
  batch.add(server, op, [page](Reader& reader) {
    reader.key(page->total).key(page->step).words(page->keys);
    return int64_t{0};
  });
  client_.send(std::move(batch))->wait();
  return std::move(*page);
}

std::optional<int64_t> ServedRows::count(int column, Listing listing) const {
  int64_t all = 0;
  for (int server = 0; server < client_.servers(); ++server) {
    const int64_t own = list(server, column, listing, 0, 0).total;
    if (own < 0) return std::nullopt;
    all += own;
  }
  return all;
}

Tensor ServedRows::keys(int column, Listing listing, int64_t first, int64_t count) const {
  constexpr auto kPageKeys = static_cast<int64_t>(kMaxMessageBytes / 4 / sizeof(int64_t));
  const RowLayout layout = layout_of(tensor_, client_.servers());
  const Tensor all = Tensor::empty({count}, DType::Int64);
  int64_t found = 0;
  for (int server = 0; server < client_.servers() && found < count;) {
    const Page page = list(server, column, listing, first, std::min(kPageKeys, count - found));
    expect(std::ssize(page.keys) <= count - found, "it has more keys than were asked for");
    for (const int64_t key : page.keys)
      static_cast<int64_t*>(all.data())[found++] = has_dynamic_rows(tensor_.type) ? key : layout.row_at(server, key);
    first += std::ssize(page.keys);
    if (!page.keys.empty() && first < page.total) continue;
    first = std::max<int64_t>(first - std::max<int64_t>(page.total, 0), 0);
    ++server;
  }
  return all.rows(0, found);
}

void ServedRows::read(int column, const Tensor& keys, const Tensor& rows) const {
  Batch batch(client_.servers());
  batch.transfer(Operation::Code::Pull, tensor_, column, keys, rows);
  client_.send(std::move(batch))->wait();
}

void ServedRows::write(int column, const Tensor& keys, const Tensor& rows) {
  Batch batch(client_.servers());
  batch.transfer(Operation::Code::Write, tensor_, column, keys, rows);
  client_.send(std::move(batch))->wait();
}

int64_t ServedRows::step() const { return list(0, 0, Listing::All, 0, 0).step; }

void ServedRows::tell_all(const Operation& op) const {
  Batch batch(client_.servers());
  batch.add_for_all(op);
  client_.send(std::move(batch))->wait();
}

void ServedRows::reset(int64_t step, uint64_t seed) {
  tell_all({.code = Operation::Code::Reset, .key = tensor_.key, .table_step = step, .seed = seed});
}

void ServedRows::watch() { tell_all({.code = Operation::Code::Watch, .key = tensor_.key}); }

}  // namespace hetu::ps
