// Elementwise operators after a product become its program, so that they run while the result is in the cache.
#include <algorithm>
#include <map>
#include <set>

#include "analysis/operands.h"
#include "targets/cpu/families.h"

namespace cleave {
namespace {

// Those that the root reads through steps alone, the nearest first.
std::vector<const Node*> products_before(const Node& root) {
  std::vector<const Node*> steps{&root};
  std::vector<const Node*> products;
  for (size_t next = 0; next < steps.size() && next < abi::kMostSteps; ++next) {
    for (const Value* input : steps[next]->inputs()) {
      const Node* producer = input != nullptr ? input->producer() : nullptr;
      if (producer == nullptr || &producer->graph() != &root.graph()) continue;
      const bool is_product = producer->has(kHasEpilogue);
      std::vector<const Node*>& found = is_product ? products : steps;
      if ((is_product || is_step(*producer)) && std::ranges::count(found, producer) == 0) found.push_back(producer);
    }
  }
  return products;
}

// The kernels find an operand's row by one division and one remainder. So, the last axis aside, the axes along which it
// varies must lie together.
bool is_simple_broadcast(const Value& operand, const Value& result) {
  if (!operand.has_shape() || operand.rank() > result.rank()) return false;
  bool has_varied = false;
  bool has_stopped = false;
  for (int64_t axis = -operand.rank(); axis < 0; ++axis) {
    const bool varies = operand.dim(axis) != 1;
    if (varies && (operand.dim(axis) != result.dim(axis) || (has_stopped && axis != -1))) return false;
    has_stopped |= has_varied && !varies && result.dim(axis) != 1;
    has_varied |= varies;
  }
  return true;
}

// The product's program, and after it the steps from the product to the root.
class Extension {
 public:
  Extension(const Node& product, const Node& root)
      : product_(product), root_(root), steps_(program_of(product)), inputs_(product.inputs()) {
    numbers_[product.output()] = steps_.empty() ? abi::kKernelResult : newest_value();
    if (is_gated(product)) {
      obstacle_ = format("{} has a gate", product.describe());
    } else if (collect_readers(product)) {
      number_of(root.output());
    }
    if (obstacle_.empty() && std::ssize(steps_) > abi::kMostSteps)
      obstacle_ = format("a program has at most {} steps", abi::kMostSteps);
  }

  // Empty if it can be applied.
  const std::string& obstacle() const { return obstacle_; }

  Outcome apply(Patch& patch) const {
    patch.consume(product_);
    const Attributes attributes = product_.attributes().with(program_attributes(steps_));
    return patch.replace(root_, patch.add(product_.op(), inputs_, attributes));
  }

 private:
  int64_t newest_value() const { return abi::kFirstStep + std::ssize(steps_) - 1; }

  // Every path from the node must lead through steps to the root.
  bool collect_readers(const Node& node) {
    if (&node == &root_) return true;
    return std::ranges::all_of(node.output()->uses(), [&](const Use& use) {
      const Node& reader = *use.user;
      if (&reader.graph() != &root_.graph() || reader.output_count() != 1 || !is_step(reader) ||
          std::ssize(readers_) > abi::kMostSteps) {
        obstacle_ = format("the result of {} is used outside", node.describe());
      } else if (!have_same_shape(reader.output(), product_.output())) {
        obstacle_ = format("{} is not known to be {}", reader.output()->type(), product_.output()->type());
      }
      return obstacle_.empty() && (!readers_.insert(&reader).second || collect_readers(reader));
    });
  }

  int64_t number_of(Value* value) {
    if (const auto known = numbers_.find(value); known != numbers_.end()) return known->second;
    return numbers_[value] = readers_.contains(value->producer()) ? add_step(*value->producer()) : take_operand(value);
  }

  int64_t add_step(const Node& node) {
    abi::Step step{as_operation(node).value()};
    const auto argument = [&](Value* value) {
      const std::optional<double> number = single_element(value);
      if (!number) return number_of(value);
      step.operation.alpha = static_cast<float>(*number);
      return abi::kAlpha;
    };
    step.first = argument(node.input(0));
    if (step.is_binary()) step.second = argument(node.input(1));
    steps_.push_back(step);
    return newest_value();
  }

  int64_t take_operand(Value* operand) {
    if (!is_simple_broadcast(*operand, *product_.output()))
      obstacle_ = format("the kernel cannot broadcast {} to {}", operand->type(), product_.output()->type());
    if (const auto number = add_operand(inputs_, operand)) return *number;
    obstacle_ = format("a program has at most {} operands", abi::kMostOperands);
    return abi::kFirstOperand;
  }

  const Node& product_;
  const Node& root_;
  abi::Program steps_;
  Values inputs_;
  // The steps that depend on the product.
  std::set<const Node*> readers_;
  std::map<const Value*, int64_t> numbers_;
  std::string obstacle_;
};

// f(Product(x), y, ...)  =>  Product<program = f>(x, y, ...)
Outcome fuse_program(const Node& root, Patch& patch) {
  if (!is_step(root) || !root.output()->has_shape()) return no_match();
  Outcome outcome = no_match();
  for (const Node* product : products_before(root)) {
    const Extension extension(*product, root);
    if (extension.obstacle().empty()) return extension.apply(patch);
    if (outcome.kind == Outcome::kNoMatch) outcome = decline("{}", extension.obstacle());
  }
  return outcome;
}

}  // namespace

std::optional<int64_t> add_operand(Values& inputs, Value* operand) {
  for (int64_t index = 0; index < abi::kMostOperands; ++index) {
    const size_t port = abi::epilogue::kOperands[index];
    if (port < inputs.size() && inputs[port] != nullptr && inputs[port] != operand) continue;
    inputs = inputs_with(inputs, port, operand);
    return abi::kFirstOperand + index;
  }
  return std::nullopt;
}

Rules program_rules() {
  return {{"fuse-program", "elementwise operators join the product before them, as a short program",
           function_operators(), fuse_program, RuleKind::kFusion}};
}

}  // namespace cleave
