#include <map>
#include <random>

#include "base/error.h"
#include "ir/builder.h"
#include "ops/ops.h"
#include "text/lexer.h"
#include "text/text.h"

namespace cleave {
namespace {

using Kind = Lexer::Kind;
using Scope = std::map<std::string, Value*>;

constexpr int kDeepestNesting = 32;
constexpr int64_t kMostElidedElements = int64_t{1} << 26;

// A number or a list of them, before it is known which type it is to have.
struct Numbers {
  Ints shape;
  Ints integers;
  std::vector<double> reals;

  bool are_integers() const { return integers.size() == reals.size(); }
  Tensor as(DType type) const {
    return are_integers() ? Tensor::of_ints(type, shape, integers) : Tensor::of_doubles(type, shape, reals);
  }
};

const OpDef& op_named(const std::string& name) {
  const size_t dot = name.rfind('.');
  if (dot == std::string::npos) {
    const OpDef* neutral = find_op(kNeutralDomain, name);
    return neutral != nullptr ? *neutral : standard_op(name);
  }
  const OpDef* known = find_op(name.substr(0, dot), name.substr(dot + 1));
  return known != nullptr ? *known : opaque_op(name.substr(0, dot), name.substr(dot + 1));
}

// Numbers take the element type of an elementwise node's other operands. Elsewhere integers are int64.
DType literal_type(const Numbers& numbers, const NodeSpec& spec) {
  for (const Value* other : spec.inputs) {
    if (other == nullptr) continue;
    if (is_float(other->dtype()) && !numbers.are_integers() && !spec.op->has(kReduces) && spec.op != &op::Resize) {
      return other->dtype();
    }
    if (spec.op->has(kElementwise) && (is_float(other->dtype()) || is_integer(other->dtype()))) return other->dtype();
  }
  return numbers.are_integers() ? DType::kI64 : DType::kF32;
}

class Parser {
 public:
  Parser(Lexer& lexer, ParsedModel& result) : lexer_(lexer), result_(result) {}

  void parse_graph(Graph& graph, Scope scope) {
    if (++depth_ > kDeepestNesting) fail("graphs are nested more than {} deep", kDeepestNesting);
    if (!lexer_.is("(")) graph.name = lexer_.take_name();
    lexer_.expect("(");
    lexer_.list(")", [&] {
      const Type type = parse_type();
      Port port{lexer_.take_name()};
      if (lexer_.accept("=")) port.default_value = parse_typed_tensor();
      scope[port.name] = graph.add_input(port, type);
    });
    lexer_.expect("=>");
    lexer_.expect("(");
    std::vector<std::string> outputs;
    lexer_.list(")", [&] { outputs.push_back(lexer_.take_name()); });
    lexer_.expect("{");
    while (!lexer_.accept("}")) parse_statement(graph, scope);
    for (const std::string& name : outputs) graph.add_output({name}, look_up(scope, name));
    --depth_;
  }

 private:
  static Value* look_up(const Scope& scope, const std::string& name) {
    const auto found = scope.find(name);
    if (found == scope.end()) fail("\"{}\" is not defined", name);
    return found->second;
  }

  bool at_type() const { return lexer_.kind() == Kind::kName && dtype_from_name(lexer_.token()).has_value(); }
  bool at_numbers() const { return lexer_.is("[") || lexer_.kind() == Kind::kInteger || lexer_.kind() == Kind::kReal; }

  Dim parse_dim() {
    if (lexer_.accept("?")) return Dim::unknown();
    Dim dim = lexer_.kind() == Kind::kInteger ? Dim(lexer_.take_integer()) : Dim::symbol(lexer_.take_name());
    while (lexer_.accept("*")) dim = dim * Dim::symbol(lexer_.take_name());
    if (dim.upper_bound() < 0) fail("the size {} is negative", dim);
    return dim;
  }

  Type parse_type() {
    if (!at_type()) fail("expected a type such as f32[2,3], found '{}'", lexer_.token());
    Type type{dtype_from_name(lexer_.take()).value(), Shape{}};
    if (!lexer_.accept("[")) return type;
    if (lexer_.accept("*")) {
      lexer_.expect("]");
      return {type.dtype};
    }
    lexer_.list("]", [&] { type.shape->push_back(parse_dim()); });
    return type;
  }

  void parse_number(Numbers& numbers) {
    if (lexer_.kind() == Kind::kInteger) {
      numbers.reals.push_back(static_cast<double>(numbers.integers.emplace_back(lexer_.take_integer())));
    } else {
      numbers.reals.push_back(lexer_.take_number());
    }
  }

  Numbers parse_numbers() {
    Numbers numbers;
    if (lexer_.accept("[")) {
      lexer_.list("]", [&] { parse_number(numbers); });
      numbers.shape = {std::ssize(numbers.reals)};
    } else {
      parse_number(numbers);
    }
    return numbers;
  }

  Tensor noise(DType dtype, const Ints& shape, bool positive) {
    if (product(shape) > kMostElidedElements) fail("{} is too large to fill", to_string(shape));
    std::uniform_real_distribution<double> distribution(positive ? 0.5 : -1, positive ? 1.5 : 1);
    const double spread = is_float(dtype) ? 1 : 8;
    std::vector<double> values(product(shape));
    for (double& value : values) value = spread * distribution(random_);
    return Tensor::of_doubles(dtype, shape, values);
  }

  Tensor parse_typed_tensor() {
    const Type type = parse_type();
    const auto shape = type.shape ? to_ints(*type.shape) : std::nullopt;
    if (!shape || !is_numeric(type.dtype)) fail("a constant cannot be of type {}", type);
    lexer_.expect("{");
    const bool positive = lexer_.accept("+");
    last_was_elided_ = lexer_.accept("...");
    if (last_was_elided_) {
      lexer_.expect("}");
      return noise(type.dtype, *shape, positive || !(is_float(type.dtype) || is_signed_integer(type.dtype)));
    }
    Numbers numbers{*shape};
    lexer_.list("}", [&] { parse_number(numbers); });
    if (numbers.reals.size() != 1 || product(*shape) > kMostElidedElements) return numbers.as(type.dtype);
    numbers.integers.resize(numbers.integers.size() * product(*shape),
                            numbers.are_integers() ? numbers.integers[0] : 0);
    numbers.reals.resize(product(*shape), numbers.reals[0]);
    return numbers.as(type.dtype);
  }

  Value* parse_typed_constant() {
    Value* constant = result_.model->constant(parse_typed_tensor());
    if (last_was_elided_) result_.elided.insert(constant);
    return constant;
  }

  Attribute::Data parse_attribute_data() {
    if (lexer_.kind() == Kind::kString) return lexer_.take();
    if (at_type()) {
      Lexer ahead = lexer_;
      const DType dtype = dtype_from_name(ahead.take()).value();
      if (ahead.is("[") || ahead.is("{")) return parse_typed_tensor();
      lexer_.take();
      return static_cast<int64_t>(dtype);
    }
    const Numbers numbers = parse_numbers();
    if (numbers.shape.empty() && numbers.are_integers()) return numbers.integers[0];
    if (numbers.shape.empty()) return static_cast<float>(numbers.reals[0]);
    if (numbers.are_integers()) return numbers.integers;
    return std::vector<float>(numbers.reals.begin(), numbers.reals.end());
  }

  void parse_attribute(NodeSpec& spec, Graph& graph, const Scope& scope) {
    const std::string name = lexer_.take_name();
    lexer_.expect("=");
    if (lexer_.is("(") || (lexer_.kind() == Kind::kName && !at_type())) {
      spec.subgraphs.push_back({name, std::make_unique<Graph>(graph.model(), &graph)});
      parse_graph(*spec.subgraphs.back().graph, scope);
    } else {
      spec.attributes.set(Attribute::named(name, parse_attribute_data()));
    }
  }

  void parse_operands(NodeSpec& spec, const Scope& scope) {
    std::map<size_t, Numbers> literals;
    lexer_.expect("(");
    lexer_.list(")", [&] {
      Value* operand = nullptr;
      if (at_numbers()) {
        literals[spec.inputs.size()] = parse_numbers();
      } else if (at_type()) {
        operand = parse_typed_constant();
      } else if (const std::string name = lexer_.take_name(); name != "_") {
        operand = look_up(scope, name);
      }
      spec.inputs.push_back(operand);
    });
    std::map<size_t, Tensor> constants;
    for (const auto& [index, numbers] : literals) constants.emplace(index, numbers.as(literal_type(numbers, spec)));
    for (const auto& [index, tensor] : constants) spec.inputs[index] = result_.model->constant(tensor);
  }

  Values parse_node(Graph& graph, const Scope& scope, const std::vector<std::string>& names) {
    NodeSpec spec(op_named(lexer_.take_name()), {}, {}, names.size());
    if (!spec.op->domain.empty() && spec.op->has(kOpaque)) graph.model().domains[std::string(spec.op->domain)] = 1;
    if (lexer_.accept("<")) lexer_.list(">", [&] { parse_attribute(spec, graph, scope); });
    parse_operands(spec, scope);
    for (size_t i = 0; i < names.size(); ++i) {
      if (names[i] == "_") spec.omitted_outputs.push_back(i);
    }
    if (lexer_.accept(":")) {
      spec.declared.push_back(parse_type());
      while (lexer_.accept(",")) spec.declared.push_back(parse_type());
    }
    spec.origins = {std::make_shared<Origin>(Origin{names.front(), std::string(spec.op->name)})};
    return GraphBuilder(graph).add_node(std::move(spec)).outputs();
  }

  void parse_statement(Graph& graph, Scope& scope) {
    std::vector<std::string> names;
    lexer_.list("=", [&] { names.push_back(lexer_.take_name()); });
    if (names.empty()) fail("a statement needs a name before '='");
    Lexer ahead = lexer_;
    ahead.take();
    Values values;
    if (at_type()) {
      values = {parse_typed_constant()};
    } else if (ahead.is("(") || ahead.is("<")) {
      values = parse_node(graph, scope, names);
    } else {
      values = {look_up(scope, lexer_.take_name())};  // `y = x` gives a value a second name.
    }
    if (values.size() != names.size()) fail("{} names are given to one value", names.size());
    for (size_t i = 0; i < names.size(); ++i) {
      if (values[i]->label().empty()) values[i]->set_label(names[i]);
      scope[names[i]] = values[i];
    }
  }

  Lexer& lexer_;
  ParsedModel& result_;
  std::mt19937 random_{1};
  bool last_was_elided_ = false;
  int depth_ = 0;
};

}  // namespace

ParsedModel parse_model(std::string_view text, int opset, std::shared_ptr<const Schemas> schemas) {
  ParsedModel result{std::make_unique<Model>(opset, std::move(schemas))};
  Lexer lexer(text);
  try {
    Parser(lexer, result).parse_graph(result.model->graph(), {});
    if (lexer.kind() != Kind::kEnd) fail("there is text after the graph");
  } catch (const Error& error) {
    fail("line {}: {}", lexer.line(), error.what());
  }
  result.model->graph().remove_dead_nodes();
  return result;
}

}  // namespace cleave
