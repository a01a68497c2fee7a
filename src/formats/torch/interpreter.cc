#include "formats/torch/interpreter.h"

#include <algorithm>

#include "aten/complex.h"
#include "base/limits.h"
#include "formats/common/names.h"
#include "ir/origin_builder.h"
#include "passes/opaque_nodes.h"

namespace cleave::torch_format {
namespace {

using aten::Argument;
using aten::Expr;
using aten::Exprs;

Origins origins_of(const Instruction& instruction) {
  Origin origin{instruction.name, instruction.op};
  if (!instruction.location.empty()) origin.properties.emplace_back(kLocationProperty, instruction.location);
  return {std::make_shared<Origin>(std::move(origin))};
}

// For a node that stays opaque. Empty unless the operand is literals throughout.
std::optional<Attribute> as_attribute(const Operand& operand) {
  if (operand.kind == Argument::Kind::kText) return Attribute::named(operand.name, operand.text);
  Ints integers;
  std::vector<float> reals;
  for (const Item& item : operand.items) {
    if (!item.literal || item.imaginary) return std::nullopt;
    reals.push_back(static_cast<float>(*item.literal.known()));
    if (const auto integer = item.literal.known_integer()) integers.push_back(*integer);
  }
  const bool is_integral = integers.size() == reals.size();
  if (operand.kind == Argument::Kind::kList) {
    return is_integral ? Attribute::named(operand.name, integers) : Attribute::named(operand.name, reals);
  }
  if (reals.empty()) return std::nullopt;
  return is_integral ? Attribute::named(operand.name, integers.front()) : Attribute::named(operand.name, reals.front());
}

const Operand& operand_at(const Instruction& instruction, size_t index) {
  if (index >= instruction.operands.size()) fail("it has only {} arguments", instruction.operands.size());
  return instruction.operands[index];
}

const Body& body_at(const Instruction& instruction, size_t index) {
  if (operand_at(instruction, index).body == nullptr) fail("its argument {} is not a graph", index);
  return *instruction.operands[index].body;
}

int64_t count_instructions(const Body& body) {
  int64_t count = std::ssize(body.instructions);
  for (const Instruction& instruction : body.instructions) {
    for (const Operand& operand : instruction.operands) {
      if (operand.body != nullptr) count += count_instructions(*operand.body);
    }
  }
  return count;
}

Exprs read_all(const Variables& variables) {
  Exprs values;
  for (Variable* variable : variables) values.push_back(variable->read());
  return values;
}

// Whether the results may share their operands' memory in a way that a Variable cannot follow.
bool hides_aliases(const Instruction& instruction) {
  if (instruction.op != "einsum") return is_among(instruction.op, "broadcast_tensors meshgrid");
  if (operand_at(instruction, 1).items.size() != 1) return false;
  // A lone operand is only viewed, unless one of its axes is summed.
  const std::string& equation = operand_at(instruction, 0).text;
  const size_t arrow = equation.find("->");
  const auto is_kept = [&](char letter) { return letter == ' ' || equation.find(letter, arrow) != std::string::npos; };
  return arrow == std::string::npos || std::ranges::all_of(equation.substr(0, arrow), is_kept);
}

bool is_complex_view(const Instruction& instruction, const std::vector<Argument>& arguments) {
  if (is_among(instruction.op, "view_as_real view_as_complex imag _conj")) return true;
  const auto call = aten::Call::bind(instruction.op, instruction.overload, arguments);
  return call && (call->has_trait(aten::kView) || call->has_trait(aten::kViewIfPossible));
}

void forbid_writes(const Variables& variables) {
  for (Variable* variable : variables) variable->forbid_writes();
}

Value* as_condition(Expr flag) { return reshape(flag.to(DType::kBool), {}).value(); }

}  // namespace

// One run of one body, with its names.
class Interpreter::Frame {
 public:
  Frame(Interpreter& interpreter, const Body& body, Checks& checks)
      : all_(interpreter), body_(body), checks_(checks), graph_(checks.graph()) {}

  Variables run(const Variables& arguments) {
    if (arguments.size() != body_.inputs.size()) {
      fail("a graph with {} inputs is given {}", body_.inputs.size(), arguments.size());
    }
    for (size_t i = 0; i < arguments.size(); ++i) names_[body_.inputs[i].name] = arguments[i];
    for (const Instruction& instruction : body_.instructions) execute(instruction);
    return variables_of(body_.outputs);
  }

 private:
  Variable* variable_of(const Item& item) {
    if (item.name.empty()) return all_.new_variable(item.literal);
    const auto found = names_.find(item.name);
    if (found == names_.end()) fail("\"{}\" is read, but nothing defines it", item.name);
    return found->second;
  }

  Variables variables_of(const std::vector<Item>& items) {
    Variables variables;
    for (const Item& item : items) variables.push_back(variable_of(item));
    return variables;
  }

  Variables operands_from(const Instruction& instruction, size_t first) {
    Variables variables;
    for (size_t i = first; i < instruction.operands.size(); ++i) {
      for (const Item& item : instruction.operands[i].items) variables.push_back(variable_of(item));
    }
    return variables;
  }

  const TensorMeta* meta_of(const Item& item) const {
    const auto found = body_.tensors.find(item.name);
    return found == body_.tensors.end() ? nullptr : &found->second;
  }

  bool is_complex(const Item& item) const {
    return item.imaginary || (meta_of(item) != nullptr && aten::is_complex(meta_of(item)->dtype));
  }

  Type declared_type(const Item& item) const {
    if (const TensorMeta* meta = meta_of(item)) return all_.sizes_.type_of(*meta);
    const auto number = body_.numbers.find(item.name);
    return number == body_.numbers.end() ? Type{} : Type{number->second, Shape{}};
  }

  void execute(const Instruction& instruction) {
    // A loop's test is read twice, so loops nested in tests double at each level.
    if (std::ssize(all_.operators_) > all_.most_instructions_) fail("its loops expand to too many nodes");
    all_.operators_.push_back(instruction.op);
    OriginBuilder builder(graph_.return_node(), origins_of(instruction));
    const aten::Recording recording(builder);
    const Variables operands = operands_from(instruction, 0);
    Variables results;
    try {
      std::optional<Variables> known =
          instruction.library == "higher_order" ? run_control(instruction) : call(instruction);
      results = known ? std::move(*known) : stand_in(instruction, operands, "");
    } catch (const Error& error) {
      results = stand_in(instruction, operands, error.what());
    }
    if (hides_aliases(instruction)) {
      forbid_writes(operands);
      forbid_writes(results);
    }
    for (size_t i = 0; i < instruction.results.size(); ++i) {
      const std::string& name = instruction.results[i].name;
      const bool is_new = names_.emplace(name, i < results.size() ? results[i] : all_.new_variable({})).second;
      if (!is_new && !name.empty()) fail("\"{}\" is defined twice", name);
    }
  }

  Argument argument_for(const Operand& operand, DType autocast_type) {
    if (!operand.unknown_kind.empty() || operand.body != nullptr) {
      fail("its argument \"{}\" is of a kind that is not supported ({})", operand.name, operand.unknown_kind);
    }
    Argument argument{.name = operand.name, .kind = operand.kind, .text = operand.text};
    for (const Item& item : operand.items) {
      Expr value = item.name.empty() ? item.literal : variable_of(item)->read();
      if (!value && !item.name.empty()) fail("it reads \"{}\", which only training has a use for", item.name);
      if (is_float(autocast_type) && value && !value.is_number() && is_float(value.dtype()))
        value = value.to(autocast_type);
      if (item.imaginary) value = aten::stack({value.to(DType::kF64), Expr(*item.imaginary).to(DType::kF64)}, 0);
      if (!argument.items.empty() && is_complex(item) != argument.is_complex) fail("it mixes real and complex tensors");
      argument.is_complex = is_complex(item);
      argument.items.push_back(value);
      if (const TensorMeta* meta = meta_of(item)) argument.strides = meta->strides;
    }
    return argument;
  }

  std::optional<Variables> call(const Instruction& instruction) {
    const bool autocasts = all_.autocasts_ && !instruction.results.empty();
    const DType autocast_type = autocasts ? declared_type(instruction.results.front()).dtype : DType::kUnknown;
    std::vector<Argument> arguments;
    for (const Operand& operand : instruction.operands) arguments.push_back(argument_for(operand, autocast_type));
    const bool gives_complex = !instruction.results.empty() && is_complex(instruction.results.front());
    if (instruction.library == "aten" && (gives_complex || std::ranges::any_of(arguments, &Argument::is_complex))) {
      return call_complex(instruction, arguments);
    }
    auto call =
        aten::Call::bind(instruction.library + "::" + instruction.op, instruction.overload, std::move(arguments));
    if (!call) return std::nullopt;
    call->result_count = instruction.results.size();
    Exprs values = call->lower();
    values.resize(std::max<size_t>(instruction.results.size(), 1));
    if (call->is_in_place()) return Variables{write_into_first(instruction, values.front())};
    if (call->has_trait(aten::kAsserts)) {
      const std::string& message = instruction.operands.back().text;
      checks_.require(values.front().value(), message.empty() ? instruction.name : message);
      return Variables{};
    }
    if (instruction.library == "aten" && is_among(instruction.op, "squeeze squeeze_ squeeze_copy")) {
      values.front() = note_squeeze(*call, values.front(), checks_, all_.doubtful_axes_);
    }

    const auto shared_call = std::make_shared<const aten::Call>(std::move(*call));
    Variables results;
    for (size_t i = 0; i < instruction.results.size(); ++i) {
      const Item& result = instruction.results[i];
      const Expr value = conformed(values[i], result);
      if (is_view(*shared_call, result)) {
        results.push_back(&all_.variables_.emplace_back(value, *first_operand(instruction), shared_call, i));
      } else {
        results.push_back(all_.new_variable(value));
      }
    }
    return results;
  }

  Variables call_complex(const Instruction& instruction, const std::vector<Argument>& arguments) {
    Exprs values = aten::lower_complex(instruction.op, instruction.overload, arguments, instruction.results.size());
    values.resize(instruction.results.size());
    Variables results;
    for (size_t i = 0; i < values.size(); ++i) {
      results.push_back(all_.new_variable(conformed(values[i], instruction.results[i])));
    }
    if (is_complex_view(instruction, arguments)) {
      first_operand(instruction)->forbid_writes();
      forbid_writes(results);
    }
    return results;
  }

  Variable* first_operand(const Instruction& instruction) {
    const Operand& operand = operand_at(instruction, 0);
    if (operand.items.size() != 1) fail("its first argument is not a tensor");
    return variable_of(operand.items.front());
  }

  Variable* write_into_first(const Instruction& instruction, Expr value) {
    Variable* target = first_operand(instruction);
    value = value.to(target->read().dtype());
    target->write(instruction.results.empty() ? value : conformed(value, instruction.results.front()));
    return target;
  }

  bool is_view(const aten::Call& call, const Item& result) const {
    if (!call.has_trait(aten::kViewIfPossible)) return call.has_trait(aten::kView);
    const TensorMeta* meta = meta_of(result);
    const std::optional<aten::Strides>& source = call.argument("self").strides;
    if (meta == nullptr || !source || call.asks_for_copy()) return false;
    return meta->dtype == call.self().dtype() && lie_alike(*source, meta->strides);
  }

  // Holds a result against what PyTorch recorded of it, and learns from that the sizes that our inference lost.
  Expr conformed(Expr value, const Item& result) const {
    if (!value) return value;
    if (body_.numbers.contains(result.name)) return Expr::item(value);
    const Type declared = declared_type(result);
    if (!declared.shape) return value;
    // The default float type is a setting of the exporting process.
    value = value.to(is_float(declared.dtype) && is_float(value.dtype()) ? declared.dtype : value.dtype());
    Value& tensor = *value.value();
    if (contradicts(tensor.type(), declared))
      fail("cleave would give {} where PyTorch has {}", tensor.type(), declared);
    if (tensor.producer() == nullptr || !tensor.label().empty()) return value;

    tensor.set_label(result.name);
    Type type = tensor.type();
    if (!type.shape) type.shape = declared.shape;
    for (size_t axis = 0; axis < type.shape->size(); ++axis) {
      if ((*type.shape)[axis].has_unknown_since(0)) (*type.shape)[axis] = (*declared.shape)[axis];
    }
    Graph::set_type(tensor, type);
    return value;
  }

  // An opaque node for --define: tensors and computed numbers are its inputs, and literals its attributes.
  Variables stand_in(const Instruction& instruction, const Variables& operands, const std::string& reason) {
    NodeSpec spec(opaque_op(instruction.library, instruction.op), {});
    for (const Operand& operand : instruction.operands) {
      if (const auto attribute = operand.name.empty() ? std::nullopt : as_attribute(operand)) {
        spec.attributes.set(*attribute);
        continue;
      }
      for (const Expr value : read_all(variables_of(operand.items)))
        spec.inputs.push_back(value ? value.value() : nullptr);
    }
    std::vector<Item> results = instruction.results;
    std::erase_if(results, [](const Item& result) { return result.name.empty(); });
    // One that gives nothing is there for what it does to its tensors.
    Variables written;
    for (Variable* operand : results.empty() ? operands : Variables{}) {
      if (!operand->read() || operand->read().is_number()) continue;
      written.push_back(operand);
      spec.declared.push_back({operand->read().dtype(), operand->read().value()->type().shape});
    }
    if (results.empty() && written.empty()) return {};
    if (!results.empty()) {
      for (const Item& result : instruction.results) spec.declared.push_back(declared_type(result));
    }
    spec.output_count = spec.declared.size();
    Node& node = aten::Recording::builder().add_node(std::move(spec));
    mark_unsupported(node, reason);

    for (size_t i = 0; i < written.size(); ++i) written[i]->write(node.output(i));
    if (results.empty()) return {};
    const bool is_in_place = instruction.op.ends_with('_') && !instruction.op.ends_with("__") && results.size() == 1;
    // Nothing need read the result of a write, so the stand-in has to reach the tensor that is written.
    if (is_in_place) return {write_into_first(instruction, node.output())};
    return results_of(instruction, node);
  }

  Variables results_of(const Instruction& instruction, const Node& node) {
    if (node.output_count() != instruction.results.size()) fail("its graph gives {} results", node.output_count());
    Variables results;
    for (Value* output : node.outputs()) {
      results.push_back(all_.new_variable(conformed(output, instruction.results[output->output_index()])));
    }
    return results;
  }

  std::optional<Variables> run_control(const Instruction& instruction) {
    if (instruction.op == "cond") return run_cond(instruction);
    if (instruction.op == "while_loop") return run_loop(instruction);
    if (instruction.op == "wrap_with_set_grad_enabled") return run_inline(instruction, 1, all_.autocasts_);
    if (instruction.op != "wrap_with_autocast") return std::nullopt;
    const std::vector<Item>& is_enabled = operand_at(instruction, 2).items;
    return run_inline(instruction, 4, is_enabled.size() == 1 && is_enabled.front().literal.is(1));
  }

  Variables run_inline(const Instruction& instruction, size_t body_index, bool autocasts) {
    const bool outer = std::exchange(all_.autocasts_, autocasts);
    Variables results = all_.run(body_at(instruction, body_index), operands_from(instruction, body_index + 1), checks_);
    all_.autocasts_ = outer;
    return results;
  }

  // Bodies of control flow may not write to their operands, so they get variables of their own.
  Exprs run_apart(const Body& body, const Exprs& arguments, Checks& checks) {
    Variables variables;
    for (const Expr argument : arguments) variables.push_back(all_.new_variable(argument));
    GraphBuilder builder(checks.graph());
    const aten::Recording recording(builder);
    Exprs results = read_all(all_.run(body, variables, checks));
    if (std::ranges::any_of(variables, &Variable::was_written)) fail("its body writes to an operand");
    return results;
  }

  Variables run_cond(const Instruction& instruction) {
    const Exprs operands = read_all(operands_from(instruction, 3));
    NodeSpec spec(op::If, {as_condition(first_operand(instruction)->read())}, {}, instruction.results.size());
    for (const size_t index : {1, 2}) {
      auto branch = std::make_unique<Graph>(graph_.model(), &graph_);
      Checks checks(*branch);
      for (const Expr result : run_apart(body_at(instruction, index), operands, checks)) {
        branch->add_output({}, result.value());
      }
      checks.attach();
      branch->name = index == 1 ? "then_branch" : "else_branch";
      spec.subgraphs.push_back({branch->name, std::move(branch)});
    }
    return results_of(instruction, aten::Recording::builder().add_node(std::move(spec)));
  }

  // The test runs once before the Loop, and again at the end of each pass.
  Variables run_loop(const Instruction& instruction) {
    const Body& step = body_at(instruction, 1);
    const Exprs initial = read_all(variables_of(operand_at(instruction, 2).items));
    const Exprs fixed = read_all(operands_from(instruction, 3));
    const auto test = [&](const Exprs& state, Checks& checks) {
      const Exprs verdict = run_apart(body_at(instruction, 0), state + fixed, checks);
      if (verdict.size() != 1) fail("its condition gives {} results", verdict.size());
      GraphBuilder builder(checks.graph());
      const aten::Recording recording(builder);
      return as_condition(verdict.front());
    };
    NodeSpec spec(op::Loop, {nullptr, test(initial, checks_)}, {}, initial.size());

    auto loop = std::make_unique<Graph>(graph_.model(), &graph_);
    loop->name = "body";
    loop->add_input({"iteration"}, {DType::kI64, Shape{}});
    loop->add_input({"condition"}, {DType::kBool, Shape{}});
    Exprs state;
    for (size_t i = 0; i < initial.size() && i < step.inputs.size(); ++i) {
      spec.inputs.push_back(initial[i].value());
      const auto meta = step.tensors.find(step.inputs[i].name);
      const Type type =
          meta != step.tensors.end() ? all_.sizes_.type_of(meta->second) : Type{initial[i].dtype(), Shape{}};
      const Expr carried = loop->add_input({step.inputs[i].name}, type);
      state.push_back(initial[i].is_number() ? Expr::item(carried) : carried);
    }
    Checks checks(*loop);
    const Exprs next = run_apart(step, state + fixed, checks);
    loop->add_output({}, test(next, checks));
    for (const Expr value : next) loop->add_output({}, value.value());
    checks.attach();
    spec.subgraphs.push_back({"body", std::move(loop)});
    return results_of(instruction, aten::Recording::builder().add_node(std::move(spec)));
  }

  Interpreter& all_;
  const Body& body_;
  Checks& checks_;
  Graph& graph_;
  std::unordered_map<std::string_view, Variable*> names_;
};

Interpreter::Interpreter(SizeTable& sizes, const Body& program)
    : sizes_(sizes), most_instructions_(most_inlined_nodes(count_instructions(program))) {}

Variables Interpreter::run(const Body& body, const Variables& arguments, Checks& checks) {
  return Frame(*this, body, checks).run(arguments);
}

}  // namespace cleave::torch_format
