#include "io/stored_tensor.h"

#include "io/checksum.h"

namespace hetu {

StoredTensor::StoredTensor(const TensorType& type, const Location& whole)
    : type_(type), pieces_{{Box::whole(type.shape), [whole] { return whole; }}} {}

void StoredTensor::scan(Piece& piece, const Box& wanted,
                        const std::function<void(const Tensor&, const Box&)>& visit) const {
  const auto [file, offset] = piece.locate();
  Box rows = piece.box;
  size_t skipped = 0;
  if (!piece.checksum && !rows.size.empty()) {
    const Box common = rows.overlap(wanted);
    rows.size[0] = common.begin[0] - rows.begin[0];
    skipped = TensorType{type_.dtype, rows.size}.bytes();
    rows.begin[0] = common.begin[0];
    rows.size[0] = common.size[0];
  }
  file->seek(offset + skipped);
  Checksum sum;
  for (const Box& run : rows.runs(type_.dtype)) {
    const Tensor values = Tensor::empty(run.size, type_.dtype);
    file->read(values.data(), values.bytes());
    if (piece.checksum) sum.add(values.data(), values.bytes());
    visit(values, run);
  }
  file->expect(piece.checksum.value_or(sum.value) == sum.value,
               "it is damaged: its content does not match its checksum");
  piece.checksum.reset();
}

Tensor StoredTensor::read(const Box& box) {
  if (fill_) return Tensor::full(box.size, *fill_, type_.dtype);
  if (in_memory_.defined() && box.size == type_.shape) return in_memory_.to(cpu());
  if (in_memory_.defined() || read_rows_) {
    Box all = Box::whole(type_.shape);
    all.begin[0] = box.begin[0];
    all.size[0] = box.size[0];
    Tensor rows =
        read_rows_ ? read_rows_(all.begin[0], all.size[0]) : in_memory_.rows(all.begin[0], all.size[0]).to(cpu());
    if (all == box) return rows;
    Tensor part = Tensor::empty(box.size, type_.dtype);
    copy_overlap(rows, all, part, box);
    return part;
  }
  // An index can claim any size, so nothing is allocated until the files have shown that they hold it.
  for (const Piece& piece : pieces_) {
    if (!piece.box.overlap(box).empty()) piece.locate();
  }
  const Tensor values = Tensor::full(box.size, 0, type_.dtype);
  const auto copy = [&](const Tensor& from, const Box& run) { copy_overlap(from, run, values, box); };
  for (Piece& piece : pieces_) {
    if (!piece.box.overlap(box).empty()) scan(piece, box, copy);
  }
  return values;
}

void StoredTensor::verify(const Box& box) {
  if (verify_) verify_(box);
  for (Piece& piece : pieces_) {
    if (piece.box.overlap(box).empty()) continue;
    piece.locate = [location = piece.locate()] { return location; };
    if (piece.checksum) scan(piece, box, [](const Tensor&, const Box&) {});
  }
}

}  // namespace hetu
