// What an Expr is, and how it becomes nodes. Its arithmetic is in expr_arithmetic.cc.
#include "aten/expr.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "ops/queries.h"

namespace cleave::aten {
namespace {

thread_local Builder* current_builder = nullptr;

enum Category : uint8_t { kBoolean, kIntegral, kFloating };

Category category_of(DType type) {
  if (type == DType::kBool) return kBoolean;
  if (is_integer(type)) return kIntegral;
  if (!is_float(type)) fail("it computes with elements of type {}", type);
  return kFloating;
}

DType promote_types(DType a, DType b) {
  if (a == b || b == DType::kUnknown) return a;
  if (a == DType::kUnknown) return b;
  if (category_of(a) != category_of(b)) return category_of(a) > category_of(b) ? a : b;
  if (bit_width(a) != bit_width(b)) return bit_width(a) > bit_width(b) ? a : b;
  if (is_float(a)) return DType::kF32;
  if (bit_width(a) > 8) fail("PyTorch does not mix {} and {}", a, b);
  return DType::kI16;
}

// A weaker kind of operand counts only if it is of a higher category.
DType outranking(DType strong, DType weak) {
  if (strong == DType::kUnknown || weak == DType::kUnknown) return promote_types(strong, weak);
  return category_of(weak) > category_of(strong) ? weak : strong;
}

bool is_among(const OpDef& op, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, op.name) != names.end();
}

}  // namespace

DType working_type(const OpDef& op, DType type, const Attributes& attributes) {
  const bool accumulates = attributes.has(attr::kReduction);
  if (type == DType::kF16) return accumulates ? DType::kF32 : type;
  const bool is_small_integer = is_integer(type) && bit_width(type) < 32;
  if (type != DType::kBF16 && type != DType::kBool && !is_small_integer) return type;

  const bool only_moves = op.has(kReshapes) || op.name.starts_with("Gather") || op.name.starts_with("Scatter") ||
                          is_among(op, {"Cast", "Concat", "Shape", "Slice", "Split", "Transpose"});
  if (only_moves && !accumulates) return type;
  if (type == DType::kBF16) return DType::kF32;
  if (is_among(op, {"And", "Or", "Xor", "Not", "Expand", "Tile"}) || op.name.starts_with("Bit")) return type;
  if (type == DType::kBool && is_among(op, {"Equal", "NonZero", "Trilu"})) return type;
  return DType::kI32;
}

Expr folded(Value* value) {
  const auto elements = value->type().contents ? to_ints(*value->type().contents) : std::nullopt;
  if (!elements) return value;
  return constant(Tensor::of_ints(value->dtype(), to_ints(value->shape()).value(), *elements));
}

Recording::Recording(Builder& builder) : outer_(std::exchange(current_builder, &builder)) {}
Recording::~Recording() { current_builder = outer_; }

Builder& Recording::builder() {
  if (current_builder == nullptr) bug("no graph is being recorded");
  return *current_builder;
}

Expr Expr::item(Expr tensor) {
  if (tensor.is_number()) return tensor;
  const Category category = category_of(tensor.dtype());
  if (const auto number = tensor.known()) {
    if (category == kFloating) return *number;
    return category == kBoolean ? Expr(*number != 0) : Expr(*tensor.known_integer());
  }
  if (tensor.rank() > 0) tensor = emit(op::Reshape, {tensor, pack({})});
  if (category != kBoolean) tensor = tensor.to(category == kFloating ? DType::kF64 : DType::kI64);
  tensor.is_number_ = true;
  return tensor;
}

std::optional<double> Expr::known() const { return is_literal() ? real_ : single_element(value_); }

std::optional<int64_t> Expr::known_integer() const {
  if (is_literal()) return literal_type_ == DType::kF64 ? std::nullopt : std::optional(integer_);
  if (!single_element(value_) || is_float(dtype())) return std::nullopt;
  return value_->constant()->to_ints().front();
}

Dim Expr::symbolic() const {
  if (const auto integer = known_integer()) return *integer;
  const auto& contents = value()->type().contents;
  return contents && contents->size() == 1 ? contents->front() : Dim::unknown_integer();
}

Value* Expr::value() const {
  if (!*this) fail("a tensor is needed where it has None");
  return is_literal() ? to(literal_type_).value_ : value_;
}

cleave::Expr Expr::plain() const { return {Recording::builder(), value()}; }

DType Expr::dtype() const { return is_literal() ? literal_type_ : value()->dtype(); }

int64_t Expr::fixed_size(int64_t axis) const {
  if (!dim(axis).is_constant()) fail("axis {} of {} must have a fixed size", axis, value()->type());
  return dim(axis).value();
}

Expr Expr::size(int64_t axis) const {
  if (const auto fixed = dim(axis).constant()) return *fixed;
  return item(emit(op::Gather, {emit(op::Shape, {*this}), normalise_axis(axis, rank())}));
}

Exprs Expr::sizes(int64_t begin, int64_t end) const {
  Exprs result;
  for (int64_t axis = begin; axis < end; ++axis) result.push_back(size(axis));
  return result;
}

Expr Expr::count() const {
  Expr result = 1;
  for (const Expr size : sizes()) result = result * size;
  return result;
}

Expr Expr::to(DType type) const {
  if (!is_literal()) return dtype() == type ? Expr(value_) : emit(op::Cast, {value_}, {{attr::kTo, type}});
  if (category_of(type) == kFloating) return constant(Tensor::scalar(type, real_));
  int64_t integer = integer_;
  if (type == DType::kBool) {
    integer = real_ != 0 ? 1 : 0;
  } else if (literal_type_ == DType::kF64) {
    if (!(std::fabs(real_) < 0x1p63)) fail("{} does not fit {}", real_, type);
    integer = static_cast<int64_t>(real_);
  }
  return constant(Tensor::of_ints(type, {}, Ints{integer}));
}

Exprs emit_all(const OpDef& op, const Exprs& inputs, const Attributes& attributes, size_t output_count) {
  const size_t first_data = &op == &op::Where ? 1 : 0;
  const auto data = std::find_if(inputs.begin() + std::min(first_data, inputs.size()), inputs.end(),
                                 [](Expr input) { return input && !input.is_number(); });
  const DType stated = data != inputs.end() ? data->dtype() : DType::kUnknown;
  const DType working = working_type(op, stated, attributes);

  Values values;
  for (Expr input : inputs) {
    const bool is_data = input && values.size() >= first_data && stated != DType::kUnknown;
    if (is_data && (input.is_number() || input.dtype() == stated)) input = input.to(stated).to(working);
    values.push_back(input ? input.value() : nullptr);
  }
  Exprs results;
  for (Value* output : Recording::builder().add_node({op, values, attributes, output_count}).outputs()) {
    const Expr result = folded(output);
    results.push_back(working != stated && output->dtype() == working ? result.to(stated) : result);
  }
  return results;
}

Expr emit(const OpDef& op, const Exprs& inputs, const Attributes& attributes) {
  return emit_all(op, inputs, attributes, 1).front();
}

Expr emit(std::string_view op, const Exprs& inputs, const Attributes& attributes) {
  return emit(standard_op(op), inputs, attributes);
}

Expr constant(const Tensor& tensor) { return Recording::builder().constant(tensor); }

Expr pack(const Exprs& numbers) {
  ExprLikes parts;
  for (const Expr number : numbers) {
    const auto integer = number.known_integer();
    parts.push_back(integer ? ExprLike(*integer) : Expr::item(number).value());
  }
  return cleave::pack(Recording::builder(), parts);
}

Exprs literals(const Ints& integers) { return {integers.begin(), integers.end()}; }

DType result_type(const Exprs& operands) {
  DType of_tensors = DType::kUnknown;
  DType of_scalar_tensors = DType::kUnknown;
  DType of_numbers = DType::kUnknown;
  for (const Expr operand : operands) {
    if (!operand) continue;
    if (operand.is_number()) {
      of_numbers = promote_types(of_numbers, is_float(operand.dtype()) ? DType::kF32 : operand.dtype());
    } else {
      DType& type = operand.value()->has_rank(0) ? of_scalar_tensors : of_tensors;
      type = promote_types(type, operand.dtype());
    }
  }
  return outranking(of_tensors, outranking(of_scalar_tensors, of_numbers));
}

Exprs promoted(Exprs operands) {
  const DType type = result_type(operands);
  for (Expr& operand : operands) {
    if (operand) operand = operand.to(type);
  }
  return operands;
}

Expr floating(Expr x) {
  if (is_float(x.dtype())) return x;
  return x.is_number() ? Expr::item(x.to(DType::kF64)) : x.to(DType::kF32);
}

}  // namespace cleave::aten
