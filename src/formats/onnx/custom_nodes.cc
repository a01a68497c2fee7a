#include "formats/onnx/custom_nodes.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "aten/call.h"
#include "aten/vision.h"
#include "base/strings.h"
#include "formats/onnx/history.h"
#include "formats/onnx/raising.h"
#include "formats/onnx/signatures.h"

namespace cleave::onnx_format {
namespace {

// The attributes of the custom operators that are translated here.
constexpr Attr<bool> kAligned{"aligned"};
constexpr Attr<int64_t> kAlignedHeight{"aligned_height"};
constexpr Attr<int64_t> kAlignedWidth{"aligned_width"};
constexpr Attr<std::string> kInfo{"info"};
constexpr Attr<std::string> kName{"name"};
constexpr Attr<std::string> kOperator{"operator"};
constexpr Attr<int64_t> kOutputSize{"output_size"};
constexpr Attr<std::string> kOverloadName{"overload_name"};
constexpr Attr<std::string> kPoolMode{"pool_mode"};
constexpr Attr<Ints> kPyramidScales{"pyramid_scales"};

using aten::Argument;
using aten::Expr;
using aten::Exprs;

struct Assumptions {
  std::optional<bool> align_corners;
};

Expr required(const Node& node, size_t index) {
  if (node.input(index) == nullptr) fail("its input {} is missing", index);
  return node.input(index);
}

Exprs call_aten(const std::string& name, const std::string& overload, std::vector<Argument> arguments, size_t results) {
  std::optional<aten::Call> call = aten::Call::bind("aten::" + name, overload, std::move(arguments));
  if (!call) fail("there is no lowering for {}", name);
  call->result_count = results;
  return call->lower();
}

// ONNX's RoiAlign takes the largest weighted corner, and mmcv the largest sample. So each sample position within the
// bins gets a box of its own, shifted so that one central sample hits it. A box with fewer positions repeats its last.
Expr largest_roi_sample(Expr x, Expr boxes, Expr images, const aten::RoiAlignment& settings) {
  const Expr corners = boxes * settings.scale;
  Exprs starts;
  Exprs extents;
  Expr has_samples = true;
  for (const int64_t axis : {0, 1}) {
    const Expr start = unsqueeze(take(corners, 1, axis), 1);
    Expr extent = unsqueeze(take(corners, 1, axis + 2), 1) - start;
    if (!settings.aligned) extent = maximum(extent, 1);
    const Expr bin = extent / (axis == 0 ? settings.width : settings.height);
    const Expr count = settings.samples > 0 ? Expr(settings.samples) : maximum(ceil(bin), 1);
    const Expr most = count.is_number() ? count : reduce(op::ReduceMax, pad(flatten(count), {1}, {0}, 1), {0});
    const Expr position = minimum(aten::arange(most).to(x.dtype()), count - 1);
    const Expr shifted = start + ((position + 0.5) / count - 0.5) * bin + (settings.aligned ? 0.0 : 0.5);
    starts.push_back(unsqueeze(shifted, axis + 1));
    extents.push_back(unsqueeze(extent, 1));
    if (settings.samples <= 0) has_samples = has_samples & (extent > 0);
  }
  const Exprs parts = aten::broadcast_together(
      {starts[0], starts[1], starts[0] + extents[0], starts[1] + extents[1], aten::along(images, 0, 3)});
  const Expr samples = roi_align(x, flatten(stack(Exprs(parts.begin(), parts.end() - 1), -1), 0, 2),
                                 flatten(parts.back()), {settings.height, settings.width, 1, 1, true});
  const Expr largest = reduce(op::ReduceMax, reshape(samples, parts[0].sizes() + samples.sizes(1, 4)), {1, 2});
  return settings.samples > 0 ? largest : where(aten::along(flatten(has_samples), 0, 4), largest, 0);
}

Exprs mmcv_roi_align(const Node& node) {
  const Attributes given =
      Attributes{{kAligned, true}, {attr::kSamplingRatio, 0}, {attr::kSpatialScale, 1.0}}.with(node.attributes());
  // Older releases have other names for three attributes.
  const auto spelled = [&](auto key, auto older) { return given.has(older) ? older : key; };
  const aten::RoiAlignment settings{
      given.get(spelled(attr::kOutputHeight, kAlignedHeight)), given.get(spelled(attr::kOutputWidth, kAlignedWidth)),
      given.get(attr::kSpatialScale), given.get(attr::kSamplingRatio), given.get(kAligned)};
  const std::string mode = given.get_or(spelled(attr::kMode, kPoolMode), "avg");
  if (mode != "avg" && mode != "max") fail("the mode \"{}\" is unknown", mode);
  const Expr rois = required(node, 1);
  const auto pool = mode == "avg" ? aten::roi_align : largest_roi_sample;
  return {pool(required(node, 0), slice(rois, 1, 1, 5), take(rois, 1, 0), settings)};
}

// Each box is pooled from the level of the pyramid that suits its size.
Exprs pyramid_roi_features(const Node& node) {
  constexpr double kCanonicalSide = 224;
  constexpr int kCanonicalLevel = 2;
  const Attributes given =
      Attributes{{kOutputSize, 7}, {attr::kSamplingRatio, 2}, {kAligned, false}}.with(node.attributes());
  const Ints strides = given.has(kPyramidScales) ? given.get(kPyramidScales) : Ints{4, 8, 16, 32, 64};
  const auto levels = std::ssize(node.inputs()) - 1;
  if (levels > std::ssize(strides)) fail("it has {} feature maps and {} scales", levels, strides.size());
  const int64_t side = given.get(kOutputSize);

  const Expr rois = required(node, 0);
  const Expr extents = slice(rois, 1, 2, 4) - slice(rois, 1, 0, 2);
  const Expr area = take(extents, 1, 0) * take(extents, 1, 1);
  const Expr relative_side = sqrt(maximum(area, 0)) / kCanonicalSide + 1e-6;
  Expr features = aten::full({rois.size(0), required(node, 1).size(1), side, side}, 0, rois.dtype());
  for (int64_t level = 0; level < levels; ++level) {
    const double least = std::exp2(static_cast<double>(level - kCanonicalLevel));
    Expr belongs = level == 0 ? area > 0 : relative_side >= least;
    if (level + 1 < levels) belongs = belongs & (relative_side < 2 * least);
    const Expr rows = take(aten::emit("NonZero", {belongs}), 0, 0);
    // Boxes are enlarged to one cell even when aligned, so the shift is made here.
    const Expr boxes = take(rois, 0, rows) * (1 / Expr(strides[level])) - (given.get(kAligned) ? 0.5 : 0.0);
    const Expr pooled = aten::roi_align(required(node, level + 1), boxes, full_like(rows, 0),
                                        {side, side, 1, given.get(attr::kSamplingRatio), false});
    features = aten::emit(op::ScatterND, {features, unsqueeze(rows, 1), pooled});
  }
  return {features, rois};
}

Argument as_argument(const Attribute& attribute) {
  Argument argument{.name = attribute.name};
  if (const auto* integer = std::get_if<int64_t>(&attribute.data)) {
    argument.items = {*integer};
  } else if (const auto* real = std::get_if<float>(&attribute.data)) {
    argument.items = {static_cast<double>(*real)};
  } else if (const auto* tensor = std::get_if<Tensor>(&attribute.data)) {
    argument.items = {tensor->rank() == 0 ? Expr::item(aten::constant(*tensor)) : aten::constant(*tensor)};
  } else if (const auto* ints = std::get_if<Ints>(&attribute.data)) {
    argument = {attribute.name, Argument::Kind::kList, aten::literals(*ints)};
  } else if (const auto* reals = std::get_if<std::vector<float>>(&attribute.data)) {
    argument = {attribute.name, Argument::Kind::kList};
    for (const double element : *reals) argument.items.emplace_back(element);
  } else if (const auto* text = std::get_if<std::string>(&attribute.data)) {
    argument = {attribute.name, Argument::Kind::kText, {}, *text};
  } else {
    fail("its attribute {} is of a kind that no PyTorch operator takes", attribute.name);
  }
  return argument;
}

Argument as_argument(Value* input) {
  const Node* producer = input != nullptr ? input->producer() : nullptr;
  if (producer != nullptr && producer->is(op::SequenceConstruct)) {
    return {.kind = Argument::Kind::kList, .items = Exprs(producer->inputs().begin(), producer->inputs().end())};
  }
  const bool is_none = producer != nullptr && producer->op().name == "Optional" && producer->inputs().empty();
  return {.items = {is_none ? nullptr : input}};
}

Exprs aten_fallback(const Node& node) {
  const Attributes& attributes = node.attributes();
  std::vector<Argument> arguments;
  for (Value* input : node.inputs()) arguments.push_back(as_argument(input));
  for (const Attribute& attribute : attributes) {
    if (attribute.name != "operator" && attribute.name != "overload_name") arguments.push_back(as_argument(attribute));
  }
  std::string name = attributes.get(kOperator);
  if (name.starts_with("aten::")) name.erase(0, name.find("::") + 2);
  try {
    const std::string overload = attributes.has(kOverloadName) ? attributes.get(kOverloadName) : "";
    return call_aten(name, overload, std::move(arguments), node.output_count());
  } catch (const Error& error) {
    fail("{}: {}", name, error.what());
  }
}

// The number or list after a key. `info` is JSON only by habit: some exporters write Python's repr.
Exprs numbers_after(const std::string& info, std::string_view key) {
  const size_t found = info.find(key);
  const size_t colon = found == std::string::npos ? found : info.find(':', found);
  if (colon == std::string::npos) return {};
  const size_t start = std::min(info.find_first_not_of(' ', colon + 1), info.size());
  const bool is_list = info[start] == '[' || info[start] == '(';
  Exprs numbers;
  const char* next = info.c_str() + start + (is_list ? 1 : 0);
  while (numbers.empty() || (is_list && *next++ == ',')) {
    while (*next == ' ') ++next;
    double number = 0;
    const auto [end, error] = std::from_chars(next, info.data() + info.size(), number);
    if (error != std::errc()) break;
    numbers.emplace_back(number);
    next = end;
  }
  return numbers;
}

Exprs bilinear_plugin(const Node& node, const Assumptions& assumptions) {
  const std::string info = node.attributes().has(kInfo) ? node.get(kInfo) : "";
  const Exprs factors = numbers_after(info, "scale_factor");
  if (factors.empty()) fail("Bilinear has no scale_factor in its info");
  std::optional<bool> aligns = assumptions.align_corners;
  if (const size_t key = info.find("align_corners"); key != std::string::npos) {
    const size_t value = info.find_first_not_of("\"': ", key + std::string_view("align_corners").size());
    if (value != std::string::npos) aligns = std::string_view("tT1").find(info[value]) != std::string_view::npos;
  }
  if (!aligns) {
    fail("Bilinear does not record whether corners are aligned; give --assume align_corners=true or =false");
  }
  return call_aten("upsample_bilinear2d", "vec",
                   {{.name = "self", .items = {required(node, 0)}},
                    {.name = "align_corners", .items = {*aligns}},
                    {.name = "scale_factors", .kind = Argument::Kind::kList, .items = factors}},
                   1);
}

// The plugin's kernel has strides, padding, dilations and groups of 1, whatever its `info` says.
Expr deformable_plugin(const Node& node) {
  const Expr both = required(node, 1);
  const Expr third = floor_divide(both.size(1), 3);
  const Exprs parts = split(both, 1, {third * 2, third});
  return aten::deformable_convolution(required(node, 0), required(node, 2), node.input(3), parts[0],
                                      aten::emit(op::Sigmoid, {parts[1]}), {.padding = {1, 1}});
}

Exprs plugin(const Node& node, const Assumptions& assumptions) {
  const std::string& name = node.get(kName);
  const Expr x = required(node, 0);
  if (name == "HSigmoid") return {aten::emit(op::HardSigmoid, {x}, {{attr::kAlpha, 1.0 / 6}, {attr::kBeta, 0.5}})};
  if (name == "HSwish") return {aten::emit(op::HardSwish, {x})};
  if (name == "MReLU") return {aten::emit(op::Relu, {x}) + take(flatten(required(node, 1)), 0, 0).to(x.dtype())};
  if (name == "DCNv2") return {deformable_plugin(node)};
  if (name == "Bilinear") return bilinear_plugin(node, assumptions);
  fail("the plugin \"{}\" is unknown", name);
}

// The forms that no opset from 7 on allows: scales for height and width, the mode "bilinear", or any after opset 9.
Exprs upsample(const Node& node) {
  const Attributes given = Attributes{{attr::kMode, "nearest"}}.with(node.attributes());
  const std::string& mode = given.get(attr::kMode);
  if (mode != "nearest" && !mode.ends_with("linear")) fail("the mode \"{}\" is unknown", mode);
  Expr scales = node.input(1);
  if (!scales) {
    const std::vector<double> factors =
        given.has(attr::legacy::kScales)
            ? std::vector<double>(given.get(attr::legacy::kScales).begin(), given.get(attr::legacy::kScales).end())
            : std::vector<double>{1, 1, given.get(attr::legacy::kHeightScale), given.get(attr::legacy::kWidthScale)};
    scales = aten::constant(Tensor::of_doubles(DType::kF32, {std::ssize(factors)}, factors));
  }
  const Attributes attributes{{attr::kMode, mode == "nearest" ? "nearest" : "linear"},
                              {attr::kCoordinateTransformationMode, "asymmetric"},
                              {attr::kNearestMode, "floor"}};
  return {aten::emit(op::Resize, {required(node, 0), Expr(), scales}, attributes)};
}

std::optional<Exprs> translate_custom_node(const Node& node, const Assumptions& assumptions) {
  const std::string_view name = node.op().name;
  if (name == "MMCVRoiAlign") return mmcv_roi_align(node);
  if (name == "ExperimentalDetectronROIFeatureExtractor") return pyramid_roi_features(node);
  if (name == "ATen") return aten_fallback(node);
  if (name == "Plugin" && node.op().domain.empty()) return plugin(node, assumptions);
  if (name == "Upsample" && node.op().domain.empty()) return upsample(node);
  return std::nullopt;
}

Assumptions parse_assumptions(const std::map<std::string, std::string>& given) {
  Assumptions assumptions;
  for (const auto& [name, value] : given) {
    if (name != "align_corners") fail_usage("--assume knows only align_corners, not \"{}\"", name);
    if (value != "true" && value != "false") fail_usage("align_corners is true or false, not \"{}\"", value);
    assumptions.align_corners = value == "true";
  }
  return assumptions;
}

// Before opset 7, a second operand was broadcast only on request, from a given axis on.
void drop_legacy_attributes(NodeSpec& spec) {
  Attributes& attributes = spec.attributes;
  if (attributes.has(attr::legacy::kBroadcast) && attributes.has(attr::kAxis) && spec.inputs.size() == 2 &&
      spec.inputs[0] != nullptr) {
    Expr second = spec.inputs[1];
    const int64_t axis = normalise_axis(attributes.get(attr::kAxis), spec.inputs[0]->rank());
    while (axis + second.rank() < spec.inputs[0]->rank()) second = unsqueeze(second, -1);
    spec.inputs[1] = second.value();
    attributes.erase(attr::kAxis);
  }
  if (spec.op->name == "PRelu" && spec.inputs.size() == 2 && Expr(spec.inputs[1]).rank() == 1) {
    spec.inputs[1] = aten::along(spec.inputs[1], 1, Expr(spec.inputs[0]).rank()).value();
  }
  attributes.erase(attr::legacy::kBroadcast);
  attributes.erase(attr::legacy::kConsumedInputs);
  attributes.erase(attr::legacy::kIsTest);
}

}  // namespace

Translator exporters_operators(const std::map<std::string, std::string>& assumptions) {
  return [assumed = parse_assumptions(assumptions)](const Node& node, Builder& builder) -> std::optional<Values> {
    const aten::Recording recording(builder);
    const std::optional<Exprs> results = translate_custom_node(node, assumed);
    if (!results) return std::nullopt;
    Values values;
    for (const Expr result : *results) values.push_back(result ? result.value() : nullptr);
    return values;
  };
}

Translator leftover_standard_operators(int source_opset) {
  return [source_opset](const Node& node, Builder& builder) -> std::optional<Values> {
    constexpr int kOldestRaisedOpset = 7;
    const int opset = std::max(source_opset, kOldestRaisedOpset);
    if (!node.op().domain.empty() || find_signature(node.op().name, opset) == nullptr) return std::nullopt;
    const aten::Recording recording(builder);
    NodeSpec spec(node.op(), node.inputs(), node.attributes(), node.output_count());
    if (source_opset < opset) drop_legacy_attributes(spec);
    // The mask of an old Dropout is of another type, but nobody reads it.
    if (node.op().name == "Dropout" && node.uses_only_first_output()) spec.output_count = 1;
    raise(std::string(node.op().name), opset, spec, builder);
    if (spec.op->has(kOpaque)) return std::nullopt;
    return builder.add_node(std::move(spec)).outputs();
  };
}

}  // namespace cleave::onnx_format
