// --precision w8a16: calibrates a float graph, and chooses each node's number format by a model of the HTP's
// arithmetic. That model is the QDQ graph itself, run on the CPU just as it is written.
#pragma once

#include "targets/htp/qdq/noise.h"

namespace cleave::htp {

using NodeTest = std::function<bool(const Node&)>;

// Throws Error if the model is quantised already, or cannot be. Otherwise it equalises its channels.
void prepare_for_quantising(Model& model, const Laboratory& laboratory, const NodeTest& is_kept);

// Any of the functions may be null.
struct QuantiserOptions {
  // The user has asked that it is not quantised.
  NodeTest is_exempt;
  // It runs on another device, whatever its accuracy.
  NodeTest is_elsewhere;
  // It may go to the CPU for accuracy's sake.
  NodeTest may_leave;
  // See Soc::has_wide_products.
  bool has_wide_products = true;
  // The error is that of the worst sample. Otherwise it is pooled, as for --max-error.
  bool judges_each_sample = false;
};

class Quantiser {
 public:
  // The model and the laboratory must outlive it, and the model must not change.
  Quantiser(const Model& model, const Laboratory& laboratory, QuantiserOptions options);

  // Spends as little as it can to keep to the limit: wider weights, then fp16, then the CPU. Returns the error that it
  // has reached, which is above the limit if that is out of reach.
  double choose(double limit);

  struct Decision {
    bool operator==(const Decision&) const = default;

    NumberFormat format = NumberFormat::kNarrow;
    // Why it is not narrower. It is empty for a node that there is nothing to say about.
    std::string reason;
  };
  // One for each node, in the graph's order.
  using Decisions = std::vector<Decision>;
  const Decisions& decisions() const { return chosen_; }
  const Node& node(size_t place) const { return *calibrated_.nodes.at(place); }

  // What every choice starts from. The caller can widen it for errors that the model of the arithmetic does not have.
  const Decisions& floor() const { return floor_; }
  void set_floor(Decisions floor) { chosen_ = floor_ = std::move(floor); }
  // Gives the node floats in `decisions` if it has integers, or else moves it to the CPU if it may leave.
  void widen(Decisions& decisions, size_t place, const std::string& reason) const;

  // `model` must be the calibrated one, or an unchanged copy of it.
  Owners write(Model& model) const;
  Quantisation report(double limit, double error) const;

 private:
  // A node whose tensors are rounded.
  struct Unit {
    size_t place;
    NumberFormat first_format;
  };

  Decision first_decision(const Node& node) const;
  void free_wide_angles();
  std::vector<const Node*> compensated_layers() const;
  void round_weights();
  bool may_leave(size_t place) const;
  Decision in_floats(const Node& node, std::string reason) const;
  void assign(Decisions& decisions, size_t place, const Decision& decision) const;

  double error_of(const Decisions& decisions);
  Decisions with_layers(Decisions decisions, const Choice& is_narrow) const;
  double error_with_wide_weights(const Decisions& decisions);
  void relieve_activations(double limit);
  double share_that_has_left(const Decisions& decisions) const;

  const Model& model_;
  const Laboratory& laboratory_;
  QuantiserOptions options_;
  Calibrated calibrated_;
  std::unordered_map<const Node*, size_t> places_;
  Decisions floor_;
  Decisions chosen_;
  std::optional<Calibration> calibration_;
  // The places of the layers that can have 8 bits.
  std::vector<size_t> layers_;
  std::vector<Unit> units_;
  std::optional<Sensitivities> to_weights_;
  std::optional<Sensitivities> to_activations_;
  std::map<NumberFormats, double> known_errors_;
  Selection selection_;
};

// "w8a16", "w16a16", "fp16" or "fp32"
std::string_view name_of(NumberFormat number_format);

}  // namespace cleave::htp
