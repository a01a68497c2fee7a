#include <algorithm>

#include "operators/attention/attention.h"
#include "operators/attention/kernel.h"
#include "oplib/heads.h"
#include "oplib/settings.h"

namespace cleave::oplib {
namespace {

namespace stored = abi::attention;

template <bool kRounds>
class Attention final : public Operator {
 public:
  explicit Attention(const Attributes& attributes)
      : settings_{.heads = read_positive(attributes, abi::kHeads),
                  .kv_heads = read_positive(attributes, stored::kKvHeads),
                  .head_size = read_positive(attributes, abi::kHeadSize),
                  .value_size = read_positive(attributes, stored::kValueSize),
                  .scale = attributes.get(stored::kScale),
                  .fill = attributes.get(stored::kFill),
                  .zeroes_undefined_rows = attributes.get(stored::kZeroUndefinedRows),
                  .format = attributes.get(stored::kInt16) ? &kernels::kInt16 : &kernels::kFloat},
        offsets_(read_list(attributes, abi::kOffsets, 3, 0, 0)),
        may_use_tiles_(attributes.get(abi::kTiles)) {
    check_list("heads and their sizes", {settings_.heads, settings_.head_size, settings_.value_size}, 3, 1);
    if (settings_.heads % settings_.kv_heads != 0) fail("heads is not a multiple of kv_heads");
    if (kRounds && settings_.head_size % stored::kRotation != 0) fail("head_size is not a multiple of 64");
  }

  void run(const Invocation& call) const override {
    kernels::Attention work = settings_;
    work.extensions = call.extensions(may_use_tiles_);
    CommonSize batch;
    CommonSize queries;
    CommonSize keys;
    const Input key = call.input(stored::kKey);
    const Input value = call.input(stored::kValue);
    work.query = HeadLayout{work.heads, work.head_size, offsets_[0]}.view(call.input(stored::kQuery), batch, queries);
    work.key = HeadLayout{work.kv_heads, work.head_size, offsets_[1]}.view(key, batch, keys);
    work.value = HeadLayout{work.kv_heads, work.value_size, offsets_[2]}.view(value, batch, keys);
    work.keys = keys.size();
    if (value.shape[value.shape.size() - 2] != work.keys) value.reject("as many tokens as the key");

    std::vector<float> spread_bias;
    std::vector<float> spread_keep;
    work.bias = view_mask(call.input(stored::kBias), work.keys, batch, queries, spread_bias);
    work.keep = view_mask(call.input(stored::kKeep), work.keys, batch, queries, spread_keep);
    work.batch = batch.size();
    work.queries = queries.size();
    work.output = call.output({work.batch, work.queries, work.heads * work.value_size});
    if (work.output == nullptr) return;
    if (work.keys == 0) {
      std::fill_n(work.output, work.batch * work.queries * work.heads * work.value_size, 0.0F);
      return;
    }
    const auto compute = [&](const auto& any_work) {
      call.compute_without_denormals(any_work, {stored::kQuery, stored::kKey, stored::kValue});
    };
    kRounds ? compute(with_rounding(call, work)) : compute(work);
  }

 private:
  static kernels::RoundedAttention with_rounding(const Invocation& call, const kernels::Attention& work) {
    return {
        .attention = work,
        .rotation = stored::kRotation,
        .key_centre = call.input(stored::kKeyCentre, /*is_required=*/true).with_shape({work.kv_heads * work.head_size}),
        .signs = call.input(stored::kSigns, /*is_required=*/true).with_shape({work.head_size})};
  }

  // The kernel wants whole rows, so a mask with one entry for all keys is spread into `storage`.
  kernels::Heads view_mask(const Input& mask, int64_t keys, CommonSize& batch, CommonSize& queries,
                           std::vector<float>& storage) const {
    if (!mask.is_present) return {};
    if (mask.shape.size() > 4) mask.reject("at most 4 axes");
    Ints shape = mask.shape;
    shape.insert(shape.begin(), 4 - shape.size(), 1);
    if ((shape[1] != 1 && shape[1] != settings_.heads) || (shape[3] != 1 && shape[3] != keys)) {
      mask.reject("a shape that broadcasts to [batch, heads, queries, keys]");
    }
    if (shape[3] != keys) {
      for (int64_t row = 0; row < shape[0] * shape[1] * shape[2]; ++row)
        storage.insert(storage.end(), keys, mask.data[row]);
    }
    return {.data = shape[3] != keys ? storage.data() : mask.data,
            .batch_stride = batch.join(mask, shape[0], shape[1] * shape[2] * keys),
            .head_stride = shape[1] == 1 ? 0 : shape[2] * keys,
            .token_stride = queries.join(mask, shape[2], keys)};
  }

  kernels::Attention settings_;
  Ints offsets_;
  bool may_use_tiles_;
};

const Registration kAttention(abi::kAttention, make<Attention<false>>);
const Registration kAttentionInt8(abi::kAttentionInt8, make<Attention<true>>);

}  // namespace
}  // namespace cleave::oplib
