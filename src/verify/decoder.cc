#include "verify/decoder.h"

#include <algorithm>

#include "ops/group_query_attention.h"
#include "verify/free_axes.h"
#include "verify/state.h"

namespace cleave {
namespace {

constexpr const char* kMask = "attention_mask";
constexpr const char* kPositions = "position_ids";
constexpr const char* kUsesCache = "use_cache_branch";

// Empty unless it has a free axis for its length, after that of the batch, or that length is implied.
std::optional<Tensor> empty_cache(const Value& input, int64_t batch, const Sizes& implied) {
  Ints shape;
  bool has_length = false;
  for (int64_t axis = 0; axis < input.rank(); ++axis) {
    const Dim size = input.dim(axis);
    has_length |= axis > 0 && !size.is_constant();
    const auto known = implied.find(name_of_free_axis(size, axis));
    shape.push_back(size.constant().value_or(known != implied.end() ? known->second : axis == 0 ? batch : 0));
  }
  return has_length ? std::optional(Tensor::filled(input.dtype(), shape, 0)) : std::nullopt;
}

// Padding does not count.
Tensor positions_under(const Tensor& mask) {
  Ints positions = mask.to_ints();
  int64_t seen = 0;
  for (size_t i = 0; i < positions.size(); ++i) {
    if (i % mask.shape().back() == 0) seen = 0;
    positions[i] = positions[i] != 0 ? seen++ : 0;
  }
  return Tensor::of_ints(DType::kI64, mask.shape(), positions);
}

// A matrix with as many rows as `earlier`. element(that row, column) gives its numbers.
Tensor continued(const Tensor& earlier, int64_t columns,
                 const std::function<int64_t(std::span<const int64_t>, int64_t)>& element) {
  const Ints numbers = earlier.to_ints();
  const int64_t width = earlier.shape()[1];
  Ints result;
  for (int64_t row = 0; row < earlier.shape()[0]; ++row) {
    for (int64_t column = 0; column < columns; ++column)
      result.push_back(element(std::span(numbers).subspan(row * width, width), column));
  }
  return Tensor::of_ints(earlier.dtype(), {earlier.shape()[0], columns}, result);
}

}  // namespace

bool is_decoder(const Graph& graph) {
  return std::ranges::count(graph.input_ports(), kTokensInput, &Port::name) > 0 && !feedback_in(graph).empty();
}

bool has_caches_with_room(const Graph& graph) {
  bool has_them = false;
  for_each_node(graph, [&](const Node& node) { has_them |= node.is(gqa::op()); });
  return has_them;
}

bool defines_padding(const Graph& graph) {
  bool has_window = false;
  for_each_node(
      graph, [&](const Node& node) { has_window |= node.is(gqa::op()) && node.get_or(gqa::kLocalWindowSize, -1) > 0; });
  return !has_window;
}

Sizes sizes_implied_by_caches(const Graph& graph) {
  // What onnxruntime-genai allots beyond a window.
  constexpr int64_t kSlack = 16;
  Sizes sizes;
  for_each_node(graph, [&](const Node& node) {
    if (!node.is(gqa::op())) return;
    for (const Value* cache : {node.input(gqa::kPastKey), node.input(gqa::kPastValue)}) {
      // With --precision fp16 or --fp16-io, the input may be of another type than the kernel's.
      while (cache != nullptr && cache->produced_by(op::Cast) != nullptr) cache = cache->producer()->input(0);
      if (cache == nullptr || cache->producer() != nullptr || !cache->has_rank(4)) continue;
      const auto imply = [&](int64_t axis, int64_t size) {
        if (cache->dim(axis).is_symbol() && size > 0) sizes.emplace(name_of_free_axis(cache->dim(axis), axis), size);
      };
      if (is_float(cache->dtype())) imply(3, gqa::head_size_of(node).value_or(0));
      if (node.get_or(gqa::kSlidingWindowCache, false))
        imply(2, std::min<int64_t>(node.get_or(gqa::kLocalWindowSize, 0), INT32_MAX) + kSlack);
    }
  });
  return sizes;
}

void add_first_step_inputs(NamedTensors& arrays, const Graph& graph) {
  const Feed given(arrays.begin(), arrays.end());
  const auto tokens = given.find(kTokensInput);
  const Feedback caches = feedback_in(graph);
  if (tokens == given.end() || tokens->second.rank() != 2 || caches.empty()) return;
  const Ints& shape = tokens->second.shape();
  const Tensor mask = given.contains(kMask) ? given.at(kMask) : Tensor::filled(DType::kI64, shape, 1);
  const Sizes implied = sizes_implied_by_caches(graph);
  const Values inputs = graph.inputs();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::string& name = graph.input_ports()[i].name;
    if (given.contains(name)) continue;
    if (name == kMask) arrays.emplace_back(name, mask);
    if (name == kPositions && mask.shape() == shape) arrays.emplace_back(name, positions_under(mask));
    if (name == kUsesCache) arrays.emplace_back(name, Tensor::filled(DType::kBool, {1}, 0));
    const auto cache = caches.contains(name) ? empty_cache(*inputs[i], shape[0], implied) : std::nullopt;
    if (cache) arrays.emplace_back(name, *cache);
  }
}

std::optional<Feed> next_step(const Feed& feed, Feed state, int64_t count) {
  using Row = std::span<const int64_t>;
  if (!feed.contains(kTokensInput)) return std::nullopt;
  for (const auto& [name, tensor] : feed) {
    const bool has_tokens = name == kTokensInput || name == kMask || name == kPositions;
    if (has_tokens && (tensor.rank() != 2 || tensor.count() == 0 || !is_integer(tensor.dtype()))) return std::nullopt;
    if (name == kTokensInput) {
      state.emplace(name, continued(tensor, count, [](Row row, int64_t i) { return row[(i + 1) % row.size()]; }));
    } else if (name == kMask) {
      const auto longer = [](Row row, int64_t i) { return i < std::ssize(row) ? row[i] : 1; };
      state.emplace(name, continued(tensor, tensor.shape()[1] + count, longer));
    } else if (name == kPositions) {
      state.emplace(name, continued(tensor, count, [](Row row, int64_t i) { return std::ranges::max(row) + 1 + i; }));
    } else {
      state.emplace(name, name == kUsesCache ? Tensor::filled(tensor.dtype(), tensor.shape(), 1) : tensor);
    }
  }
  return state;
}

Measures measures_for(const Graph& graph) {
  const Feedback caches = feedback_in(graph);
  const size_t logits = std::ranges::find(graph.output_ports(), "logits", &Port::name) - graph.output_ports().begin();
  if (caches.empty() || logits == graph.outputs().size() || !is_float(graph.outputs()[logits]->dtype()) ||
      !graph.outputs()[logits]->has_rank(3)) {
    return {};
  }
  Measures measures(graph.outputs().size(), Measure::kRelativeL2);
  for (const auto& [input, output] : caches) measures[output] = Measure::kNone;
  measures[logits] = Measure::kDivergence;
  return measures;
}

}  // namespace cleave
