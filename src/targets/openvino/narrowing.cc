#include "targets/openvino/narrowing.h"

#include <algorithm>
#include <cmath>

#include "formats/common/checks.h"
#include "formats/common/emitter.h"
#include "formats/common/names.h"
#include "targets/htp/integer_ranges.h"

namespace cleave::openvino {
namespace {

constexpr double kLargestExactInFloat = 0x1p24;
constexpr double kBeyondInt32 = 0x1p31;

// What an integer tensor may hold, from the most harmless on.
enum class Reach : uint8_t {
  // Sizes, positions and small constants.
  kSizes,
  // Data that fits in 32 bits.
  kNarrow,
  // Sums and products of that, which may overflow.
  kComputed,
  // What derives from a 64-bit input, or from a product with a large constant.
  kWide,
};

bool is_narrowed(DType type) { return type == DType::kI64 || type == DType::kU64 || type == DType::kU32; }

double magnitude_of(const Value* value) {
  if (value == nullptr || value->constant() == nullptr || !is_integer(value->dtype())) return 0;
  if (bit_width(value->dtype()) < 32) return 0;
  double largest = 0;
  for (const double element : value->constant()->to_doubles())
    largest = std::max(largest, element < 0 ? -element - 1 : element);
  return largest;
}

bool is_named(const Node& node, std::string_view names) { return is_among(node.op().name, names); }
bool may_overflow(const Node& node) { return is_named(node, "Add Sub Mul CumSum ReduceSum ReduceProd MatMul"); }

bool narrows_anyway(const Use& use) { return use.user->is(op::Cast) && use.user->output()->dtype() == DType::kI32; }

// The inputs whose elements make up the result's, without the indices, sizes and axes.
std::span<Value* const> data_inputs(const Node& node) {
  const bool has_several = node.has(kElementwise) || node.op().name.starts_with("Bit") ||
                           is_named(node, "Concat MatMul Pad Range ScatterElements ScatterND");
  return std::span(node.inputs()).first(has_several ? node.inputs().size() : std::min<size_t>(node.inputs().size(), 1));
}

class Narrowing {
 public:
  explicit Narrowing(const Graph& graph) {
    htp::IntegerRanges ranges;
    for (Value* input : graph.inputs()) {
      if (!is_integer(input->dtype()) || bit_width(input->dtype()) < 32) continue;
      const bool is_wide = is_narrowed(input->dtype()) && !ranges.fits_32_bits(*input);
      reaches_[input] = is_wide ? Reach::kWide : Reach::kNarrow;
      if (is_wide && !std::ranges::all_of(input->uses(), narrows_anyway)) wide_inputs_.push_back(input);
    }
    follow(graph, ranges);
  }

  // The plugin converts an input to float32 before it narrows it, so a check sees the true value.
  void add_checks(Graph& graph) const {
    Checks checks(graph);
    const auto require_fit = [&](Expr as_float, const std::string& name) {
      checks.require(abs(as_float) < kBeyondInt32, name + " must fit in 32 bits");
    };
    Emitter e(graph, std::make_shared<Origin>(Origin{"narrowing"}));
    for (Value* input : graph.inputs()) {
      if (std::ranges::count(wide_inputs_, input) > 0) require_fit(Expr(e, input).to(DType::kF32), input->label());
    }
    for (const Node* node : overflowing_) {
      if (&node->graph() != &graph) continue;
      Values operands = node->inputs();
      for (size_t i = 0; i < data_inputs(*node).size(); ++i) operands[i] = Expr(e, operands[i]).to(DType::kF32);
      require_fit({e, e.add_like(*node, operands).output()}, node->describe());
    }
    checks.attach();
    for (const Node& node : graph) {
      for (const Subgraph& subgraph : node.subgraphs()) add_checks(*subgraph.graph);
    }
  }

  std::unordered_set<const Node*> inexact_in_floats;

 private:
  Reach reach_of(const Value* value) const {
    if (const auto found = reaches_.find(value); found != reaches_.end()) return found->second;
    return magnitude_of(value) > kLargestExactInFloat ? Reach::kNarrow : Reach::kSizes;
  }

  Reach widest_of(std::span<Value* const> values) const {
    Reach widest = Reach::kSizes;
    for (const Value* value : values) widest = std::max(widest, reach_of(value));
    return widest;
  }

  void follow(const Graph& graph, htp::IntegerRanges& ranges) {
    for (const Node& node : graph) {
      Reach reach = node.subgraphs().empty() ? reach_after(node) : widest_of(node.inputs());
      for (const Subgraph& subgraph : node.subgraphs()) {
        // A loop can make anything of what it carries, apart from its own counter.
        const Values formal = subgraph.graph->inputs();
        for (size_t i = node.is(op::Loop) ? 1 : 0; i < formal.size(); ++i) {
          if (is_integer(formal[i]->dtype())) reaches_[formal[i]] = std::max(reach, Reach::kNarrow);
        }
        follow(*subgraph.graph, ranges);
        reach = std::max(reach, widest_of(subgraph.graph->outputs()));
      }
      for (const Value* output : node.outputs()) {
        if (!is_integer(output->dtype()) || bit_width(output->dtype()) < 32) continue;
        if (node.is(op::TopK) && output->output_index() == 1) continue;
        const bool fits = reach <= Reach::kNarrow || !is_narrowed(output->dtype()) || ranges.fits_32_bits(*output);
        reaches_[output] = fits ? std::min(reach, Reach::kNarrow) : reach;
        if (!fits && may_overflow(node) && !node.has(kOpaque)) overflowing_.push_back(&node);
      }
    }
    for (const Value* output : graph.outputs()) {
      if (graph.parent() == nullptr && magnitude_of(output) >= kBeyondInt32)
        refuse("an output", "is a constant that needs");
    }
  }

  Reach reach_after(const Node& node) {
    const std::span<Value* const> data = data_inputs(node);
    if (data.empty() || is_named(node, "Shape Size NonZero ArgMax ArgMin NonMaxSuppression ConstantOfShape")) {
      return Reach::kSizes;
    }
    if (node.is(op::Cast) && is_float(node.input(0)->dtype())) return Reach::kNarrow;
    const Reach reach = widest_of(data);
    if (reach == Reach::kSizes && !node.is(op::Mul)) return reach;
    if (reach != Reach::kSizes) inexact_in_floats.insert(&node);

    double largest = 0;
    for (const Value* input : data) largest = std::max(largest, magnitude_of(input));
    // As a bound of a slice, a constant beyond 32 bits only means "to the end", and OpenVINO clamps it.
    const bool hashes = is_named(node, "Div Mod Pow BitShift BitwiseAnd BitwiseOr BitwiseXor");
    if (largest >= kBeyondInt32 && (hashes || may_overflow(node) || is_named(node, "Equal Gather GatherND"))) {
      refuse(node.describe(), "has a constant that needs");
    }
    if (hashes && reach == Reach::kWide) refuse(node.describe(), "computes with integers that may need");
    constexpr double kLargeFactor = 0x1p16;
    if (node.is(op::Mul) && largest >= kLargeFactor) return reach == Reach::kSizes ? Reach::kComputed : Reach::kWide;
    return may_overflow(node) && reach != Reach::kSizes ? std::max(reach, Reach::kComputed) : reach;
  }

  [[noreturn]] void refuse(const std::string& place, std::string_view problem) const {
    const std::string advice =
        wide_inputs_.empty()
            ? ""
            : format("; if an input needs no more, say so as in --input '{}{{i32}}'", wide_inputs_[0]->label());
    fail("{} {} more than 32 bits, and OpenVINO has no more{}", place, problem, advice);
  }

  std::unordered_map<const Value*, Reach> reaches_;
  Values wide_inputs_;
  std::vector<const Node*> overflowing_;
};

}  // namespace

std::unordered_set<const Node*> guard_narrowed_integers(Graph& graph) {
  Narrowing narrowing(graph);
  narrowing.add_checks(graph);
  return std::move(narrowing.inexact_in_floats);
}

}  // namespace cleave::openvino
