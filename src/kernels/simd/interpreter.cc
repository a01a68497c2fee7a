#include "kernels/simd/interpreter.h"

#include <algorithm>
#include <optional>

#include "kernels/denormals.h"
#include "kernels/simd/activation.h"
#include "kernels/simd/full_math.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

// One step's work.
struct Piece {
  ValueView first;
  ValueView second;
  int64_t rows;
  int64_t columns;
  MutableRows to;
};

// Reads one row of a value, without a branch for each vector.
class RowReader {
 public:
  HWY_INLINE RowReader(const ValueView& view, int64_t row)
      : data_(view.is_splat ? splat_.data() : view.rows.row(row)), offset_mask_(view.is_splat ? 0 : -1) {
    if (view.is_splat) store(splat(*view.rows.row(row)), splat_.data());
  }
  RowReader(const RowReader&) = delete;
  RowReader& operator=(const RowReader&) = delete;
  ~RowReader() = default;

  HWY_INLINE const float* at(int64_t column) const { return data_ + (column & offset_mask_); }

 private:
  std::array<float, kLanes> splat_;
  const float* data_;
  int64_t offset_mask_;
};

template <class Apply>
HWY_INLINE void map_piece(const Piece& piece, const Apply& apply) {
  for (int64_t row = 0; row < piece.rows; ++row) {
    const RowReader first(piece.first, row);
    const RowReader second(piece.second, row);
    float* to = piece.to.row(row);
    for_each_vector(piece.columns, [&](int64_t i, auto lanes) {
      lanes.store(apply(lanes.load(first.at(i)), lanes.load(second.at(i))), to + i);
    });
  }
}

// Unlike x86's own instructions, ONNX's Max and Min give NaN if either argument is one.
HWY_INLINE Vector or_nan(Vector result, Vector other) { return hn::IfThenElse(hn::IsNaN(other), other, result); }

// Returns false for the activations.
HWY_FLATTEN HWY_NOINLINE bool apply_function(const abi::Operation& operation, Piece piece) {
  const auto binary = [&](const auto& apply) {
    map_piece(piece, apply);
    return true;
  };
  const auto unary = [&](const auto& apply) { return binary([&](Vector x, Vector /*unused*/) { return apply(x); }); };
  switch (operation.function) {
    case Function::kIdentity:
      return unary([](Vector x) { return x; });
    case Function::kAdd:
      return binary([](Vector a, Vector b) { return hn::Add(a, b); });
    case Function::kSub:
      return binary([](Vector a, Vector b) { return hn::Sub(a, b); });
    case Function::kMul:
      return binary([](Vector a, Vector b) { return hn::Mul(a, b); });
    case Function::kDiv:
      return binary([](Vector a, Vector b) { return hn::Div(a, b); });
    case Function::kMax:
      return binary([](Vector a, Vector b) { return or_nan(at_least(a, b), b); });
    case Function::kMin:
      return binary([](Vector a, Vector b) { return or_nan(at_most(a, b), b); });
    case Function::kPRelu:
      return binary([](Vector x, Vector slope) { return leaky(x, slope); });
    case Function::kPow:
      return binary([](Vector base, Vector exponent) { return power(base, exponent); });
    case Function::kExp:
      return unary([](Vector x) { return full_exponential(x); });
    case Function::kLog:
      return unary([](Vector x) { return logarithm(x); });
    case Function::kSin:
      return unary([](Vector x) { return sinusoid<false>(x); });
    case Function::kCos:
      return unary([](Vector x) { return sinusoid<true>(x); });
    case Function::kErf:
      return unary([](Vector x) { return error_function(x); });
    case Function::kReciprocal:
      return unary([](Vector x) { return hn::Div(splat(1), x); });
    case Function::kFloor:
      return unary([](Vector x) { return hn::Floor(x); });
    case Function::kCeil:
      return unary([](Vector x) { return hn::Ceil(x); });
    case Function::kSoftplus:
      return unary([](Vector x) { return softplus(x); });
    case Function::kMish:
      return unary([](Vector x) { return hn::Mul(x, hyperbolic_tangent(softplus(x))); });
    case Function::kElu:
      return unary([alpha = operation.alpha](Vector x) {
        return hn::IfThenElse(hn::Lt(x, zero()), hn::Mul(splat(alpha), exponential_minus_one(x)), x);
      });
    default:
      return false;
  }
}

// If both arguments are the same in all rows, or in all columns, one of those serves. Returns how to read the result.
HWY_INLINE ValueView drop_repeats(Piece& piece) {
  const auto holds_for_both = [&](const auto& test) { return test(piece.first) && test(piece.second); };
  if (holds_for_both([](const ValueView& view) { return view.rows.stride == 0; })) {
    piece.rows = 1;
    piece.to.stride = 0;
  }
  if (!holds_for_both([](const ValueView& view) { return view.is_splat; })) return {piece.to};
  piece.columns = 1;
  piece.to.stride = std::min<int64_t>(piece.to.stride, 1);
  for (ValueView* view : {&piece.first, &piece.second}) view->is_splat = view->rows.stride == 0;
  return {piece.to, /*is_splat=*/true};
}

// Writes out a short row that stands for all rows beside a dense argument, so that the rows can be joined. `room` has a
// vector more than a piece.
HWY_INLINE void repeat_short_row(Piece& piece, float* room) {
  constexpr int64_t kFewestRows = 16;
  const int64_t columns = piece.columns;
  const int64_t count = piece.rows * columns;
  if (columns == 0 || columns > kLanes / 2 || piece.rows < kFewestRows || count > Interpreter::kPieceFloats) return;
  const auto is_dense = [&](const ValueView& view) { return !view.is_splat && view.rows.stride == columns; };
  ValueView& row = is_dense(piece.first) ? piece.second : piece.first;
  if (row.is_splat || row.rows.stride != 0 || (!is_dense(piece.first) && !is_dense(piece.second))) return;
  const int64_t period = kLanes / columns * columns;
  store(zero(), room);
  for (int64_t i = 0; i < period; i += columns) std::copy_n(row.rows.data, columns, room + i);
  const Vector repeated = load(room);
  for (int64_t i = period; i < count; i += period) store(repeated, room + i);
  row.rows = {room, columns};
}

// Short rows that follow one another go faster as one.
HWY_INLINE void join_rows(Piece& piece) {
  const auto is_one_run = [&](const ValueView& view) {
    return view.rows.stride == (view.is_splat ? 0 : piece.columns);
  };
  if (!is_one_run(piece.first) || !is_one_run(piece.second) || piece.to.stride != piece.columns) return;
  piece.columns *= piece.rows;
  piece.rows = 1;
}

// Whether the step's result for a denormal is far from that for 0.
bool magnifies_denormals(const Instruction& instruction) {
  constexpr std::array kMagnifiers{Function::kLog,  Function::kPow,   Function::kReciprocal, Function::kDiv,
                                   Function::kSqrt, Function::kFloor, Function::kCeil};
  const Function function = instruction.operation.function;
  const bool divides_by_a_constant = function == Function::kDiv && instruction.second == abi::kAlpha;
  return !divides_by_a_constant && std::ranges::count(kMagnifiers, function) > 0;
}

}  // namespace

Interpreter::Interpreter(std::span<const Instruction> instructions, bool is_rough)
    : instructions_(instructions),
      is_rough_(is_rough),
      needs_denormals_(std::ranges::any_of(instructions, magnifies_denormals)),
      registers_((abi::kMostSteps + 1) * kPieceFloats + kLanes) {}

void Interpreter::run(int64_t rows, int64_t columns, MutableRows to) {
  std::optional<DenormalScope> denormals;
  if (needs_denormals_) denormals.emplace(Denormals::kKept);
  for (const Instruction& instruction : instructions_) {
    const auto argument = [&](int64_t value) {
      return value == abi::kAlpha ? ValueView{{&instruction.operation.alpha, 0}, /*is_splat=*/true} : views_[value];
    };
    const bool gives_output = &instruction == &instructions_.back() && to.data != nullptr;
    const MutableRows result =
        gives_output ? to : MutableRows{registers_.data() + instruction.result_register * kPieceFloats, columns};
    Piece piece{.first = argument(instruction.first),
                .second = argument(instruction.is_binary() ? instruction.second : instruction.first),
                .rows = rows,
                .columns = columns,
                .to = result};
    views_[instruction.value] = gives_output ? ValueView{result} : drop_repeats(piece);
    repeat_short_row(piece, registers_.data() + abi::kMostSteps * kPieceFloats);
    join_rows(piece);
    if (apply_function(instruction.operation, piece)) continue;
    if (piece.first.is_splat) {
      apply_function({Function::kIdentity}, piece);
      piece.first = {piece.to};
    }
    activate({instruction.operation, is_rough_}, piece.first.rows, piece.rows, piece.columns, piece.to);
  }
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
