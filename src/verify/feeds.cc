#include "verify/feeds.h"

#include <algorithm>
#include <cctype>
#include <random>

#include "base/error.h"
#include "verify/decoder.h"
#include "verify/demands.h"
#include "verify/free_axes.h"

namespace cleave {
namespace {

constexpr int64_t kMostElements = int64_t{1} << 28;
constexpr double kLargeScalar = 901;

bool is_named_as_mask(std::string name) {
  std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return name.find("mask") != std::string::npos;
}

// 0 for an input that stays small. The others leave room for sums.
int wide_bits(DType dtype, const Demands& demands) {
  if (!is_integer(dtype) || demands.is_angle || demands.is_divisor) return 0;
  if (bit_width(dtype) == 64) return 40;
  if (dtype == DType::kU32) return 32;
  return dtype == DType::kI32 && demands.is_dividend ? 28 : 0;
}

class InputMaker {
 public:
  InputMaker(const FeedPlan& plan, bool masks_have_holes)
      : plan_(plan), masks_have_holes_(masks_have_holes), random_(plan.seed) {}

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
    if (plan_.filled.contains(name)) {
      std::ranges::fill(values, plan_.filled.at(name));
    } else if (demands.sets_sizes) {
      fill_with_integers(values, 1, is_float(dtype) ? 1 : 2);
    } else if (dtype == DType::kBool || (is_integer(dtype) && is_named_as_mask(name))) {
      fill_mask(values, shape);
    } else if (demands.index_limit) {
      fill_with_integers(values, 0, std::max<int64_t>(std::min(*demands.index_limit - 1, largest_of(dtype)), 0));
    } else if (const int bits = plan_.wide_integers ? wide_bits(dtype, demands) : 0; bits > 0) {
      fill_with_integers(values, int64_t{1} << (bits - 1), (int64_t{1} << bits) - 1);
    } else if (plan_.large_scalars && is_scalar_like && bit_width(dtype) > 8) {
      std::ranges::fill(values, kLargeScalar);
    } else if (is_float(dtype)) {
      fill_with_floats(values);
    } else {
      fill_with_plain_integers(values, dtype);
    }
    // From the end, so that a scalar gets it and a mask keeps its first element.
    for (int64_t i = std::ssize(values) - 1; plan_.sprinkled.contains(name) && i >= 0; i -= 3)
      values[i] = plan_.sprinkled.at(name);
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
    std::bernoulli_distribution is_set(masks_have_holes_ ? 0.75 : 1);
    for (size_t i = 0; i < values.size(); ++i) values[i] = i % shape.back() == 0 || is_set(random_) ? 1 : 0;
  }

  const FeedPlan& plan_;
  bool masks_have_holes_;
  std::mt19937 random_;
};

}  // namespace

Feed make_feed(const Graph& graph, const FeedPlan& plan) {
  InputMaker maker(plan, defines_padding(graph));
  Feed feed;
  const Values inputs = graph.inputs();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = graph.input_ports()[i];
    if (!port.default_value) feed.emplace(port.name, maker.make(*inputs[i], port.name));
  }
  return feed;
}

}  // namespace cleave
