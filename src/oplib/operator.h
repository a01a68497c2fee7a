// What an operator's adapter sees of ONNX Runtime. An adapter checks a node's attributes and shapes, which may come
// from any file, and then describes the work to a kernel.
#pragma once

#include <absl/container/inlined_vector.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "abi/parts.h"
#include "kernels/denormals.h"
#include "kernels/kernels.h"

struct OrtKernelInfo;

namespace cleave::oplib {

// A shape takes no allocation, unless it has more axes than a model would give it.
class Ints : public absl::InlinedVector<int64_t, 8> {
 public:
  using InlinedVector::InlinedVector;
  // NOLINTNEXTLINE(google-explicit-constructor): attributes are read as vectors.
  Ints(const abi::Integers& list) : InlinedVector(list.begin(), list.end()) {}
};

// "[1,2,3]"
std::string to_string(const Ints& list);
int64_t product(const Ints& sizes);
// 0 for a type that no operator takes.
int64_t bytes_of(abi::Element element);
// Any exception reaches the user as a failed load or run, with its message.
[[noreturn]] void fail(const std::string& message);

struct AnyInput;

class Attributes {
 public:
  explicit Attributes(const OrtKernelInfo* info, std::string prefix = "") : info_(info), prefix_(std::move(prefix)) {}

  // Those whose names start with this, which is then left out.
  Attributes within(const std::string& prefix) const { return Attributes(info_, prefix_ + prefix); }
  // The same for a step of a Chain, whose input i is the chain's value operands[i].
  Attributes with_operands(abi::Integers operands) const;
  // Those of the node.
  size_t input_count() const;
  size_t output_count() const;
  // The data of an input that is the same in every run, which it describes in `input`. Null for any other.
  const void* constant_input(size_t index, AnyInput& input) const;

  // An attribute of another kind counts as left out. Fails if a required one is.
  template <class T>
  T get(const abi::Setting<T>& key) const {
    T value{};
    if (read(prefix_ + std::string(key.name), value)) return value;
    if (key.is_required) fail(std::string(key.name) + " is missing");
    if constexpr (std::is_same_v<typename abi::Setting<T>::Default, std::monostate>) {
      return {};
    } else {
      return T(key.fallback);
    }
  }

 private:
  bool read(const std::string& name, int64_t& value) const;
  bool read(const std::string& name, bool& value) const;
  bool read(const std::string& name, float& value) const;
  bool read(const std::string& name, std::string& value) const;
  bool read(const std::string& name, abi::Integers& value) const;
  bool read(const std::string& name, abi::Reals& value) const;

  const OrtKernelInfo* info_;
  std::string prefix_;
  std::optional<abi::Integers> operands_;
};

// An input, whatever its elements.
struct AnyInput {
  int64_t count() const { return product(shape); }
  // Fails if it is present and has another shape.
  void check_shape(const Ints& expected) const;
  // An empty tensor can claim any size for its other axes. Fails if arithmetic on those could overflow.
  void check_volume() const;
  [[noreturn]] void reject(const std::string& expected) const;

  // For messages.
  std::string_view name;
  // False if the node leaves it out.
  bool is_present = false;
  abi::Element element = abi::Element::kFloat;
  Ints shape;
};

template <class T>
struct InputOf : AnyInput {
  // Returns the data, which is null if the input is absent.
  const T* with_shape(const Ints& expected) const {
    check_shape(expected);
    return data;
  }

  const T* data = nullptr;
};

using Input = InputOf<float>;

// Memory from the runtime's allocator, which must be given back within the run.
using RuntimeMemory = std::unique_ptr<void, std::function<void(void*)>>;

// Where a node's inputs and outputs lie: with the runtime, or in a Chain.
class Tensors {
 public:
  explicit Tensors(size_t input_count) : input_count_(input_count) {}
  Tensors(const Tensors&) = delete;
  Tensors& operator=(const Tensors&) = delete;
  virtual ~Tensors() = default;

  // Inputs from this index on are absent, as most optional ones are.
  size_t input_count() const { return input_count_; }
  // Returns the data, and describes it in `input` if it is present.
  virtual const void* read_input(size_t index, AnyInput& input) const = 0;
  // Null if it is left out or has no elements.
  virtual void* make_output(const abi::Port& port, const Ints& shape) const = 0;
  virtual RuntimeMemory allocate(size_t bytes) const = 0;

 private:
  size_t input_count_;
};

// One run of one node.
class Invocation {
 public:
  Invocation(const Tensors& tensors, const kernels::Threads& threads, kernels::Build build,
             const kernels::Extensions& extensions)
      : tensors_(tensors), threads_(threads), build_(build), extensions_(extensions) {}

  const Tensors& tensors() const { return tensors_; }
  const kernels::Threads& threads() const { return threads_; }
  // A run of another node within this one.
  Invocation with(const Tensors& tensors, const kernels::Threads& threads) const {
    return {tensors, threads, build_, extensions_};
  }

  // Fails if it is absent, and its port or the caller requires it.
  template <class T>
  InputOf<T> input(const abi::PortOf<T>& port, bool is_required = false) const {
    InputOf<T> found;
    found.name = port.name;
    if (port.index < tensors_.input_count()) found.data = static_cast<const T*>(read_input(port, found));
    if (!found.is_present && (is_required || port.is_required)) fail(std::string(port.name) + " is missing");
    return found;
  }

  // Null if it has no elements, which leaves nothing to do.
  template <class T = float>
  T* output(const Ints& shape, const abi::PortOf<T>& port = abi::kOutput) const {
    return static_cast<T*>(tensors_.make_output(port, shape));
  }

  // Runs the kernel that takes this kind of work.
  template <class Work>
  void compute(const Work& work) const {
    run(build_, work, threads_);
  }

  // The same for a product of these inputs, which denormals would slow.
  template <class Work>
  void compute_without_denormals(const Work& work, std::initializer_list<abi::PortOf<float>> factors) const {
    const kernels::DenormalScope scope(denormals_beside(factors));
    compute(work);
  }
  // They count as zeros if each factor has an element so much larger that they cannot matter.
  kernels::Denormals denormals_beside(std::initializer_list<abi::PortOf<float>> factors) const;

  // What the machine and the session allow together. With `may_use_tiles` false, the arithmetic is plain.
  kernels::Extensions extensions(bool may_use_tiles) const {
    return may_use_tiles ? extensions_ : kernels::Extensions{.dot_products = extensions_.dot_products};
  }

 private:
  const void* read_input(const abi::Port& port, AnyInput& input) const;

  const Tensors& tensors_;
  const kernels::Threads& threads_;
  kernels::Build build_;
  kernels::Extensions extensions_;
};

// Made from a node's attributes when the model loads. It never changes, since runs may overlap.
class Operator {
 public:
  Operator() = default;
  Operator(const Operator&) = delete;
  Operator& operator=(const Operator&) = delete;
  virtual ~Operator() = default;

  virtual void run(const Invocation& call) const = 0;
  // Whether a run reads most of each constant input. Its threads then take even parts in order, or each reads all.
  virtual bool streams_its_constants() const { return false; }
};

// A constant of this type registers an adapter for a stored operator, when the library is loaded.
class Registration {
 public:
  using Factory = std::unique_ptr<Operator> (*)(const Attributes& attributes);

  Registration(const abi::OperatorSpec& operator_spec, Factory factory) noexcept;
  static const Registration* first();

  const abi::OperatorSpec& spec;
  const Factory make;
  const Registration* const next;
};

template <class Adapter>
std::unique_ptr<Operator> make(const Attributes& attributes) {
  return std::make_unique<Adapter>(attributes);
}

}  // namespace cleave::oplib
