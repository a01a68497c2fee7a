#include "passes/duplicate_weights.h"

#include <algorithm>
#include <unordered_map>

#include "base/hash.h"

namespace cleave {
namespace {

class WeightIndex {
 public:
  // The first weight that was seen with these bytes.
  Tensor original_of(const Tensor& weight) {
    std::vector<Tensor>& alike = by_sample_[sample_hash(weight)];
    if (std::ranges::any_of(alike, [&](const Tensor& seen) { return seen.is_same_as(weight); })) return weight;
    const auto equal = std::ranges::find(alike, weight);
    return equal != alike.end() ? *equal : alike.emplace_back(weight);
  }

 private:
  // Reads two pages of a mapped weight, where a hash of it all would read the whole model.
  static uint64_t sample_hash(const Tensor& weight) {
    constexpr size_t kSample = 1024;
    const Bytes bytes = weight.bytes();
    const std::string_view text = bytes.text();
    const uint64_t ends =
        hash_combine(hash_bytes(text.substr(0, kSample)), hash_bytes(text.substr(text.size() - kSample)));
    return hash_combine(ends, text.size());
  }

  std::unordered_map<uint64_t, std::vector<Tensor>> by_sample_;
};

// A weight that equals an earlier one  =>  that one
Outcome merge_duplicate_weights(const Node& root, Patch& patch, WeightIndex& index) {
  for (Value* input : root.inputs()) {
    const Tensor* weight = input != nullptr ? input->constant() : nullptr;
    if (weight == nullptr || weight->is_small() || weight->is_recipe() || weight->dtype() == DType::kString) continue;
    const Tensor original = index.original_of(*weight);
    if (!original.is_same_as(*weight)) return patch.replace(input, patch.constant(original));
  }
  return no_match();
}

}  // namespace

Rules duplicate_weight_rules() {
  const auto index = std::make_shared<WeightIndex>();
  return {{"merge-duplicate-weights",
           "weights with equal bytes are stored once",
           {},
           [index](const Node& root, Patch& patch) { return merge_duplicate_weights(root, patch, *index); }}};
}

}  // namespace cleave
