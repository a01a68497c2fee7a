// Groups and strides that a model spells with several convolutions.
#include <algorithm>
#include <unordered_map>

#include "analysis/operands.h"
#include "analysis/pieces.h"
#include "rules/fuse/fuse.h"
#include "tensor/recipes.h"

namespace cleave {
namespace {

bool has_constant_weights(const Node& convolution) {
  const Value* bias = convolution.input(2);
  return convolution.input(1)->constant() != nullptr && (bias == nullptr || bias->constant() != nullptr);
}

// Concat(Conv(first channels of x), Conv(next channels of x), ...)  =>  Conv<group>(x)
Outcome fuse_grouped_convolution(const Node& root, Patch& patch) {
  const Node* first = root.input(0)->producer();
  if (first == nullptr || !is_one_of(*first, {&op::Conv, &op::ConvTranspose})) return no_match();
  auto channels = piece_of(first->input(0), 1);
  if (!channels || root.get(attr::kAxis) != 1 || root.inputs().size() < 2) return no_match();
  channels->end = channels->begin;

  std::vector<Tensor> weights, biases;
  bool has_bias = false;
  for (const Value* operand : root.inputs()) {
    const Node* part = operand->produced_by(first->op());
    const auto piece = part != nullptr ? piece_of(part->input(0), 1) : std::nullopt;
    if (!piece || !channels->is_followed_by(*piece)) return decline("they do not take one tensor's channels in order");
    if (part->attributes() != first->attributes() || !have_same_shape(part->input(1), first->input(1))) {
      return decline("{} differs from the first", part->describe());
    }
    if (!has_constant_weights(*part)) return decline("the weights of {} are computed", part->describe());
    patch.consume(*part);
    channels->end = piece->end;
    has_bias |= part->input(2) != nullptr;
    weights.push_back(*part->input(1)->constant());
    biases.push_back(part->input(2) != nullptr ? *part->input(2)->constant()
                                               : Tensor::filled(operand->dtype(), {operand->dim(1).value()}, 0));
  }
  const int64_t groups = first->get(attr::kGroup) * std::ssize(weights);
  const Values inputs{add_slice(patch, *channels, 1), patch.constant(concatenated(weights, 0)),
                      has_bias ? patch.constant(concatenated(biases, 0)) : nullptr};
  return patch.replace(root, patch.add(first->op(), inputs, first->attributes().with({{attr::kGroup, groups}})));
}

// Null unless the node is a convolution that reads single pixels, and skips some.
const Ints* sampling_strides(const Node& node) {
  if (!node.is(op::Conv) || !node.has(attr::kPads) || !node.has(attr::kKernelShape)) return nullptr;
  const Attributes& window = node.attributes();
  const bool samples = all_equal_to(window.get(attr::kKernelShape), 1) && all_equal_to(window.get(attr::kPads), 0);
  return samples && !all_equal_to(window.get(attr::kStrides), 1) ? &window.get(attr::kStrides) : nullptr;
}

// Computes only every so many pixels of a value, by giving the convolutions behind it a stride.
class Subsampler {
 public:
  Subsampler(Patch& patch, const Value& image, const Ints& strides) : patch_(patch), image_(image), strides_(strides) {}

  Value* subsample(Value* value) {
    constexpr size_t kMostNodes = 16;
    if (value == nullptr || std::ranges::all_of(pixels(*value), [](Dim size) { return size == 1; })) return value;
    if (const auto found = done_.find(value); found != done_.end()) return found->second;
    const Node* node = value->producer();
    const bool is_convolution =
        node != nullptr && node->is(op::Conv) && node->has(attr::kPads) && node->has(attr::kKernelShape);
    if (node == nullptr || !(is_convolution || node->has(kElementwise)) || ++visited_ > kMostNodes ||
        value->rank() != image_.rank() || !std::ranges::equal(pixels(*value), pixels(image_))) {
      throw_decline("\"{}\" does not come from a convolution", value->label());
    }
    patch_.consume(*node);
    Values inputs = node->inputs();
    Attributes attributes = node->attributes();
    if (is_convolution) {
      Ints strides = attributes.get(attr::kStrides);
      for (size_t i = 0; i < strides.size(); ++i) strides[i] = product(Ints{strides[i], strides_.at(i)});
      attributes.set({attr::kStrides, strides});
    } else {
      for (Value*& input : inputs) input = subsample(input);
    }
    return done_[value] = patch_.add(node->op(), inputs, attributes);
  }

 private:
  std::span<const Dim> pixels(const Value& value) const {
    return std::span(value.shape()).last(std::min(value.shape().size(), strides_.size()));
  }

  Patch& patch_;
  const Value& image_;
  const Ints& strides_;
  std::unordered_map<const Value*, Value*> done_;
  size_t visited_ = 0;
};

// Conv1x1<strides>(Relu(Conv(x)))  =>  Conv1x1(Relu(Conv<strides>(x))), which skips the pixels that nothing reads
Outcome move_stride_upstream(const Node& root, Patch& patch) {
  const Ints* strides = sampling_strides(root);
  Value* image = root.input(0);
  if (strides == nullptr || image->producer() == nullptr || product(image->shape()) == 0) return no_match();
  std::vector<const Node*> readers;
  for (const auto& [reader, index] : image->uses()) {
    const Ints* own = index == 0 && &reader->graph() == &root.graph() ? sampling_strides(*reader) : nullptr;
    if (own == nullptr || *own != *strides) return decline("{} reads other pixels", reader->describe());
    readers.push_back(reader);
  }
  Value* sampled = Subsampler(patch, *image, *strides).subsample(image);
  if (sampled == image) return no_match();
  for (const Node* reader : readers) {
    const Attributes attributes = reader->attributes().with({{attr::kStrides, Ints(strides->size(), 1)}});
    patch.replace(*reader, patch.add(op::Conv, {sampled, reader->input(1), reader->input(2)}, attributes));
  }
  return {Outcome::kRewritten};
}

}  // namespace

Rules convolution_rules() {
  return {
      {"fuse-grouped-convolution",
       "like convolutions of a tensor's channels, joined again, are one with groups",
       {&op::Concat},
       fuse_grouped_convolution,
       RuleKind::kFusion},
      {"move-stride-upstream",
       "the stride of a 1x1 convolution moves to the one before",
       {&op::Conv},
       move_stride_upstream},
  };
}

}  // namespace cleave
