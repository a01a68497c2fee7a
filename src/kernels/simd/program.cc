#include "kernels/simd/program.h"

#include "kernels/simd/activation.h"
#include "kernels/simd/interpreter.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

constexpr int64_t kPieceFloats = Interpreter::kPieceFloats;

// Where an operand's elements lie for a piece. If its rows are not evenly spaced, they are gathered into `room`.
HWY_FLATTEN ValueView view_of(const Operand& operand, const OutputPiece& piece, float* room) {
  const bool is_splat = operand.columns == 1;
  const int64_t first_column = is_splat ? 0 : piece.columns.begin;
  if (operand.rows == 1) return {{operand.data + first_column, 0}, is_splat};

  const int64_t count = piece.rows.size();
  if (piece.output_rows == nullptr) {
    const float* first = operand.row(piece.rows.begin) + first_column;
    if (piece.rows.begin % operand.repeats + count <= operand.repeats) return {{first, 0}, is_splat};
    if (operand.repeats == 1 && piece.rows.begin % operand.rows + count <= operand.rows)
      return {{first, operand.columns}, is_splat};
  }
  const MutableRows gathered{room, is_splat ? 1 : piece.columns.size()};
  for (int64_t row = 0; row < count; ++row)
    copy_floats(operand.row(piece.output_row(row)) + first_column, gathered.stride, gathered.row(row));
  return {gathered, is_splat};
}

bool is_one_activation(const Program& program) {
  const Instruction& first = program.instructions.front();
  return program.instructions.size() == 1 && first.first == abi::kKernelResult &&
         !abi::spec_of(first.operation.function).activation.empty();
}

// Null unless the program is a PRelu with one slope for each column, as face and speech models have after each layer.
const float* slopes_of_one_prelu(const Program& program) {
  const Instruction& first = program.instructions.front();
  if (program.instructions.size() != 1 || first.operation.function != Function::kPRelu ||
      first.first != abi::kKernelResult || first.second < abi::kFirstOperand || first.second >= abi::kFirstStep) {
    return nullptr;
  }
  const Operand& slopes = program.operands[first.second - abi::kFirstOperand];
  return slopes.rows == 1 && slopes.columns > 1 ? slopes.data : nullptr;
}

HWY_FLATTEN void run_prelu(const float* slopes, MutableRows values, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    float* data = values.row(row);
    for_each_vector(columns, [&](int64_t i, auto lanes) {
      lanes.store(leaky(lanes.load(data + i), lanes.load(slopes + i)), data + i);
    });
  }
}

}  // namespace

void run_program(const Program& program, const OutputPiece& whole) {
  if (program.is_empty()) return;
  if (is_one_activation(program)) {
    const Activation activation{program.instructions.front().operation, program.is_rough};
    return activate(activation, whole.values, whole.rows.size(), whole.columns.size());
  }
  if (const float* slopes = slopes_of_one_prelu(program))
    return run_prelu(slopes + whole.columns.begin, whole.values, whole.rows.size(), whole.columns.size());

  Interpreter interpreter(program.instructions, program.is_rough);
  const Scratch gathered(abi::kMostOperands * kPieceFloats);
  for (int64_t column = 0; column < whole.columns.size(); column += kPieceFloats) {
    const int64_t width = std::min(kPieceFloats, whole.columns.size() - column);
    const int64_t height = kPieceFloats / width;
    for (int64_t row = 0; row < whole.rows.size(); row += height) {
      const int64_t top = whole.rows.begin + row;
      const int64_t left = whole.columns.begin + column;
      const OutputPiece piece{.values = whole.values.from(row, column),
                              .rows = {top, std::min(top + height, whole.rows.end)},
                              .columns = {left, left + width},
                              .output_rows = whole.output_rows != nullptr ? whole.output_rows + row : nullptr};
      interpreter.view(abi::kKernelResult) = {piece.values};
      for (int64_t index = 0; index < abi::kMostOperands; ++index) {
        if (program.operands[index].data == nullptr) continue;
        interpreter.view(abi::kFirstOperand + index) =
            view_of(program.operands[index], piece, gathered.data() + index * kPieceFloats);
      }
      interpreter.run(piece.rows.size(), width, piece.values);
    }
  }
}

HWY_FLATTEN void run_epilogue(const Epilogue& epilogue, float* output, Range rows, int64_t columns) {
  const Bounds bounds = epilogue.bounds;
  const bool has_simple_steps = epilogue.bias != nullptr || epilogue.residual != nullptr || bounds != Bounds{};
  // Narrow rows go together as one, with their bias repeated.
  const int64_t together = columns < kLanes ? kLanes : 1;
  std::array<float, kLanes * kLanes> repeated;
  const float* bias = epilogue.bias;
  if (bias != nullptr && together > 1) {
    for (int64_t row = 0; row < together; ++row) std::copy_n(bias, columns, repeated.data() + row * columns);
    bias = repeated.data();
  }
  for (int64_t row = rows.begin; has_simple_steps && row < rows.end; row += together) {
    const int64_t first = row * columns;
    for_each_vector(std::min(together, rows.end - row) * columns, [&](int64_t i, auto lanes) {
      Vector value = lanes.load(output + first + i);
      if (bias != nullptr) value = hn::Add(value, lanes.load(bias + i));
      if (epilogue.residual != nullptr) value = hn::Add(value, lanes.load(epilogue.residual + first + i));
      lanes.store(clamp(value, bounds.low, bounds.high), output + first + i);
    });
  }
  run_program(epilogue.program, {{output + rows.begin * columns, columns}, rows, {0, columns}});
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
