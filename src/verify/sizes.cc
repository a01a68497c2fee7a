// Chooses sizes for a graph's free dimensions.
#include <algorithm>
#include <array>
#include <charconv>
#include <set>

#include "base/error.h"
#include "base/strings.h"
#include "ops/ops.h"
#include "verify/decoder.h"
#include "verify/feeds.h"
#include "verify/free_axes.h"

namespace cleave {
namespace {

// The first free size other than the batch, and how much each further one adds.
struct Series {
  int64_t batch;
  int64_t first;
  int64_t step;
};

// Odd sizes find more faults. The later series suit networks that halve their images several times, or pool to a grid.
constexpr auto kSeries = std::to_array<Series>({{2, 5, 2},
                                                {1, 11, -2},
                                                {2, 16, 8},
                                                {1, 24, -8},
                                                {2, 32, 32},
                                                {1, 128, -64},
                                                {1, 256, -32},
                                                {2, 8, 0},
                                                {3, 3, 0},
                                                {1, 64, 0},
                                                {1, 224, 0},
                                                {1, 1, 0}});

// Winograd's larger tiles need tens of pixels on each side, and attention takes 256 keys at a time.
constexpr auto kLargeSeries = std::to_array<Series>(
    {{1, 288, 32}, {1, 288, -224}, {1, 160, -64}, {1, 96, -32}, {1, 64, -32}, {1, 48, -16}, {1, 32, -8}});

// The value of a name such as "past + 1" or "8*s3", which exporters give to derived sizes.
std::optional<int64_t> evaluate(std::string_view text, const Sizes& sizes) {
  for (const char symbol : {'+', '*'}) {
    const size_t at = text.find(symbol);
    if (at == std::string_view::npos) continue;
    const auto left = evaluate(text.substr(0, at), sizes);
    const auto right = evaluate(text.substr(at + 1), sizes);
    if (!left || !right) return std::nullopt;
    return symbol == '+' ? checked_add(*left, *right) : checked_mul(*left, *right);
  }
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  if (const auto found = sizes.find(std::string(text)); found != sizes.end()) return found->second;
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() && number >= 0 ? std::optional(number) : std::nullopt;
}

Sizes sizes_from(const Series& series, const std::vector<FreeAxis>& axes) {
  Sizes sizes;
  int64_t next = series.first;
  for (const FreeAxis& axis : axes) {
    if (sizes.contains(axis.name)) continue;
    sizes[axis.name] = axis.is_batch ? series.batch : next;
    if (!axis.is_batch) next = next + series.step > 0 ? next + series.step : series.first - series.step;
  }
  return sizes;
}

// A mask over past and new tokens is as long as both together, under a name that need not say so.
std::vector<Sizes> with_one_sum(const Sizes& sizes, const std::vector<FreeAxis>& axes) {
  std::set<std::string> names;
  for (const FreeAxis& axis : axes) {
    if (!axis.is_batch) names.insert(axis.name);
  }
  if (names.size() != 3) return {};
  int64_t total = 0;
  for (const std::string& name : names) total += sizes.at(name);
  std::vector<Sizes> variants;
  for (const std::string& name : names) variants.emplace_back(sizes)[name] = total - sizes.at(name);
  return variants;
}

// An exporter may name the length of each layer's cache differently. Where three or more inputs differ in nothing
// else, this maps each such name to the first.
std::map<std::string, std::string> repeated_sizes(const Graph& graph) {
  std::map<std::string, std::vector<std::string>> names_by_role;
  for (const Value* input : graph.inputs()) {
    if (!input->has_shape()) continue;
    const std::string pattern =
        join(input->shape(), ",", [](Dim size) { return size.is_constant() ? format_as(size) : "?"; });
    for (int64_t axis = 0; axis < input->rank(); ++axis) {
      if (!input->dim(axis).is_symbol()) continue;
      names_by_role[format("{}[{}] {}", input->dtype(), pattern, axis)].push_back(
          name_of_free_axis(input->dim(axis), axis));
    }
  }
  std::map<std::string, std::string> first_names;
  for (const auto& [role, names] : names_by_role) {
    if (names.size() < 3) continue;
    for (const std::string& name : names) first_names.try_emplace(name, names.front());
  }
  return first_names;
}

// For a decoder with a cache.
std::vector<Sizes> with_a_cache(const Graph& graph, std::vector<FreeAxis> axes, std::span<const Series> all_series) {
  const std::map<std::string, std::string> first_names = repeated_sizes(graph);
  for (FreeAxis& axis : axes) axis.name = first_names.contains(axis.name) ? first_names.at(axis.name) : axis.name;
  std::vector<Sizes> variants;
  for (const Series& series : all_series) {
    for (Sizes& sizes : with_one_sum(sizes_from(series, axes), axes)) {
      for (const auto& [name, first] : first_names) sizes[name] = sizes[first];
      variants.push_back(sizes);
    }
  }
  return variants;
}

// A name that leads some input is the batch wherever it appears, so those come first.
std::vector<FreeAxis> axes_to_choose(const Graph& graph) {
  std::vector<FreeAxis> axes = free_axes(graph);
  const Sizes implied = sizes_implied_by_caches(graph);
  std::erase_if(axes, [&](const FreeAxis& axis) { return implied.contains(axis.name); });
  std::ranges::stable_partition(axes, &FreeAxis::is_batch);
  return axes;
}

std::vector<Sizes> settled(const Graph& graph, std::vector<Sizes> drafts, const Sizes& fixed) {
  const Sizes implied = sizes_implied_by_caches(graph);
  std::vector<Sizes> candidates;
  for (Sizes& sizes : drafts) {
    for (const auto& [name, size] : implied) sizes[name] = size;
    for (auto& [name, size] : sizes) size = fixed.contains(name) ? fixed.at(name) : size;
    for (auto& [name, size] : sizes) size = fixed.contains(name) ? size : evaluate(name, sizes).value_or(size);
    if (std::ranges::find(candidates, sizes) == candidates.end()) candidates.push_back(sizes);
  }
  return candidates;
}

// Such sizes show little, and ONNX Runtime's optimised pools divide by zero at them.
bool pools_an_image_away(const Graph& graph, const Sizes& sizes) {
  const SizeBinding binding(graph, sizes);
  bool vanishes = false;
  for_each_node(graph, [&](const Node& node) {
    if (!(node.is(op::MaxPool) || node.is(op::AveragePool)) || !node.output()->has_shape()) return;
    for (const Dim size : node.output()->shape()) vanishes |= binding.value_of(size).value_or(1) < 1;
  });
  return vanishes;
}

std::vector<Sizes> without_vanishing_images(const Graph& graph, const std::vector<Sizes>& candidates) {
  std::vector<Sizes> kept = candidates;
  std::erase_if(kept, [&](const Sizes& sizes) { return pools_an_image_away(graph, sizes); });
  return kept.empty() ? candidates : kept;
}

}  // namespace

SizeBinding::SizeBinding(const Graph& graph, const Sizes& sizes) {
  for (const Value* input : graph.inputs()) {
    for (int64_t axis = 0; input->has_shape() && axis < input->rank(); ++axis) {
      for (const Dim symbol : input->dim(axis).symbols()) values_[symbol] = sizes.at(name_of_free_axis(symbol, axis));
    }
  }
}

std::optional<int64_t> SizeBinding::value_of(Dim size) const {
  try {
    return size.substitute([&](Dim symbol) { return values_.contains(symbol) ? Dim(values_.at(symbol)) : symbol; })
        .constant();
  } catch (const Error&) {
    return std::nullopt;  // These sizes do not broadcast here, which matters only if the node runs.
  }
}

std::string name_of_free_axis(Dim size, int64_t axis) {
  return size.has_unknown_since(0) ? format("#{}", axis) : format_as(size);
}

std::vector<FreeAxis> free_axes(const Graph& graph) {
  std::vector<FreeAxis> axes;
  for (const Value* input : graph.inputs()) {
    for (int64_t axis = 0; input->has_shape() && axis < input->rank(); ++axis) {
      for (const Dim symbol : input->dim(axis).symbols()) {
        axes.push_back({name_of_free_axis(symbol, axis), axis == 0 && input->rank() > 1});
      }
    }
  }
  return axes;
}

std::vector<std::string> free_dimensions(const Graph& graph) {
  std::vector<std::string> names;
  for (const FreeAxis& axis : free_axes(graph)) {
    if (std::ranges::find(names, axis.name) == names.end()) names.push_back(axis.name);
  }
  return names;
}

std::vector<Sizes> candidate_sizes(const Graph& graph, const Sizes& fixed) {
  std::vector<FreeAxis> axes = axes_to_choose(graph);
  std::vector<Sizes> drafts;
  for (const Series& series : kSeries) drafts.push_back(sizes_from(series, axes));
  for (const Sizes& sizes : with_a_cache(graph, axes, std::span(kSeries).first(2))) drafts.push_back(sizes);
  // Where leading sizes are not one batch, or a vector is one.
  for (const bool all_lead : {false, true}) {
    for (FreeAxis& axis : axes) axis.is_batch = all_lead;
    for (const Series& series : std::span(kSeries).first(2)) drafts.push_back(sizes_from(series, axes));
  }
  return without_vanishing_images(graph, settled(graph, std::move(drafts), fixed));
}

std::vector<Sizes> large_sizes(const Graph& graph, const Sizes& fixed) {
  const std::vector<FreeAxis> axes = axes_to_choose(graph);
  const bool has_only_a_batch = std::ranges::all_of(axes, &FreeAxis::is_batch);
  std::vector<Sizes> drafts;
  for (Series series : kLargeSeries) {
    if (has_only_a_batch) series.batch = series.first;
    drafts.push_back(sizes_from(series, axes));
    for (const Sizes& sizes : with_a_cache(graph, axes, {&series, 1})) drafts.push_back(sizes);
    drafts.push_back(sizes_from({series.batch, series.first, 0}, axes));
  }
  return without_vanishing_images(graph, settled(graph, std::move(drafts), fixed));
}

std::string to_string(const Sizes& sizes) {
  return join(sizes, ", ", [](const auto& entry) { return format("{}={}", entry.first, entry.second); });
}

}  // namespace cleave
