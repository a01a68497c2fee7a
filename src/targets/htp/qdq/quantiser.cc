#include "targets/htp/qdq/quantiser.h"

#include <algorithm>
#include <array>

#include "analysis/operands.h"
#include "formats/onnx/onnx.h"
#include "passes/fp16/fp16.h"
#include "quantise/spill.h"
#include "targets/htp/qdq/equalising.h"
#include "targets/htp/qdq/roles.h"

namespace cleave::htp {
namespace {

// Half of fp16's range.
constexpr double kLargestHalf = 32752;
// Beyond this, rounding an angle to 16 bits costs its sine more than any other rounding does.
constexpr double kLargestAngle = 64;
// The HTP adds in the steps of the coarser operand, so a result that needs steps this much finer loses its digits.
constexpr double kLargestStepRatio = 64;

Values float_tensors_of(const Node& node) {
  Values tensors = node.outputs();
  std::erase_if(tensors, [](const Value* result) { return result->is_omitted() || result->dtype() != DType::kF32; });
  for (size_t i = 0; i < node.inputs().size(); ++i) {
    if (is_data(node, i)) tensors.push_back(node.input(i));
  }
  return tensors;
}

NumberFormats formats_in(const Quantiser::Decisions& decisions) {
  NumberFormats formats;
  for (const Quantiser::Decision& decision : decisions) formats.push_back(decision.format);
  return formats;
}

bool has_integers(const Quantiser::Decision& decision) { return decision.format <= NumberFormat::kWide; }

std::vector<const Node*> nodes_in_order(const Graph& graph) {
  std::vector<const Node*> nodes;
  for (const Node& node : graph) nodes.push_back(&node);
  return nodes;
}

}  // namespace

std::string_view name_of(NumberFormat number_format) {
  constexpr std::array kNames{"w8a16", "w16a16", "fp16", "fp16", "fp32"};
  return kNames.at(static_cast<size_t>(number_format));
}

void prepare_for_quantising(Model& model, const Laboratory& laboratory, const NodeTest& is_kept) {
  constexpr int kFirstOpsetWith16Bits = 21;
  for (const Node& node : model.graph()) {
    if (node.op().name == "DequantizeLinear")
      fail("the model is quantised already, as {} shows. Leave out --precision, or give the float model",
           node.describe());
  }
  if (model.opset < kFirstOpsetWith16Bits)
    fail("--precision w8a16 needs opset {} or later, but the model is at {}", kFirstOpsetWith16Bits, model.opset);
  equalise_channels(model, laboratory, is_kept);
}

Quantiser::Quantiser(const Model& model, const Laboratory& laboratory, QuantiserOptions options)
    : model_(model),
      laboratory_(laboratory),
      options_(std::move(options)),
      calibrated_{nodes_in_order(model.graph()), Activations(model, laboratory)} {
  for (const Node* node : calibrated_.nodes) {
    places_.emplace(node, floor_.size());
    floor_.push_back(first_decision(*node));
  }
  free_wide_angles();
  chosen_ = floor_;
  calibration_.emplace(model, compensated_layers(), add_input_rows, /*keeps_rows=*/true, laboratory);
  round_weights();

  std::vector<Switchboard::Layer> weights;
  std::vector<Switchboard::Layer> activations;
  for (const size_t place : layers_)
    weights.push_back({&node(place), with_narrow_weights(calibrated_.narrow.at(&node(place))), weights.size()});
  for (size_t place = 0; place < floor_.size(); ++place) {
    if (floor_[place].format > NumberFormat::kHalf || node(place).output_count() > 1) continue;
    const bool is_half = floor_[place].format == NumberFormat::kHalf;
    const auto form = [this, place, is_half](Builder& builder, const Node& copy) {
      return is_half ? add_half_form(builder, copy) : add_wide_form(builder, calibrated_, node(place), copy.inputs());
    };
    activations.push_back({&node(place), form, units_.size()});
    units_.push_back({place, floor_[place].format});
  }
  to_weights_.emplace(model, std::move(weights), *calibration_, laboratory);
  to_activations_.emplace(model, std::move(activations), *calibration_, laboratory);
}

Quantiser::Decision Quantiser::first_decision(const Node& node) const {
  if (options_.is_elsewhere && options_.is_elsewhere(node)) return {NumberFormat::kElsewhere};
  const Role role = role_of(node);
  if (role == Role::kUntouched) return {NumberFormat::kUnchanged};
  if (options_.is_exempt && options_.is_exempt(node)) return in_floats(node, "it was asked for");
  if (role == Role::kFloatOnly) return in_floats(node, format("{} has no accurate integer form", node.op().name));

  const Activations& activations = calibrated_.activations;
  double coarsest_step = 0;
  for (const Value* tensor : float_tensors_of(node)) {
    const Encoding* encoding = activations.encoding_of(*tensor);
    if (encoding == nullptr) return in_floats(node, "it meets a mask, or numbers that are not finite");
    coarsest_step = std::max<double>(coarsest_step, encoding->scale);
  }
  const Node* reader = sole_reader(node.output());
  if (is_one_of(node, {&op::Add, &op::Sub}) && reader != nullptr && reader->is(op::Softmax) &&
      coarsest_step > kLargestStepRatio * activations.encoding_of(*node.output())->scale) {
    return in_floats(node, "it adds a mask");
  }
  if (!options_.has_wide_products && (role == Role::kProduct || node.is(op::LayerNormalization)))
    return in_floats(node, "this chip has no products of two 16-bit integers");
  return {};
}

Quantiser::Decision Quantiser::in_floats(const Node& node, std::string reason) const {
  const auto fits = [&](const Value* tensor) {
    return calibrated_.activations.range(*tensor).magnitude() <= kLargestHalf;
  };
  const bool is_half = std::ranges::all_of(float_tensors_of(node), fits);
  return {is_half ? NumberFormat::kHalf : NumberFormat::kUnchanged, std::move(reason)};
}

bool Quantiser::may_leave(size_t place) const { return options_.may_leave && options_.may_leave(node(place)); }

// As in a diffusion model's time embedding. Besides, a timestep beyond those of the samples would be clipped.
void Quantiser::free_wide_angles() {
  const auto is_wide = [&](const Value* value) {
    return value != nullptr && value->dtype() == DType::kF32 && value->constant() == nullptr &&
           calibrated_.activations.range(*value).magnitude() > kLargestAngle;
  };
  std::vector<const Node*> pending;
  for (const Node* candidate : calibrated_.nodes) {
    if (is_one_of(*candidate, {&op::Sin, &op::Cos}) && is_wide(candidate->input(0))) pending.push_back(candidate);
  }
  while (!pending.empty()) {
    const Node& next = *pending.back();
    pending.pop_back();
    const size_t place = places_.at(&next);
    if (floor_[place].format == NumberFormat::kElsewhere || next.has(kComputeBound) || !may_leave(place)) continue;
    floor_[place] = {NumberFormat::kElsewhere, "a sinusoid's angles are too large for 16 bits"};
    for (const Value* operand : next.inputs()) {
      if (is_wide(operand) && operand->producer() != nullptr) pending.push_back(operand->producer());
    }
  }
}

std::vector<const Node*> Quantiser::compensated_layers() const {
  std::vector<const Node*> layers;
  for (size_t place = 0; place < floor_.size(); ++place) {
    if (has_integers(floor_[place]) && role_of(node(place)) == Role::kLayer && is_compensated(node(place)))
      layers.push_back(&node(place));
  }
  return layers;
}

void Quantiser::round_weights() {
  const MatrixProducts products(model_, laboratory_.threads);
  for (size_t place = 0; place < floor_.size(); ++place) {
    const Node& layer = node(place);
    if (!has_integers(floor_[place]) || role_of(layer) != Role::kLayer) continue;
    laboratory_.announce("rounding the weights", place, floor_.size());
    const LayerProfile* profile = calibration_->profile_of(layer);
    const Encoding& input = *calibrated_.activations.encoding_of(*layer.input(0));
    Weights weights = [&] {
      try {
        return narrow_weights(layer, input, profile != nullptr ? profile->rows : std::vector<Tensor>{}, products);
      } catch (const Decline&) {
        return narrow_weights(layer, input, {}, products);
      }
    }();
    // They are written once for each measurement.
    if (!weights.integers.is_small()) spill(std::array{&weights.integers}, laboratory_.folder);
    calibrated_.narrow.emplace(&layer, std::move(weights));
    layers_.push_back(place);
  }
}

// A Split is not ranked, since it has several results, and so goes with its operand.
void Quantiser::assign(Decisions& decisions, size_t place, const Decision& decision) const {
  decisions[place] = decision;
  for (const Use& use : node(place).output()->uses()) {
    const auto reader = places_.find(use.user);
    if (reader == places_.end() || !use.user->is(op::Split) || !has_integers(decisions[reader->second])) continue;
    const bool leaves = decision.format == NumberFormat::kElsewhere && may_leave(reader->second);
    decisions[reader->second] = leaves ? decision : in_floats(*use.user, decision.reason);
  }
}

void Quantiser::widen(Decisions& decisions, size_t place, const std::string& reason) const {
  if (has_integers(decisions[place])) {
    assign(decisions, place, in_floats(node(place), reason));
  } else if (may_leave(place) && decisions[place].format != NumberFormat::kElsewhere) {
    assign(decisions, place, {NumberFormat::kElsewhere, reason});
  }
}

double Quantiser::error_of(const Decisions& decisions) {
  const NumberFormats formats = formats_in(decisions);
  if (const auto found = known_errors_.find(formats); found != known_errors_.end()) return found->second;
  const std::unique_ptr<Model> quantised = model_.clone();
  write_qdq(*quantised, calibrated_, formats);
  Rewriter rewriter(*quantised, {});
  round_after_each_node(rewriter, DType::kF16);
  Experiment experiment(*quantised, laboratory_.folder);
  const RuntimeSession session = experiment.open({.optimise = false, .threads = laboratory_.threads});

  const MeasuredSamples measured(laboratory_.samples.count);
  size_t done = 0;
  double worst = 0;
  for (const std::vector<size_t>* group : {&measured.held_out, &measured.calibrating}) {
    OutputErrors errors;
    for (const size_t sample : *group) {
      laboratory_.announce("measuring the error on the CPU", done++,
                           measured.held_out.size() + measured.calibrating.size());
      errors.add(calibration_->expected(sample), run_sample(session, laboratory_.samples.read(sample)),
                 laboratory_.measures);
      if (options_.judges_each_sample) worst = std::max(worst, std::exchange(errors, {}).worst());
    }
    worst = std::max(worst, errors.worst());
  }
  return known_errors_[formats] = worst;
}

Quantiser::Decisions Quantiser::with_layers(Decisions decisions, const Choice& is_narrow) const {
  const std::string reason = "8-bit weights cost the most error for their bytes there";
  for (size_t i = 0; i < layers_.size(); ++i) {
    Decision& decision = decisions[layers_[i]];
    if (is_narrow[i] || decision.format != NumberFormat::kNarrow) continue;
    decision = options_.has_wide_products ? Decision{NumberFormat::kWide, reason} : in_floats(node(layers_[i]), reason);
  }
  return decisions;
}

double Quantiser::error_with_wide_weights(const Decisions& decisions) {
  return error_of(with_layers(decisions, Choice(layers_.size())));
}

double Quantiser::share_that_has_left(const Decisions& decisions) const {
  double all = 0;
  double gone = 0;
  for (size_t place = 0; place < decisions.size(); ++place) {
    if (options_.is_elsewhere && options_.is_elsewhere(node(place))) continue;
    const double work = 1 + flops_of(node(place));
    all += work;
    if (decisions[place].format == NumberFormat::kElsewhere) gone += work;
  }
  return gone / all;
}

// Where rounding the activations leaves the weights too little of the limit, the few nodes to blame get floats.
void Quantiser::relieve_activations(double limit) {
  constexpr int kMostRounds = 4;
  // Of the limit. The weights then have half of its square.
  constexpr double kShareOfActivations = 0.7;
  // Of the noise: a node with less is one of many, and one that has this much of the worst one's moves with it.
  constexpr double kLeastShare = 1.0 / 32;
  constexpr double kSimilarShare = 1.0 / 8;
  // A move must leave no more than this of the error.
  constexpr double kLeastGain = 0.9;

  double error = error_with_wide_weights(floor_);
  for (int round = 0; round < kMostRounds && error > kShareOfActivations * limit; ++round) {
    const auto sensitivity_of = [&](Choice choice) {
      // A unit that has been widened since no longer has the noise that would be measured.
      for (size_t i = 0; i < units_.size(); ++i)
        choice[i] = choice[i] && floor_[units_[i].place].format == units_[i].first_format;
      return to_activations_->of(choice);
    };
    const std::vector<NoisyPlace> noisy = find_noisy_places(units_.size(), sensitivity_of, kLeastShare * error * error,
                                                            to_activations_->affordable_runs());
    Decisions in_fp16 = floor_;
    Decisions on_cpu = floor_;
    for (const auto& [unit, noise] : noisy) {
      const size_t place = units_[unit].place;
      if (noise < kSimilarShare * noisy.front().noise || floor_[place].format != units_[unit].first_format) continue;
      if (has_integers(floor_[place]))
        assign(in_fp16, place, in_floats(node(place), "rounding its tensors to 16-bit integers costs too much"));
      const Decision leaving{NumberFormat::kElsewhere, "rounding its tensors to 16 bits of any kind costs too much"};
      assign(on_cpu, place, may_leave(place) ? leaving : in_fp16[place]);
    }
    const double error_in_fp16 = error_with_wide_weights(in_fp16);
    const double least = std::min(error, error_in_fp16);
    const bool needs_cpu = least > limit && share_that_has_left(on_cpu) <= 0.5;
    if (needs_cpu && error_with_wide_weights(on_cpu) < kLeastGain * least) {
      floor_ = std::move(on_cpu);
    } else if (error_in_fp16 < kLeastGain * error) {
      floor_ = std::move(in_fp16);
    } else {
      return;
    }
    error = error_with_wide_weights(floor_);
  }
}

double Quantiser::choose(double limit) {
  if (error_of(floor_) > limit) relieve_activations(limit);
  SelectionProblem problem{.group_starts = evenly_spread(layers_.size(), to_weights_->affordable_runs()),
                           .max_error = limit};
  for (const size_t place : layers_)
    problem.gains.push_back(static_cast<double>(node(place).input(1)->constant()->count()));
  problem.error_of = [&](const Choice& choice) { return error_of(with_layers(floor_, choice)); };
  problem.sensitivity_of = [&](const Choice& choice) { return to_weights_->of(choice); };
  selection_ = select_layers(problem);
  chosen_ = with_layers(floor_, selection_.choice);
  return selection_.error;
}

Owners Quantiser::write(Model& model) const { return write_qdq(model, calibrated_, formats_in(chosen_)); }

Quantisation Quantiser::report(double limit, double error) const {
  const auto held_out = std::ssize(MeasuredSamples(laboratory_.samples.count).held_out);
  Quantisation result{.max_error = limit,
                      .bits = 8,
                      .is_divergence = std::ranges::count(laboratory_.measures, Measure::kDivergence) > 0,
                      .error = error,
                      .calibrating_samples = static_cast<int64_t>(laboratory_.samples.count) - held_out,
                      .held_out_samples = held_out,
                      .trade_off = selection_.trade_off};
  constexpr std::array kBits{8, 16, 16, 16, 32};
  for (size_t place = 0; place < chosen_.size(); ++place) {
    const Decision& decision = chosen_[place];
    const auto layer = static_cast<size_t>(std::ranges::find(layers_, place) - layers_.begin());
    if (decision.reason.empty() && layer == layers_.size()) continue;
    result.layers.push_back(
        {.node = node(place).describe(),
         .bits = kBits.at(static_cast<size_t>(decision.format)),
         .reason = decision.reason,
         .sensitivity = layer < selection_.sensitivities.size() ? selection_.sensitivities[layer] : 0,
         .format = std::string(name_of(decision.format))});
  }
  return result;
}

}  // namespace cleave::htp
