// One call of a PyTorch operator, and the table of lowerings that turns it into ours.
#pragma once

#include <map>
#include <string>

#include "aten/tensors.h"
#include "base/error.h"

namespace cleave::aten {

// Where a tensor's elements lay in PyTorch's memory when it was traced, in elements.
struct Strides {
  Ints sizes;
  Ints steps;
  int64_t offset = 0;
};

struct Argument {
  enum class Kind : uint8_t { kOne, kList, kText };

  // Empty if it is known only by its position.
  std::string name;
  Kind kind = Kind::kOne;
  // One entry unless it is a list or a text.
  Exprs items;
  // A string, or the name of a DType.
  std::string text;
  std::optional<Strides> strides;
  // Its tensors then hold pairs; see complex.h.
  bool is_complex = false;
};

class Call;

enum LoweringTrait : uint8_t {
  // The results share memory with `self`.
  kView = 1 << 0,
  // They do if they lie in memory as `self` does; otherwise they are copies.
  kViewIfPossible = 1 << 1,
  // A view with the same elements in the same order.
  kKeepsOrder = 1 << 2,
  // A `self` of rank 0 is lowered as a vector of one element.
  kAlongAxis = 1 << 3,
  // It has complex arguments or results, and holds them as pairs.
  kTakesComplex = 1 << 4,
  // The result is a condition, and the run must fail unless it holds.
  kAsserts = 1 << 5,
};

struct Lowering {
  using One = Expr (*)(const Call&);
  using Several = Exprs (*)(const Call&);
  // For a view: `self`, with the viewed elements replaced.
  using WriteBack = Expr (*)(const Call&, Expr view);

  // A signature is "name other_name.overload(self, dim=0, bias?, *tensors, size|shape)", with ATen's parameter names,
  // order and defaults. `?` is a default of None, `*` marks a list of tensors, and `|` gives another overload's name
  // for a parameter. A name without an overload serves all that have no entry of their own.
  Lowering(const char* text, One function, uint8_t flags = 0, WriteBack inverse = nullptr)
      : signature(text), one(function), traits(flags), write_back(inverse) {}
  Lowering(const char* text, Several function, uint8_t flags = 0) : signature(text), several(function), traits(flags) {}

  const char* signature;
  One one = nullptr;
  Several several = nullptr;
  uint8_t traits;
  WriteBack write_back = nullptr;
};

using Lowerings = std::vector<Lowering>;

class Call {
 public:
  // Empty if the table has no such operator. `name` is like "aten::add_" or "torchvision::nms". Throws Error for
  // arguments that the lowering does not know, since ignoring one could change the result.
  static std::optional<Call> bind(const std::string& name, const std::string& overload,
                                  std::vector<Argument> arguments);

  // Adds the nodes. A result that is of use only for training is None. Throws Error for a form that cannot be lowered.
  Exprs lower() const;
  const Lowering& lowering() const { return *lowering_; }
  // The result is also to be written into `self`.
  bool is_in_place() const { return is_in_place_; }
  bool has_trait(LoweringTrait trait) const { return (traits_ & trait) != 0; }
  // As `to` may, even where a view is possible.
  bool asks_for_copy() const;
  Call with_self(Expr self) const;

  // How many results the caller expects, which settles into how many pieces a varying size is split.
  size_t result_count = 0;

  // For lowerings. Each throws Error if the argument is of another kind, or is computed but must be fixed.
  Expr self() const { return (*this)["self"]; }
  Expr operator[](std::string_view name) const;
  bool has(std::string_view name) const;
  int64_t integer(std::string_view name) const;
  double real(std::string_view name) const;
  bool flag(std::string_view name) const { return real(name) != 0; }
  // Empty for None.
  const std::string& text(std::string_view name) const { return argument(name).text; }
  DType dtype_or(DType fallback, std::string_view name = "dtype") const;
  Exprs tensors(std::string_view name) const;
  // A lone number is a list of one, and None an empty list.
  Exprs numbers(std::string_view name) const;
  // Exactly `count`, where a lone number stands for all.
  Exprs numbers(std::string_view name, size_t count) const;
  Ints ints(std::string_view name) const;
  Ints ints(std::string_view name, size_t count) const;
  // Of `self`, counted from the front.
  int64_t axis(std::string_view name = "dim") const { return normalise_axis(integer(name), self().rank()); }
  // Sorted. None or an empty list means all.
  Ints axes(std::string_view name = "dim") const;
  const Argument& argument(std::string_view name) const;

 private:
  const Lowering* lowering_ = nullptr;
  uint8_t traits_ = 0;
  bool is_in_place_ = false;
  std::vector<Argument> arguments_;
};

// The names of the operators that have lowerings, by family.
std::map<std::string, std::vector<std::string>> supported_operators();

}  // namespace cleave::aten
