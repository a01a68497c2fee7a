#include "kernels/simd/program.h"

#include "kernels/scratch.h"
#include "kernels/simd/activation.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

constexpr int64_t kRegisterFloats = 512;

// A register, or one number that stands for all of one.
struct Argument {
  const float* data;
  int64_t step;
};

// Unlike x86's own instructions, ONNX's Max and Min give NaN if either argument is one.
HWY_INLINE Vector or_nan(Vector result, Vector other) { return hn::IfThenElse(hn::IsNaN(other), other, result); }

HWY_FLATTEN void apply_binary(Function function, Argument first, Argument second, int64_t count, float* to) {
  const auto loop = [&](const auto& apply) {
    for (int64_t i = 0; i < count; i += kLanes, first.data += first.step, second.data += second.step)
      store(apply(load(first.data), load(second.data)), to + i);
  };
  switch (function) {
    case Function::kAdd:
      return loop([](Vector a, Vector b) { return hn::Add(a, b); });
    case Function::kSub:
      return loop([](Vector a, Vector b) { return hn::Sub(a, b); });
    case Function::kMul:
      return loop([](Vector a, Vector b) { return hn::Mul(a, b); });
    case Function::kDiv:
      return loop([](Vector a, Vector b) { return hn::Div(a, b); });
    case Function::kMax:
      return loop([](Vector a, Vector b) { return or_nan(at_least(a, b), b); });
    case Function::kMin:
      return loop([](Vector a, Vector b) { return or_nan(at_most(a, b), b); });
    case Function::kPRelu:
      return loop([](Vector x, Vector slope) { return hn::IfThenElse(hn::Lt(x, zero()), hn::Mul(x, slope), x); });
    default:
      return;
  }
}

class Interpreter {
 public:
  explicit Interpreter(const Program& program)
      : program_(program), registers_((abi::kFirstStep + std::ssize(program.instructions)) * kRegisterFloats) {}

  // The piece has at most kRegisterFloats when its rows are padded to whole vectors.
  HWY_FLATTEN void run(const OutputPiece& piece) const {
    const int64_t width = piece.columns.size();
    const int64_t stride = round_up(width, kLanes);
    for (int64_t row = 0; row < piece.rows.size(); ++row) {
      read(piece.values.row(row), width, register_at(abi::kKernelResult) + row * stride);
      for (int64_t index = 0; index < abi::kMostOperands; ++index) {
        const Operand& operand = program_.operands[index];
        if (operand.data == nullptr) continue;
        const float* from = operand.row(piece.output_row(row));
        float* to = register_at(abi::kFirstOperand + index) + row * stride;
        if (operand.columns > 1) {
          read(from + piece.columns.begin, width, to);
        } else {
          for (int64_t i = 0; i < stride; i += kLanes) store(splat(*from), to + i);
        }
      }
    }
    for (const Instruction& instruction : program_.instructions) execute(instruction, piece.rows.size() * stride);
    const float* results = register_at(program_.instructions.back().result);
    for (int64_t row = 0; row < piece.rows.size(); ++row)
      copy_floats(results + row * stride, width, piece.values.row(row));
  }

 private:
  float* register_at(int64_t index) const { return registers_.data() + index * kRegisterFloats; }

  static HWY_INLINE void read(const float* from, int64_t count, float* to) {
    for_each_vector(count, [&](int64_t i, auto lanes) { store(lanes.load(from + i), to + i); });
  }

  HWY_INLINE void execute(const Instruction& instruction, int64_t count) const {
    float* result = register_at(instruction.result);
    std::array<float, kLanes> alpha;
    store(splat(instruction.operation.alpha), alpha.data());
    const auto argument = [&](int64_t index) {
      return index == abi::kAlpha ? Argument{alpha.data(), 0} : Argument{register_at(index), kLanes};
    };
    const Function function = instruction.operation.function;
    if (abi::spec_of(function).arguments == 2)
      return apply_binary(function, argument(instruction.first), argument(instruction.second), count, result);
    activate({instruction.operation, program_.is_rough}, register_at(instruction.first), count, result);
  }

  const Program& program_;
  Scratch registers_;
};

}  // namespace

void run_program(const Program& program, const OutputPiece& piece) {
  if (program.is_empty()) return;
  const Instruction& first = program.instructions.front();
  if (program.instructions.size() == 1 && abi::spec_of(first.operation.function).arguments == 1 &&
      first.first == abi::kKernelResult) {
    return activate({first.operation, program.is_rough}, piece.values, piece.rows.size(), piece.columns.size());
  }

  const Interpreter interpreter(program);
  for (int64_t column = 0; column < piece.columns.size(); column += kRegisterFloats) {
    const int64_t width = std::min(kRegisterFloats, piece.columns.size() - column);
    const int64_t height = kRegisterFloats / round_up(width, kLanes);
    for (int64_t row = 0; row < piece.rows.size(); row += height) {
      const int64_t top = piece.rows.begin + row;
      const int64_t left = piece.columns.begin + column;
      interpreter.run({.values = piece.values.from(row, column),
                       .rows = {top, std::min(top + height, piece.rows.end)},
                       .columns = {left, left + width},
                       .output_rows = piece.output_rows != nullptr ? piece.output_rows + row : nullptr});
    }
  }
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
