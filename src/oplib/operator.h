// What an operator's adapter sees of ONNX Runtime. An adapter checks a node's attributes and shapes, which may come
// from any file, and then describes the work to a kernel.
#pragma once

#include <absl/container/inlined_vector.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "abi/parts.h"
#include "kernels/denormals.h"
#include "kernels/kernels.h"

struct OrtKernelContext;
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
// Any exception reaches the user as a failed load or run, with its message.
[[noreturn]] void fail(const std::string& message);

class Attributes {
 public:
  explicit Attributes(const OrtKernelInfo* info) : info_(info) {}

  // An attribute of another kind counts as left out. Fails if a required one is.
  template <class T>
  T get(const abi::Setting<T>& key) const {
    T value{};
    if (read(std::string(key.name), value)) return value;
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
};

// An input, whatever its elements.
struct AnyInput {
  // Fails if it is present and has another shape.
  void check_shape(const Ints& expected) const;
  // An empty tensor can claim any size for its other axes. Fails if arithmetic on those could overflow.
  void check_volume() const;
  [[noreturn]] void reject(const std::string& expected) const;

  // For messages.
  std::string_view name;
  // False if the node leaves it out.
  bool is_present = false;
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

class PoolSize;

// One run of one node.
class Invocation final : public kernels::Threads {
 public:
  Invocation(OrtKernelContext* context, kernels::Build build, const kernels::Extensions& extensions, PoolSize& pool)
      : context_(context), build_(build), extensions_(extensions), pool_(pool) {}

  // Fails if it is absent, and its port or the caller requires it.
  template <class T>
  InputOf<T> input(const abi::PortOf<T>& port, bool is_required = false) const {
    InputOf<T> found;
    found.data = static_cast<const T*>(read_input(port, found));
    if (!found.is_present && (is_required || port.is_required)) fail(std::string(port.name) + " is missing");
    return found;
  }

  // Null if it has no elements, which leaves nothing to do.
  template <class T = float>
  T* output(const Ints& shape, const abi::PortOf<T>& port = abi::kOutput) const {
    return static_cast<T*>(make_output(port, shape, sizeof(T)));
  }

  // Runs the kernel that takes this kind of work.
  template <class Work>
  void compute(const Work& work) const {
    run(build_, work, *this);
  }

  // The same for a product of these inputs, which denormals would slow. They count as zeros if each factor has an
  // element so much larger that they cannot matter.
  template <class Work>
  void compute_without_denormals(const Work& work, std::initializer_list<abi::PortOf<float>> factors) const {
    const kernels::DenormalScope scope(dwarf_denormals(factors) ? kernels::Denormals::kFlushed
                                                                : kernels::Denormals::kKept);
    compute(work);
  }

  // What the machine and the session allow together. With `may_use_tiles` false, there are none.
  kernels::Extensions extensions(bool may_use_tiles) const {
    return {extensions_.dot_products, may_use_tiles ? extensions_.tiles : kernels::Tiles{}};
  }

  void parallel_for(int64_t count, kernels::FunctionRef<void(int64_t)> task) const override;
  int64_t width() const override;

 private:
  bool dwarf_denormals(std::initializer_list<abi::PortOf<float>> factors) const;
  const void* read_input(const abi::Port& port, AnyInput& input) const;
  void* make_output(const abi::Port& port, const Ints& shape, size_t element_bytes) const;

  OrtKernelContext* context_;
  kernels::Build build_;
  kernels::Extensions extensions_;
  PoolSize& pool_;
  // It must not change within a run, since a kernel asks for it as it plans and again as it works.
  mutable int64_t width_ = 0;
};

// Made from a node's attributes when the model loads. It never changes, since runs may overlap.
class Operator {
 public:
  Operator() = default;
  Operator(const Operator&) = delete;
  Operator& operator=(const Operator&) = delete;
  virtual ~Operator() = default;

  virtual void run(const Invocation& call) const = 0;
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
