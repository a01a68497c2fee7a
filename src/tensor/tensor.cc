#include "tensor/tensor.h"

#include <algorithm>
#include <optional>
#include <type_traits>
#include <unordered_map>

#include "base/error.h"
#include "base/hash.h"
#include "base/limits.h"
#include "tensor/elements.h"

namespace cleave {
namespace {

// Evaluation recurses through a recipe's sources, so a longer chain is cut by storing its result.
constexpr int kDeepestRecipe = 12;

template <class To, class From>
To convert(From value) {
  if constexpr (std::is_class_v<From> || std::is_class_v<To>) {
    return static_cast<To>(static_cast<double>(value));
  } else {
    return static_cast<To>(value);
  }
}

template <class From>
Bytes encode(DType type, std::span<const From> values) {
  return visit_numeric(type, [&]<class T>(T) {
    return Bytes::make(values.size() * sizeof(T), [&](std::span<std::byte> out) {
      for (int64_t i = 0; i < std::ssize(values); ++i) {
        const From value = type == DType::kBool ? static_cast<From>(values[i] != 0) : values[i];
        store_element(out.data(), i, convert<T>(value));
      }
    });
  });
}

template <class To>
std::vector<To> decode(const Tensor& tensor) {
  const Bytes bytes = tensor.bytes();
  std::vector<To> values(tensor.count());
  visit_numeric(tensor.dtype(), [&]<class T>(T) {
    for (int64_t i = 0; i < tensor.count(); ++i) values[i] = convert<To>(load_element<T>(bytes.data(), i));
  });
  return values;
}

}  // namespace

struct Tensor::Storage {
  Bytes bytes;
  std::vector<std::string> strings;
  size_t byte_size = 0;
  uint64_t hash = 0;

  std::string recipe_name;
  std::vector<Tensor> sources;
  Fill fill;
  int depth = 0;

  class Evaluation;
};

// One evaluation of a recipe. A source that is reached along several paths is computed once, and is kept only until its
// last reader has it. Otherwise a chain of n recipes that each read the one before twice would take 2^n steps.
class Tensor::Storage::Evaluation {
 public:
  static Bytes bytes_of(const Storage& recipe) {
    if (current() != nullptr) return current()->take(recipe);
    return Evaluation(recipe).take(recipe);
  }

  Evaluation(const Evaluation&) = delete;
  Evaluation& operator=(const Evaluation&) = delete;
  ~Evaluation() { current() = nullptr; }

 private:
  struct Entry {
    int64_t readers = 0;
    std::optional<Bytes> bytes;
  };

  explicit Evaluation(const Storage& root) {
    count_readers(root);
    current() = this;
  }

  // A recipe asks its sources for their bytes, and that is how they find the evaluation that they are part of.
  static Evaluation*& current() {
    thread_local Evaluation* evaluation = nullptr;
    return evaluation;
  }

  void count_readers(const Storage& recipe) {
    for (const Tensor& source : recipe.sources) {
      if (source.is_recipe() && ++entries_[source.storage_.get()].readers == 1) count_readers(*source.storage_);
    }
  }

  static Bytes compute(const Storage& recipe) {
    return Bytes::make(recipe.byte_size, [&](std::span<std::byte> out) { recipe.fill(recipe.sources, out); });
  }

  Bytes take(const Storage& recipe) {
    const auto found = entries_.find(&recipe);
    if (found == entries_.end()) return compute(recipe);
    Entry& entry = found->second;
    Bytes bytes = entry.bytes ? *entry.bytes : compute(recipe);
    entry.bytes = --entry.readers > 0 ? std::optional(bytes) : std::nullopt;
    return bytes;
  }

  std::unordered_map<const Storage*, Entry> entries_;
};

size_t byte_size_of(DType type, std::span<const int64_t> shape) {
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) {
    fail("the shape {} has a negative size", to_string(shape));
  }
  if (std::ssize(shape) > kMostAxes)
    throw_decline("a tensor has {} axes, and the limit is {}", shape.size(), kMostAxes);
  // A size of 0 excuses nothing, since the strides of the other axes must still be numbers.
  std::optional<int64_t> bits = bit_width(type);
  for (const int64_t size : shape) bits = bits ? checked_mul(*bits, std::max<int64_t>(size, 1)) : bits;
  if (!bits) throw_decline("the size of {}{} overflows 64 bits", type, to_string(shape));
  return contains(shape, 0) ? 0 : (static_cast<size_t>(*bits) + 7) / 8;
}

Tensor::Tensor(DType type, Ints shape, std::shared_ptr<const Storage> storage)
    : dtype_(type), shape_(std::move(shape)), count_(product(shape_)), storage_(std::move(storage)) {}

Tensor::Tensor(DType type, Ints shape, Bytes bytes) : Tensor(type, std::move(shape), nullptr) {
  if (bit_width(type) == 0) throw_decline("a tensor of type {} cannot be stored as bytes", type);
  const size_t size = byte_size_of(type, shape_);
  if (bytes.size() != size) fail("{}{} takes {} bytes, but has {}", type, to_string(shape_), size, bytes.size());
  auto storage = std::make_shared<Storage>();
  storage->byte_size = size;
  storage->hash = size <= kSmallBytes ? hash_bytes(bytes.text()) : reinterpret_cast<uintptr_t>(bytes.data());
  storage->bytes = std::move(bytes);
  storage_ = std::move(storage);
}

Tensor Tensor::of_strings(Ints shape, std::vector<std::string> strings) {
  if (byte_size_of(DType::kU8, shape) != strings.size()) {
    fail("string{} has {} elements", to_string(shape), strings.size());
  }
  auto storage = std::make_shared<Storage>();
  for (const std::string& text : strings) {
    storage->byte_size += text.size() + 1;
    storage->hash = hash_combine(storage->hash, hash_bytes(text));
  }
  storage->strings = std::move(strings);
  return {DType::kString, std::move(shape), std::move(storage)};
}

Tensor Tensor::of_ints(DType type, Ints shape, std::span<const int64_t> values) {
  return {type, std::move(shape), encode(type, values)};
}

Tensor Tensor::of_doubles(DType type, Ints shape, std::span<const double> values) {
  return {type, std::move(shape), encode(type, values)};
}

Tensor Tensor::scalar(DType type, double value) { return of_doubles(type, {}, {&value, 1}); }

Tensor Tensor::list(std::span<const int64_t> values) { return of_ints(DType::kI64, {std::ssize(values)}, values); }

Tensor Tensor::filled(DType type, const Ints& shape, double value) {
  const size_t count = byte_size_of(DType::kU8, shape);
  if (count > kMostGeneratedElements) throw_decline("a constant of shape {} is too large to make", to_string(shape));
  return of_doubles(type, shape, std::vector<double>(count, value));
}

Tensor Tensor::recipe(std::string name, DType type, Ints shape, std::vector<Tensor> sources, Fill fill) {
  auto storage = std::make_shared<Storage>();
  storage->byte_size = byte_size_of(type, shape);
  storage->hash = hash_bytes(name);
  for (const Tensor& source : sources) {
    storage->hash = hash_combine(storage->hash, source.sameness_hash());
    storage->depth = std::max(storage->depth, source.storage_->depth);
  }
  const bool evaluate_now = ++storage->depth > kDeepestRecipe || storage->byte_size <= kSmallBytes;
  storage->recipe_name = std::move(name);
  storage->sources = std::move(sources);
  storage->fill = std::move(fill);
  const Tensor lazy(type, std::move(shape), std::move(storage));
  return evaluate_now ? Tensor(type, lazy.shape(), lazy.bytes()) : lazy;
}

size_t Tensor::byte_size() const { return storage_->byte_size; }

bool Tensor::is_recipe() const { return storage_->fill != nullptr; }

Bytes Tensor::bytes() const {
  // An empty tensor may have an axis of any length, which its recipe must not walk.
  if (!is_recipe() || count_ == 0) return storage_->bytes;
  return Storage::Evaluation::bytes_of(*storage_);
}

const std::vector<std::string>& Tensor::strings() const { return storage_->strings; }

Ints Tensor::to_ints() const { return decode<int64_t>(*this); }

std::vector<double> Tensor::to_doubles() const { return decode<double>(*this); }

Tensor Tensor::reshaped(Ints shape) const {
  if (product(shape) != count_) fail("cannot reshape {} to {}", to_string(shape_), to_string(shape));
  return {dtype_, std::move(shape), storage_};
}

bool Tensor::is_same_as(const Tensor& other) const {
  if (dtype_ != other.dtype_ || shape_ != other.shape_) return false;
  if (storage_ == other.storage_) return true;
  const Storage& mine = *storage_;
  const Storage& theirs = *other.storage_;
  if (mine.hash != theirs.hash || is_recipe() != other.is_recipe()) return false;
  if (is_recipe()) {
    return mine.recipe_name == theirs.recipe_name &&
           std::ranges::equal(mine.sources, theirs.sources, &Tensor::is_same_as);
  }
  if (dtype_ == DType::kString) return mine.strings == theirs.strings;
  return is_small() ? mine.bytes.text() == theirs.bytes.text() : mine.bytes.data() == theirs.bytes.data();
}

uint64_t Tensor::sameness_hash() const {
  uint64_t hash = hash_combine(storage_->hash, static_cast<uint64_t>(dtype_));
  for (const int64_t size : shape_) hash = hash_combine(hash, size);
  return hash;
}

bool Tensor::operator==(const Tensor& other) const {
  if (is_same_as(other)) return true;
  if (dtype_ != other.dtype_ || shape_ != other.shape_ || dtype_ == DType::kString) return false;
  return bytes().text() == other.bytes().text();
}

}  // namespace cleave
