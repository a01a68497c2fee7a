// Attention(query, key, value, bias, keep) and Rotary(x, cos, sin)
#include <algorithm>

#include "oplib/settings.h"

namespace cleave::oplib {
namespace {

// Sizes that broadcast against each other, as they are met.
class CommonSize {
 public:
  // Returns the stride to use along that axis of the input.
  int64_t join(const Input& input, int64_t size, int64_t stride) {
    if (size == 1) return 0;
    if (size_ != 1 && size_ != size)
      input.reject("a size of 1 or " + std::to_string(size_) + " in place of " + std::to_string(size));
    size_ = size;
    return stride;
  }
  int64_t size() const { return size_; }

 private:
  int64_t size_ = 1;
};

struct HeadLayout {
  int64_t heads;
  int64_t size;
  int64_t offset;

  // Columns from `offset` on of [batch, tokens, width], or the whole of [batch, heads, tokens, size].
  kernels::Heads view(const Input& input, CommonSize& batch, CommonSize& tokens) const {
    const Ints& shape = input.shape;
    const bool fits = shape.size() == 3 ? offset + heads * size <= shape[2]
                                        : shape.size() == 4 && offset == 0 && shape[1] == heads && shape[3] == size;
    if (!fits) input.reject(std::to_string(heads) + " heads of size " + std::to_string(size));
    const bool is_heads_first = shape.size() == 4;
    const int64_t count = shape[shape.size() - 2];
    const int64_t matrix = count * shape.back();
    return {.data = matrix == 0 || shape[0] == 0 ? input.data : input.data + offset,
            .batch_stride = batch.join(input, shape[0], is_heads_first ? heads * matrix : matrix),
            .head_stride = is_heads_first ? matrix : size,
            .token_stride = tokens.join(input, count, shape.back())};
  }
};

Ints read_offsets(const Attributes& attributes, size_t count) {
  Ints offsets = attributes.ints("offsets", Ints(count, 0));
  check_list("offsets", offsets, count, 0);
  return offsets;
}

class Attention final : public Operator {
 public:
  explicit Attention(const Attributes& attributes)
      : settings_{.heads = read_positive(attributes, "heads"),
                  .kv_heads = read_positive(attributes, "kv_heads"),
                  .head_size = read_positive(attributes, "head_size"),
                  .value_size = read_positive(attributes, "value_size"),
                  .scale = attributes.real("scale", 1),
                  .fill = attributes.real("fill", 0),
                  .zeroes_undefined_rows = attributes.integer("zero_undefined_rows", 0) != 0},
        offsets_(read_offsets(attributes, 3)),
        is_int16_(attributes.integer("int16", 0) != 0) {
    check_list("heads and their sizes", {settings_.heads, settings_.head_size, settings_.value_size}, 3, 1);
    if (settings_.heads % settings_.kv_heads != 0) fail("heads is not a multiple of kv_heads");
  }

  void run(const Call& call) const override {
    kernels::Attention work = settings_;
    work.arithmetic = call.arithmetic(is_int16_);
    work.tiles = call.tiles();
    CommonSize batch;
    CommonSize queries;
    CommonSize keys;
    const Input key = call.required_input(1, "the key");
    const Input value = call.required_input(2, "the value");
    work.query =
        HeadLayout{work.heads, work.head_size, offsets_[0]}.view(call.required_input(0, "the query"), batch, queries);
    work.key = HeadLayout{work.kv_heads, work.head_size, offsets_[1]}.view(key, batch, keys);
    work.value = HeadLayout{work.kv_heads, work.value_size, offsets_[2]}.view(value, batch, keys);
    work.keys = keys.size();
    if (value.shape[value.shape.size() - 2] != work.keys) value.reject("as many tokens as the key");

    std::vector<float> spread_bias;
    std::vector<float> spread_keep;
    work.bias = view_mask(call.input(3, "the bias"), work.keys, batch, queries, spread_bias);
    work.keep = view_mask(call.input(4, "the mask"), work.keys, batch, queries, spread_keep);
    work.batch = batch.size();
    work.queries = queries.size();
    work.output = call.output({work.batch, work.queries, work.heads * work.value_size});
    if (work.output == nullptr) return;
    if (work.keys == 0) {
      std::fill_n(work.output, work.batch * work.queries * work.heads * work.value_size, 0.0F);
      return;
    }
    call.kernels().attend(work, call);
  }

 private:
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
  bool is_int16_;
};

class Rotary final : public Operator {
 public:
  explicit Rotary(const Attributes& attributes)
      : layout_{read_positive(attributes, "heads"), read_positive(attributes, "head_size"),
                read_offsets(attributes, 1)[0]} {
    check_list("heads and their size", {layout_.heads, layout_.size}, 2, 1);
    if (layout_.size % 2 != 0) fail("head_size is odd");
  }

  void run(const Call& call) const override {
    CommonSize batch;
    CommonSize tokens;
    const auto view_table = [&](const Input& table) {
      if (table.shape.size() != 3 || table.shape[2] != layout_.size) table.reject("[batch, tokens, head size]");
      return HeadLayout{1, layout_.size, 0}.view(table, batch, tokens);
    };
    const Input x = call.required_input(0, "the input");
    kernels::Rotation work{.heads = layout_.heads,
                           .head_size = layout_.size,
                           .input = layout_.view(x, batch, tokens),
                           .cos = view_table(call.required_input(1, "the cosines")),
                           .sin = view_table(call.required_input(2, "the sines")),
                           .heads_first = x.shape.size() == 4};
    work.batch = batch.size();
    work.tokens = tokens.size();
    work.output = call.output(work.heads_first ? Ints{work.batch, work.heads, work.tokens, work.head_size}
                                               : Ints{work.batch, work.tokens, work.heads * work.head_size});
    if (work.output != nullptr) call.kernels().rotate(work, call);
  }

 private:
  HeadLayout layout_;
};

}  // namespace

const OperatorSpec kAttention{"Attention", 3, 5, make<Attention>};
const OperatorSpec kRotary{"Rotary", 3, 3, make<Rotary>};

}  // namespace cleave::oplib
