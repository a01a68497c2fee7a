// What an operator's adapter sees of ONNX Runtime. An adapter checks a node's attributes and shapes, which may come
// from any file, and then describes the work to a kernel.
#pragma once

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "kernels/kernels.h"

struct OrtKernelContext;
struct OrtKernelInfo;

namespace cleave::oplib {

using Ints = std::vector<int64_t>;

// "[1,2,3]"
std::string to_string(const Ints& list);
// Any exception reaches the user as a failed load or run, with its message.
[[noreturn]] void fail(const std::string& message);

// Each getter gives the fallback if the node has no attribute of that name and kind.
class Attributes {
 public:
  explicit Attributes(const OrtKernelInfo* info) : info_(info) {}

  int64_t integer(const char* name, int64_t fallback) const;
  float real(const char* name, float fallback) const;
  std::string text(const char* name, const char* fallback) const;
  Ints ints(const char* name, const Ints& fallback) const;

 private:
  const OrtKernelInfo* info_;
};

struct Input {
  // For messages.
  const char* name;
  // False, with null data, if the node leaves it out.
  bool is_present = false;
  const float* data = nullptr;
  Ints shape;

  // Returns the data, which may be absent. Fails if it has another shape.
  const float* with_shape(const Ints& expected) const;
  // An empty tensor can claim any size for its other axes. Fails if arithmetic on those could overflow.
  void check_volume() const;
  [[noreturn]] void reject(const std::string& expected) const;
};

// One run of one node.
class Call final : public kernels::Threads {
 public:
  Call(OrtKernelContext* context, const kernels::InstructionSet& set, const kernels::Tiles& tiles)
      : context_(context), set_(set), tiles_(tiles) {}

  Input input(size_t index, const char* name) const;
  Input required_input(size_t index, const char* name) const;
  // Null if it has no elements, which leaves nothing to do.
  float* output(const Ints& shape, size_t index = 0) const;
  const kernels::KernelTable& kernels() const { return *set_.kernels; }
  kernels::Arithmetic arithmetic(bool is_int16) const { return is_int16 ? set_.int16 : kernels::Arithmetic::kFloat; }
  // What the machine, the session and the node's attribute "tiles" allow together.
  const kernels::Tiles& tiles() const { return tiles_; }

  void parallel_for(int64_t count, kernels::FunctionRef<void(int64_t)> task) const override;
  int64_t width() const override;

 private:
  OrtKernelContext* context_;
  const kernels::InstructionSet& set_;
  kernels::Tiles tiles_;
};

// Made from a node's attributes when the model loads. It never changes, since runs may overlap.
class Operator {
 public:
  Operator() = default;
  Operator(const Operator&) = delete;
  Operator& operator=(const Operator&) = delete;
  virtual ~Operator() = default;

  virtual void run(const Call& call) const = 0;
};

struct OperatorSpec {
  const char* name;
  size_t required_inputs;
  size_t inputs;
  std::unique_ptr<Operator> (*make)(const Attributes& attributes);
  size_t outputs = 1;
  // A bit for each input that is int16. All else is float32.
  uint32_t int16_inputs = 0;
};

template <class Kind, auto... kSettings>
std::unique_ptr<Operator> make(const Attributes& attributes) {
  return std::make_unique<Kind>(attributes, kSettings...);
}

#define CLEAVE_LIBRARY_OPERATORS(X) \
  X(kLinear)                        \
  X(kLinearInt16)                   \
  X(kTransposedMatMul)              \
  X(kConvolution)                   \
  X(kConvolutionInt16)              \
  X(kGroupedConvolution)            \
  X(kDepthwiseConvolution) X(kGroupNorm) X(kPool) X(kNearestUpsample) X(kAttention) X(kRotary) X(kLayerNorm)

#define CLEAVE_DECLARE(name) extern const OperatorSpec name;
CLEAVE_LIBRARY_OPERATORS(CLEAVE_DECLARE)
#undef CLEAVE_DECLARE

}  // namespace cleave::oplib
