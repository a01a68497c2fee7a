#include "verify/feeds.h"

#include <algorithm>
#include <cctype>
#include <random>
#include <unordered_set>

#include "base/error.h"
#include "ops/ops.h"
#include "verify/free_axes.h"

namespace cleave {
namespace {

constexpr int64_t kMostElements = int64_t{1} << 28;
constexpr double kLargeScalar = 901;

// What the nodes downstream of an input demand of its values.
struct Demands {
  // It indexes a table with this many rows.
  std::optional<int64_t> index_limit;
  // It decides a size or a trip count, so it must stay small and positive.
  bool sets_sizes = false;
};

bool sets_sizes(const Use& use) {
  const Node& node = *use.user;
  if (node.is(op::ConstantOfShape) || node.is(op::Range) || (node.is(op::Loop) && use.index == 0)) return true;
  const bool takes_sizes = node.has(kReshapes) || node.has(kReduces) || node.is(op::Expand) || node.is(op::Tile) ||
                           node.is(op::Resize) || node.is(op::Pad) || node.is(op::TopK) || node.is(op::Split) ||
                           node.is(op::Slice);
  return takes_sizes && use.index > 0;
}

std::optional<int64_t> rows_indexed(const Use& use) {
  const Node& node = *use.user;
  const bool by_axis = node.is(op::Gather) || node.is(op::GatherElements) || node.is(op::ScatterElements);
  if (use.index != 1 || !(by_axis || node.is(op::GatherND) || node.is(op::ScatterND))) return std::nullopt;
  const Value& table = *node.input(0);
  if (!table.has_shape() || !by_axis) return 1;
  return table.dim(node.attributes().integer("axis")).constant().value_or(1);
}

bool passes_values_on(const Node& node) {
  return node.has(kElementwise) || node.has(kReshapes) || node.is(op::Transpose) || node.is(op::Concat) ||
         node.is(op::Slice) || node.is(op::Split) || node.is(op::Expand) || node.is(op::Tile) || node.is(op::Gather);
}

Demands demands_on(const Value& input) {
  Demands demands;
  std::vector<const Value*> pending{&input};
  std::unordered_set<const Node*> seen;
  while (!pending.empty()) {
    const Value& value = *pending.back();
    pending.pop_back();
    for (const Use& use : value.uses()) {
      if (const auto rows = rows_indexed(use)) {
        demands.index_limit = std::min(*rows, demands.index_limit.value_or(INT64_MAX));
      } else if (sets_sizes(use)) {
        demands.sets_sizes = true;
      } else if (passes_values_on(*use.user) && seen.insert(use.user).second) {
        for (const Value* output : use.user->outputs()) pending.push_back(output);
      }
    }
  }
  return demands;
}

bool is_named_as_mask(std::string name) {
  std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return name.find("mask") != std::string::npos;
}

class InputMaker {
 public:
  explicit InputMaker(const FeedPlan& plan) : plan_(plan), random_(plan.seed) {}

  Tensor make(const Value& input, const std::string& name) {
    const DType dtype = input.dtype();
    if (!input.has_shape() || (!is_numeric(dtype) && dtype != DType::kString)) {
      fail("cleave cannot make up the input \"{}\", of type {}", name, input.type());
    }
    const Ints shape = shape_of(input);
    if (product(shape) > kMostElements) fail("the input \"{}\" would be too large: {}", name, to_string(shape));
    std::vector<double> values(product(shape));
    if (dtype == DType::kString) return Tensor::of_strings(shape, std::vector<std::string>(values.size(), "word"));

    const Demands demands = demands_on(input);
    const bool is_scalar_like = values.size() == 1 || (input.rank() == 1 && !input.dim(0).is_constant());
    if (demands.sets_sizes) {
      fill_with_integers(values, 1, is_float(dtype) ? 1 : 2);
    } else if (dtype == DType::kBool || (is_integer(dtype) && is_named_as_mask(name))) {
      fill_mask(values, shape);
    } else if (demands.index_limit) {
      fill_with_integers(values, 0, std::max<int64_t>(std::min(*demands.index_limit - 1, largest_of(dtype)), 0));
    } else if (plan_.large_scalars && is_scalar_like && bit_width(dtype) > 8) {
      std::ranges::fill(values, kLargeScalar);
    } else if (is_float(dtype)) {
      fill_with_floats(values);
    } else {
      fill_with_plain_integers(values, dtype);
    }
    return Tensor::of_doubles(dtype, shape, values);
  }

 private:
  static int64_t largest_of(DType dtype) {
    return is_integer(dtype) && bit_width(dtype) < 32 ? (int64_t{1} << (bit_width(dtype) - 1)) - 1 : INT32_MAX;
  }

  Ints shape_of(const Value& input) const {
    Ints shape;
    for (int64_t axis = 0; axis < input.rank(); ++axis) {
      const auto size_of = [&](Dim symbol) { return Dim(plan_.sizes.at(name_of_free_axis(symbol, axis))); };
      shape.push_back(input.dim(axis).substitute(size_of).value());
    }
    return shape;
  }

  void fill_with_integers(std::vector<double>& values, int64_t least, int64_t most) {
    std::uniform_int_distribution<int64_t> distribution(least, most);
    for (double& value : values) value = static_cast<double>(distribution(random_));
  }

  void fill_with_plain_integers(std::vector<double>& values, DType dtype) {
    fill_with_integers(values, is_signed_integer(dtype) && !plan_.positive ? -9 : 0, dtype == DType::kU8 ? 255 : 9);
    // A division by zero would end the process inside the runtime.
    if (dtype != DType::kU8) std::ranges::replace(values, 0.0, 1.0);
  }

  void fill_with_floats(std::vector<double>& values) {
    std::normal_distribution<double> signed_noise(0, plan_.spread);
    std::uniform_real_distribution<double> positive_noise(0, 1);
    for (double& value : values) value = plan_.positive ? positive_noise(random_) : signed_noise(random_);
  }

  // Mostly ones, with holes. No row is all zeros, for which most models define nothing.
  void fill_mask(std::vector<double>& values, const Ints& shape) {
    if (values.size() == 1) {
      values[0] = plan_.seed % 2;
      return;
    }
    std::bernoulli_distribution is_set(0.75);
    for (size_t i = 0; i < values.size(); ++i) values[i] = i % shape.back() == 0 || is_set(random_) ? 1 : 0;
  }

  const FeedPlan& plan_;
  std::mt19937 random_;
};

}  // namespace

Feed make_feed(const Graph& graph, const FeedPlan& plan) {
  InputMaker maker(plan);
  Feed feed;
  const Values inputs = graph.inputs();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = graph.input_ports()[i];
    if (!port.default_value) feed.emplace(port.name, maker.make(*inputs[i], port.name));
  }
  return feed;
}

}  // namespace cleave
