// Operators that read or set the diagonals of matrices.
#include "aten/tensors.h"
#include "formats/tensorflow/node_context.h"

namespace cleave::tensorflow_format {
namespace {

using aten::Expr;
using aten::Exprs;

// The diagonals from `lowest` to `highest`. Several are packed as rows, the highest first, and padded to one length.
class Band {
 public:
  // The first version of each operator lacks the input `k`.
  Band(const NodeContext& c, size_t k) {
    const Ints offsets = c.input_count() > k ? c.known(k) : Ints{0};
    if (offsets.empty() || offsets.size() > 2 || offsets.front() > offsets.back()) fail("k is {}", to_string(offsets));
    lowest = offsets.front();
    highest = offsets.back();
    if (lowest < -INT32_MAX || highest > INT32_MAX) fail("k is {}", to_string(offsets));
    const std::string align = c.node.op.ends_with("V3") ? c.node.text("align", "RIGHT_LEFT") : "LEFT_LEFT";
    upper_goes_right_ = align.starts_with("RIGHT");
    lower_goes_right_ = align.ends_with("RIGHT");
  }

  bool is_single() const { return lowest == highest; }
  Expr longest(Expr rows, Expr columns) const {
    return minimum(rows + std::min<int64_t>(highest, 0), columns - std::max<int64_t>(lowest, 0));
  }

  // How much padding comes before each of these diagonals.
  Expr lead(Expr offset, Expr rows, Expr columns) const {
    const Expr length = minimum(rows + minimum(offset, 0), columns - maximum(offset, 0));
    const Expr goes_right = ((offset >= 0) & upper_goes_right_) | ((offset <= 0) & lower_goes_right_);
    return where(goes_right, longest(rows, columns) - length, 0);
  }

  int64_t lowest;
  int64_t highest;

 private:
  bool upper_goes_right_;
  bool lower_goes_right_;
};

// Matrices with the packed diagonals, and `others` outside the band.
Expr unpacked(const Band& band, Expr packed, Expr rows, Expr columns, Expr others) {
  const Expr row = unsqueeze(arange(rows), 1);
  const Expr offset = arange(columns) - row;
  const Expr is_inside = (offset >= band.lowest) & (offset <= band.highest);
  const Expr along = minimum(row, arange(columns)) + band.lead(offset, rows, columns);
  const Expr places = where(is_inside, (band.highest - offset) * packed.size(-1) + along, 0);
  return where(is_inside, take(band.is_single() ? packed : flatten(packed, -2, -1), -1, places), others);
}

Expr padding_at(NodeContext& c, size_t input) {
  return c.input_count() > input ? Expr(c.input(input)) : Expr(0).to(c.input(0)->dtype());
}

// A size of -1 is the least that holds the diagonals, and if both are -1 the matrix is square.
Operands matrix_from_diagonals(NodeContext& c) {
  const Band band(c, 1);
  const Expr packed = c.input(0);
  const auto stated = [&](size_t input) { return c.input_count() > input ? Expr::item(c.input(input)) : -1; };
  const Expr fewest_rows = packed.size(-1) - std::min<int64_t>(band.highest, 0);
  const Expr fewest_columns = packed.size(-1) + std::max<int64_t>(band.lowest, 0);
  const auto size = [&](Expr own, Expr other, Expr fewest) {
    const auto choose = [](Expr stated_size, Expr if_open, Expr otherwise) {
      if (stated_size.is_literal()) return stated_size.is(-1) ? if_open : otherwise;
      return where(stated_size < 0, if_open, otherwise);
    };
    return choose(own, choose(other, maximum(fewest_rows, fewest_columns), fewest), own);
  };
  const Expr rows = size(stated(2), stated(3), fewest_rows);
  const Expr columns = size(stated(3), stated(2), fewest_columns);
  return {unpacked(band, packed, rows, columns, padding_at(c, 4)).value()};
}

Operands set_diagonals(NodeContext& c) {
  const Expr x = c.input(0);
  return {unpacked(Band(c, 2), c.input(1), x.size(-2), x.size(-1), x).value()};
}

Operands read_diagonals(NodeContext& c) {
  const Band band(c, 1);
  const Expr x = c.input(0);
  const Expr rows = x.size(-2);
  const Expr columns = x.size(-1);
  const Expr offset = band.highest - unsqueeze(aten::arange(band.highest - band.lowest + 1), 1);
  const Expr along = arange(band.longest(rows, columns)) - band.lead(offset, rows, columns);
  const Expr row = along - minimum(offset, 0);
  const Expr column = along + maximum(offset, 0);
  const Expr is_inside = (along >= 0) & (row < rows) & (column < columns);
  const Expr found = take(flatten(x, -2, -1), -1, where(is_inside, row * columns + column, 0));
  return {(band.is_single() ? squeeze(found, {-2}) : where(is_inside, found, padding_at(c, 2))).value()};
}

// Diag and DiagPart take a whole tensor for one diagonal.
Operands tensor_from_diagonal(NodeContext& c) {
  const Expr x = c.input(0);
  const Expr places = arange(x.count());
  return {reshape(where(equal(unsqueeze(places, 1), places), flatten(x), 0), x.sizes() + x.sizes()).value()};
}

Operands diagonal_of_tensor(NodeContext& c) {
  const Expr x = c.input(0);
  const Exprs sizes = x.sizes(0, x.rank() / 2);
  const Expr count = product_of(sizes);
  return {reshape(take(flatten(x), 0, arange(count) * (count + 1)), sizes).value()};
}

}  // namespace

void add_diagonal_converters(Converters& table) {
  table.add({
      {"MatrixDiag MatrixDiagV2 MatrixDiagV3", matrix_from_diagonals},
      {"MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3", set_diagonals},
      {"MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3", read_diagonals},
      {"Diag", tensor_from_diagonal},
      {"DiagPart", diagonal_of_tensor},
  });
}

}  // namespace cleave::tensorflow_format
