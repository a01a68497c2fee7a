#include "passes/preprocessing.h"

#include <algorithm>
#include <cmath>

#include "base/strings.h"
#include "ops/ops.h"
#include "passes/edit_syntax.h"
#include "passes/layouts.h"

namespace cleave {
namespace {

constexpr int64_t kColours = 3;

struct Steps {
  std::vector<double> mean;
  std::vector<double> scale;
  bool reverse = false;

  int64_t channel_count() const { return reverse ? kColours : std::max(std::ssize(mean), std::ssize(scale)); }
};

// The one that --layout declares, or axis 1, or else the last. Images may also lack the batch.
std::optional<int64_t> channel_axis(const Edits& edits, const Value& input, int64_t channels) {
  if (!is_float(input.dtype()) || !input.has_shape() || input.rank() == 0) return std::nullopt;
  if (const auto axis = declared_axis(edits, input, "c")) return input.dim(*axis) == channels ? axis : std::nullopt;
  const int64_t last = input.rank() - 1;
  for (const int64_t axis : input.rank() == 3 ? Ints{0, 1, last} : Ints{std::min<int64_t>(1, last), last}) {
    if (input.dim(axis) == channels) return axis;
  }
  return std::nullopt;
}

size_t input_for(const Graph& graph, const Edits& edits, const ChannelValues& given, std::string_view flag) {
  const auto count = std::ssize(given.values);
  if (count == 0) fail_usage("{} has no values", flag);
  const Values inputs = graph.inputs();
  std::vector<std::string> names;
  std::vector<size_t> fitting;
  for (size_t i = 0; i < inputs.size(); ++i) {
    names.push_back(inputs[i]->label());
    const bool fits = count == 1 ? is_float(inputs[i]->dtype()) : channel_axis(edits, *inputs[i], count).has_value();
    if (given.name == names.back() && !fits)
      fail("{} has {} values, but \"{}\" is {}", flag, count, given.name, inputs[i]->type());
    if (given.name.empty() ? fits && !graph.input_ports()[i].default_value : given.name == names.back())
      fitting.push_back(i);
  }
  if (fitting.size() == 1) return fitting.front();
  if (!given.name.empty()) fail("the model has no input \"{}\"{}", given.name, suggest(given.name, names));
  if (fitting.empty()) fail("{} has {} values, but no float input has that many channels", flag, count);
  fail("{} fits several inputs; name one, as in {}[...]", flag, names[fitting.front()]);
}

std::vector<Steps> steps_for_each_input(const Graph& graph, const Edits& edits) {
  const Values inputs = graph.inputs();
  std::vector<Steps> steps(inputs.size());
  const auto collect = [&](const std::vector<std::string>& lists, std::string_view flag,
                           std::vector<double> Steps::* field) {
    for (const std::string& list : lists) {
      for (const ChannelValues& given : parse_channel_values(list)) {
        const auto is_bad = [&](double value) {
          return !std::isfinite(value) || (value == 0 && field == &Steps::scale);
        };
        if (std::ranges::any_of(given.values, is_bad)) fail_usage("{} cannot be {}", flag, list);
        std::vector<double>& values = steps[input_for(graph, edits, given, flag)].*field;
        if (!values.empty()) fail_usage("{} is given twice for one input", flag);
        values = given.values;
      }
    }
  };
  collect(edits.mean, "--mean", &Steps::mean);
  collect(edits.scale, "--scale", &Steps::scale);

  if (!edits.reverse_channels) return steps;
  for (size_t i = 0; i < inputs.size(); ++i)
    steps[i].reverse = inputs[i]->has_rank(4) && channel_axis(edits, *inputs[i], kColours);
  if (std::ranges::none_of(steps, &Steps::reverse))
    fail("--reverse-channels needs a float input of rank 4 with 3 channels");
  return steps;
}

Value* apply_per_channel(Builder& builder, const OpDef& op, Value* x, int64_t axis, std::vector<double> values,
                         bool reversed) {
  if (values.empty()) return x;
  if (reversed) std::ranges::reverse(values);
  Ints shape;
  if (values.size() > 1) {
    if (x->dim(axis) != std::ssize(values)) fail("{} values do not fit the {} channels", values.size(), x->dim(axis));
    shape.assign(x->rank() - axis, 1);
    shape.front() = std::ssize(values);
  }
  return builder.add(op, {x, builder.constant(Tensor::of_doubles(x->dtype(), shape, values))});
}

}  // namespace

void insert_after_input(Value& input, const std::function<Value*(Builder&)>& build) {
  const std::vector<Use> readers(input.uses().begin(), input.uses().end());
  const Graph& graph = *input.graph();
  GraphBuilder builder(graph.first() != nullptr ? *graph.first() : graph.return_node());
  Value* result = build(builder);
  for (const Use& use : readers) Graph::set_input(*use.user, use.index, result);
}

void add_preprocessing(Graph& graph, const Edits& edits) {
  const std::vector<Steps> all = steps_for_each_input(graph, edits);
  const Values inputs = graph.inputs();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Steps& steps = all[i];
    const int64_t axis = channel_axis(edits, *inputs[i], steps.channel_count()).value_or(0);
    // Mean and scale are in the model's own channel order. It means the same to reverse both, and to reverse the
    // channels last. The reversal is then next to the first layer and folds into it, even if padding keeps the mean
    // out.
    insert_after_input(*inputs[i], [&](Builder& builder) {
      Value* x = apply_per_channel(builder, op::Sub, inputs[i], axis, steps.mean, steps.reverse);
      x = apply_per_channel(builder, op::Div, x, axis, steps.scale, steps.reverse);
      if (!steps.reverse) return x;
      return builder.add(op::Gather, {x, builder.ints({2, 1, 0})}, {{attr::kAxis, axis}});
    });
  }
}

}  // namespace cleave
