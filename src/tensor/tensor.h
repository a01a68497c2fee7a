// An immutable, shared tensor: a view of bytes (usually of a mapped file), or a recipe over other tensors.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/ints.h"
#include "tensor/dtype.h"

namespace cleave {

class Tensor {
 public:
  // Up to this size a recipe is evaluated at once, and equal tensors are found by their contents.
  static constexpr size_t kSmallBytes = 16384;

  // Writes every byte of the result. It runs whenever the bytes are wanted, so it must give the same each time.
  using Fill = std::function<void(std::span<const Tensor> sources, std::span<std::byte> out)>;

  // Throws Error if the byte count does not fit the shape.
  Tensor(DType type, Ints shape, Bytes bytes);
  static Tensor of_strings(Ints shape, std::vector<std::string> strings);
  static Tensor of_ints(DType type, Ints shape, std::span<const int64_t> values);
  // Rounds to `type`. For an integer type the values must be in its range.
  static Tensor of_doubles(DType type, Ints shape, std::span<const double> values);
  static Tensor scalar(DType type, double value);
  // A rank-1 tensor of int64.
  static Tensor list(std::span<const int64_t> values);
  static Tensor filled(DType type, const Ints& shape, double value);

  // A tensor that is computed when its bytes are wanted, and not kept. `name` must tell apart any two recipes that
  // give different results of one type and shape from the same sources: equal recipes are stored once.
  static Tensor recipe(std::string name, DType type, Ints shape, std::vector<Tensor> sources, Fill fill);

  DType dtype() const { return dtype_; }
  const Ints& shape() const { return shape_; }
  int64_t rank() const { return std::ssize(shape_); }
  int64_t count() const { return count_; }
  size_t byte_size() const;
  bool is_small() const { return byte_size() <= kSmallBytes; }
  bool is_recipe() const;

  // Evaluates a recipe, so hold on to the result while it is needed. Not aligned. Empty for strings.
  Bytes bytes() const;
  const std::vector<std::string>& strings() const;
  // For numeric types.
  Ints to_ints() const;
  std::vector<double> to_doubles() const;

  // The same elements under another shape.
  Tensor reshaped(Ints shape) const;

  // Never evaluates anything: large tensors are the same only as one view, or as equal recipes.
  bool is_same_as(const Tensor& other) const;
  uint64_t sameness_hash() const;
  // Bit for bit, so 0 differs from -0.
  bool operator==(const Tensor& other) const;

 private:
  struct Storage;
  Tensor(DType type, Ints shape, std::shared_ptr<const Storage> storage);

  DType dtype_;
  Ints shape_;
  int64_t count_;
  std::shared_ptr<const Storage> storage_;
};

// The bytes that `shape` takes. Throws Error if a size is negative or the total overflows.
size_t byte_size_of(DType type, std::span<const int64_t> shape);

}  // namespace cleave
