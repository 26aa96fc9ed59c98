// How softmax and its relatives walk over their rows: in tiles that fit the first cache, which are several short rows
// or a piece of a long one. Tiles do not depend on the threads, so neither do results.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>

#include "cpu/kernels/kernels.h"

namespace hetu::cpu_kernels {

struct RowTile {
  static constexpr int64_t kElements = 2048;
  static constexpr int64_t kRows = 256;

  int64_t row;
  int64_t column;
  int64_t place;  ///< Of its first element.
  simd::Rows rows;

  int64_t elements() const { return rows.count * rows.width; }
};

/// For each of some rows, a sum that stands for `total * exp(shift)`.
template <class T>
struct RowSums {
  T* shifts;
  T* totals;
};

template <class T>
class RowTiles {
 public:
  RowTiles(const KernelSpec& spec, const View& logits, WorkspaceLayout& layout)
      : rows_(logits.shape().slice(0, logits.shape().rank() - 1).elements()),
        width_(logits.shape().back()),
        pieces_(std::max<int64_t>(ceil_div(width_, RowTile::kElements), 1)),
        tile_rows_(std::clamp<int64_t>(RowTile::kElements / std::max<int64_t>(width_, 1), 1, RowTile::kRows)),
        parts_(parts_for(logits.elements(), kGrain / 4, spec.threads)),
        sums_(layout.add<T>(pieces_ > 1 ? rows_ * (pieces_ + 1) : 0, 2)) {}

  bool cuts_rows() const { return pieces_ > 1; }

  /// Calls `visit(tile)` for each.
  template <class Visit>
  void for_each(const Visit& visit) const {
    parallel_for(rows_ * pieces_, parts_, [&](Range share) {
      for (int64_t i = share.begin; i < share.end; i += tile_rows_)
        visit(tile_at(i / pieces_, i % pieces_, std::min(tile_rows_, share.end - i)));
    });
  }

  /// `add(tile, sums)` fills in a tile's sums, `conclude(rows, sums)` sees and may change those of whole rows, and
  /// `map(tile, sums, weight)` gets the latter. The weight is exp(the tile's own shift - its row's).
  template <class Add, class Conclude, class Map>
  void run(const Launch& launch, const Add& add, const Conclude& conclude, const Map& map) const {
    if (!cuts_rows()) {
      for_each([&](const RowTile& tile) {
        std::array<T, RowTile::kRows> shifts;
        std::array<T, RowTile::kRows> totals;
        const RowSums<T> sums{shifts.data(), totals.data()};
        add(tile, sums);
        conclude(Range{tile.row, tile.row + tile.rows.count}, sums);
        map(tile, sums, T{1});
      });
      return;
    }
    const auto sums_at = [&](int64_t row, int64_t piece) {
      const int64_t slot = row * (pieces_ + 1) + piece;  // a row's own follow those of its pieces
      return RowSums<T>{sums_.in(launch, 0) + slot, sums_.in(launch, 1) + slot};
    };
    const auto own_sums = [&](const RowTile& tile) { return sums_at(tile.row, tile.column / RowTile::kElements); };
    const auto add_piece = [&](const RowTile& tile) { add(tile, own_sums(tile)); };
    const auto map_piece = [&](const RowTile& tile) { map(tile, sums_at(tile.row, pieces_), *own_sums(tile).shifts); };
    const auto join = [&](int64_t row) {
      join_pieces(sums_at(row, 0));
      conclude(Range{row, row + 1}, sums_at(row, pieces_));
    };
    // Whole rows stay in a thread's cache, but few of them would leave threads idle.
    if (rows_ % parts_ == 0 || rows_ >= int64_t{8} * parts_) {
      parallel_for(rows_, parts_, [&](Range rows) {
        for (int64_t row = rows.begin; row < rows.end; ++row) {
          for (int64_t piece = 0; piece < pieces_; ++piece) add_piece(tile_at(row, piece, 1));
          join(row);
          for (int64_t piece = 0; piece < pieces_; ++piece) map_piece(tile_at(row, piece, 1));
        }
      });
      return;
    }
    for_each(add_piece);
    parallel_for(rows_, parts_for(rows_ * pieces_, kGrain / 32, parts_), [&](Range rows) {
      for (int64_t row = rows.begin; row < rows.end; ++row) join(row);
    });
    for_each(map_piece);
  }

 private:
  RowTile tile_at(int64_t row, int64_t piece, int64_t count) const {
    const int64_t column = piece * RowTile::kElements;
    return {row, column, row * width_ + column, {count, std::min(RowTile::kElements, width_ - column)}};
  }

  /// Appends the row's sums, and leaves each piece's weight in place of its shift. That of an empty sum means nothing.
  void join_pieces(RowSums<T> sums) const {
    T shift = -INFINITY;
    for (int64_t i = 0; i < pieces_; ++i) {
      if (sums.totals[i] != 0) shift = std::max(shift, sums.shifts[i]);
    }
    double total = 0;
    for (int64_t i = 0; i < pieces_; ++i) {
      sums.shifts[i] = sums.totals[i] != 0 ? std::exp(sums.shifts[i] - shift) : 0;
      total += static_cast<double>(sums.shifts[i]) * sums.totals[i];
    }
    sums.shifts[pieces_] = shift == -INFINITY ? 0 : shift;
    sums.totals[pieces_] = static_cast<T>(total);
  }

  int64_t rows_;
  int64_t width_;
  int64_t pieces_;  // of each row
  int64_t tile_rows_;
  int parts_;
  WorkspaceLayout::Array<T> sums_;
};

}  // namespace hetu::cpu_kernels
